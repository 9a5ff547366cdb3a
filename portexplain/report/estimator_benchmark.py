"""The report of `benchmark`."""

from portexplain.flags import format_option
from portexplain.formatting import format_count
from portexplain.report.document import Block, Bullets, Document, Heading, Paragraph
from portexplain.report.shares import iter_verification_notes
from portexplain.report.table_format import build_sections
from portexplain.results.estimator_benchmark import EstimatorBenchmark

_SUMMARY_TABLES = ("ablation", "ranking")
_NOTES = (
    "± is the standard deviation over the seeds. Relative MSE is the mean squared error over the "
    "mean square of the exact values. Mean rank is by MSE within each game and metric. An error "
    "below 0.001% of the largest share counts as none.",
    "Every distinct coalition counts: none comes free from a cell. A blank is a budget below the "
    "estimator's least. JSON and CSV hold each game's scores.",
)


def build_document(result: EstimatorBenchmark) -> Document:
    tables = list(result.iter_tables())
    summary = _build_skipped_section(result)
    summary += build_sections([table for table in tables if table.name in _SUMMARY_TABLES], {})
    scores = result.group_scores()
    if unscored := [name for name in result.estimators if name not in scores]:
        text = f"These need a larger {format_option('budget')}: {', '.join(unscored)}."
        summary.append(Paragraph(text, "muted"))
    return Document(
        title=f"Estimators on {result.title}",
        subtitle=format_subtitle(result),
        blocks=build_sections([table for table in tables if table.name not in _SUMMARY_TABLES], {}),
        summary=summary,
        notes=[*_NOTES, *iter_verification_notes(result.verification)],
    )


def format_subtitle(result: EstimatorBenchmark) -> str:
    games = f"{format_count(len(result.games), 'game')} of {len(result.games[0].stocks)} stocks"
    return f"{games} · {result.repeats} seeds · {result.window.start} to {result.window.end}"


def _build_skipped_section(result: EstimatorBenchmark) -> list[Block]:
    items = [
        f"Game {game.number} ({', '.join(game.stocks)}) is constant"
        + ("." if game.skipped else f" in {' and '.join(game.constant)}.")
        for game in result.games
        if game.constant
    ]
    return [Heading("Skipped"), Bullets(items)] if items else []
