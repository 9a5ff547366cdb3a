"""The sections that the reports of `attribute` and `diff` have in common."""

from collections.abc import Iterable, Iterator, Sequence

from portexplain.formatting import format_count
from portexplain.report import checks
from portexplain.report.document import Block, Bullets, Heading, Paragraph
from portexplain.report.table_format import TableFormatter, build_caption
from portexplain.results.result import Run, Verification, Window
from portexplain.results.shares import SharesResult
from portexplain.results.table import DISPLAY_TOLERANCE, Row, Table, get_point_value

MAX_PAIRS = 10


def select_largest_rows(rows: Sequence[Row], column_names: Iterable[str], count: int) -> set[str]:
    """Return the names of the `count` rows with the largest value in any of `column_names`.

    Each value is measured relative to the largest in its column.
    """
    importance = dict.fromkeys((row["name"] for row in rows), 0.0)
    for column in column_names:
        sizes = {row["name"]: abs(get_point_value(row.get(column) or 0.0)) for row in rows}
        largest = max([DISPLAY_TOLERANCE, *sizes.values()])
        importance = {name: max(importance[name], size / largest) for name, size in sizes.items()}
    return set(sorted(importance, key=importance.__getitem__, reverse=True)[:count])


def build_interaction_section(table: Table) -> list[Block]:
    formatter = TableFormatter(table)
    rows = [formatter.format_row(row) for row in table.sort_rows()]
    return [*build_caption(table), formatter.build_table(rows, rows[:MAX_PAIRS])]


def build_findings(sentences: Sequence[str]) -> list[Block]:
    return [Heading("Findings"), Bullets(sentences)] if sentences else []


def build_verdict(result: SharesResult) -> list[Block]:
    """Return the outcome of the checks and, if the run was interrupted, a warning."""
    blocks = checks.build_check_section(result.checks)
    if result.run.stopped == "interrupted":
        text = "Interrupted: these are the estimates so far. Run the command again to finish them."
        blocks.append(Paragraph(text, "warning"))
    return blocks


def format_window(window: Window) -> str:
    periods = format_count(window.periods, f"{window.rebalance} period")
    if window.periods_per_year is not None:
        periods += f", {window.periods_per_year:g} a year"
    dates = f"{window.start} to {window.end}"
    if window.backtest_start:
        dates = f"{dates} of a backtest from {window.backtest_start} to {window.backtest_end}"
    return f"{dates} · {periods}"


def format_subtitle(result: SharesResult) -> str:
    method = "exact for this window," if result.run.exact else "estimated"
    backtests = format_count(result.run.backtests, "backtest")
    return f"{format_window(result.window)} · {method} from {backtests}"


def describe_intervals(result: SharesResult) -> str:
    """Return a sentence on the sampling intervals, or "" for exact shares."""
    if result.run.exact:
        return ""
    shares = (share for player in result.players for share in player.shares.values())
    if any(share.half_width is not None for share in shares):
        return "± is the 95% sampling interval, which leaves out the market's luck."
    return "This estimator gives no interval."


def iter_run_notes(result: SharesResult) -> Iterator[str]:
    run = result.run
    yield _describe_method(run)
    if run.pair_backtests and not run.exact:
        backtests = format_count(run.pair_backtests, "backtest")
        yield f"The pairs are a separate estimate, from {backtests}."
    if run.highest_leverage is not None:
        yield f"The highest leverage in any backtest was {run.highest_leverage:.2f}."
    if run.gave_way:
        yield (
            f"In {format_count(run.gave_way, 'backtest')} the portfolio-wide limits could not all "
            "hold, and gave way as little as possible."
        )
    if run.bankrupt:
        yield (
            f"In {format_count(run.bankrupt, 'backtest')} the portfolio went bankrupt. That "
            "period counts as -100%, which means of period returns (Return, Sharpe) understate."
        )
    if run.fell_back:
        backtests = format_count(run.fell_back, "backtest")
        yield f"In {backtests} the fallback solver took at least one period."
    yield from iter_verification_notes(run.verification)
    yield from result.notes


def iter_verification_notes(verification: Verification | None) -> Iterator[str]:
    if verification:
        yield (
            f"Replayed {format_count(verification.coalitions, 'coalition')} on cvxportfolio: "
            f"period returns differ by at most {verification.largest_difference:.1e} "
            f"({verification.tolerance:.1e} is allowed)."
        )


def _describe_method(run: Run) -> str:
    if run.exact:
        return (
            "Exact values for this window: no sampling error, but the market's luck remains. "
            f"Engine: {run.engine}."
        )
    precision = "the precision" if run.precision is None else f"{run.precision * 100:g}%"
    reason = {
        "precision": f"once every interval was within {precision} of its metric's largest share",
        "budget": "at the budget",
        "limit": "at its limit on work, short of the precision asked for",
        "interrupted": "when it was interrupted",
    }.get(run.stopped, "with nothing left to sample")
    return (
        f"Sampling stopped {reason}. "
        f"Estimator: {run.estimator}, seed {run.seed}. Engine: {run.engine}."
    )
