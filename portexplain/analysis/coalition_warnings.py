"""The finding that shares rest on partial coalitions that are bankrupt or highly levered."""

from collections.abc import Iterator

from portexplain.flags import format_option
from portexplain.formatting import format_count, format_list
from portexplain.games.cached_engine import CachedEngine
from portexplain.games.diagnostics import (
    ExtremeCoalitionCauses,
    RunDiagnostics,
    find_causes,
    find_common_absent_terms,
)

_TERM_REMEDY = "`optional: false`, or a `when_off` tight enough to bound the portfolio"


def describe_extreme_coalitions(
    cached_engine: CachedEngine,
    diagnostics: RunDiagnostics,
    policy_leverage: float,
    interrupted: bool = False,
) -> tuple[str, ...]:
    """Return one finding if a coalition is bankrupt or highly levered, and otherwise none.

    Args:
        policy_leverage: The highest leverage of the policy as written.
        interrupted: If True, no backtest is run, and the terms named are not confirmed causes.
    """
    if not diagnostics.bankrupt and not diagnostics.highly_levered:
        return ()
    if interrupted:
        remedies = _describe_common_terms(find_common_absent_terms(cached_engine, diagnostics))
    else:
        cached_engine.reporter.start_stage("Finding the terms behind bankruptcy or high leverage")
        is_frozen = cached_engine.problem.simulation.absent_stocks == "frozen"
        has_frozen_positions = is_frozen and bool(cached_engine.market.initial_weights.any())
        remedies = _describe_causes(find_causes(cached_engine, diagnostics), has_frozen_positions)
    return (" ".join([_describe_counts(diagnostics, policy_leverage), *remedies]),)


def _describe_counts(diagnostics: RunDiagnostics, policy_leverage: float) -> str:
    clauses = []
    if diagnostics.bankrupt:
        clauses.append(
            f"{format_count(len(diagnostics.bankrupt), 'partial coalition')} went bankrupt"
        )
    if levered := diagnostics.highly_levered:
        subject = (
            f"{len(levered):,}" if clauses else format_count(len(levered), "partial coalition")
        )
        clauses.append(
            f"{subject} passed three times the policy's own leverage of {policy_leverage:.2f} "
            f"(up to {max(levered.values()):,.2f})"
        )
    return f"{' and '.join(clauses)}, so the shares rest partly on unrealistic portfolios."


def _describe_causes(causes: ExtremeCoalitionCauses, has_frozen_positions: bool) -> Iterator[str]:
    if term_sets := causes.term_sets:
        cases = ", or without ".join(map(format_list, term_sets))
        target = "it" if len(term_sets[0]) == 1 else "one of them"
        target = target if len(term_sets) == 1 else "one term of each case"
        yield f"That happens without {cases}: give {target} {_TERM_REMEDY}."
    if causes.absent_stocks:
        opening = "It also happens" if term_sets else "No absent term is behind it: it happens"
        yield (
            f"{opening} with every term present, when stocks are absent. Add a LeverageLimit or "
            f"tighten it, or keep every stock present with `{format_option('players', 'terms')}`."
        )
        if has_frozen_positions:
            yield "An absent stock keeps its initial position unless you set `absent: excluded`."


def _describe_common_terms(terms: list[str]) -> Iterator[str]:
    if terms:
        target = "it" if len(terms) == 1 else "one of them"
        yield f"All are without {format_list(terms)}: try giving {target} {_TERM_REMEDY}."
    else:
        yield "A complete run names the absent terms behind that, if any."
