"""Counts relaxed, bankrupt and highly levered coalitions, and finds their causes."""

from dataclasses import dataclass, field

import numpy as np

from portexplain.arrays import BoolArray, IntArray
from portexplain.cache.backtests import decode_coalition_keys
from portexplain.engine.interface import Backtests, Coalitions, SolverFailure, UndefinedPayoffError
from portexplain.games.cached_engine import CachedEngine

LEVERAGE_MULTIPLE = 3
# A `when_off` limit of exactly three times the policy's must not exceed it by solver error.
LEVERAGE_TOLERANCE = 1e-4
# The threshold for a policy that holds only cash, whose leverage is solver noise.
MIN_LEVERAGE_THRESHOLD = 0.01
MAX_COALITIONS_EXAMINED = 3


@dataclass
class RunDiagnostics:
    """Events in a game's backtests, as sets of coalition keys so that repeats count once."""

    highest_leverage: float = 0.0
    relaxed: set[bytes] = field(default_factory=set)
    used_fallback: set[bytes] = field(default_factory=set)
    bankrupt: set[bytes] = field(default_factory=set)
    # Coalition key -> leverage, for the backtests whose leverage exceeds `leverage_threshold`.
    highly_levered: dict[bytes, float] = field(default_factory=dict)
    leverage_threshold: float = np.inf

    def record(self, keys: np.ndarray, backtests: Backtests) -> None:
        """`keys` identifies each row of `backtests`, and its `tolist` gives `bytes`."""
        self.highest_leverage = max(self.highest_leverage, float(backtests.max_leverage.max()))
        self.relaxed.update(keys[backtests.relaxed_periods > 0].tolist())
        self.used_fallback.update(keys[backtests.fallback_periods > 0].tolist())
        self.bankrupt.update(keys[backtests.bankruptcy_row > 0].tolist())
        levered = backtests.max_leverage > self.leverage_threshold
        self.highly_levered.update(
            zip(keys[levered].tolist(), backtests.max_leverage[levered].tolist(), strict=True)
        )


def compute_leverage_threshold(policy_leverage: float) -> float:
    """Return the leverage above which a partial coalition counts as highly levered."""
    threshold = LEVERAGE_MULTIPLE * policy_leverage * (1 + LEVERAGE_TOLERANCE)
    return max(threshold, MIN_LEVERAGE_THRESHOLD)


@dataclass(frozen=True)
class ExtremeCoalitionCauses:
    """Why the examined coalitions are extreme, that is, bankrupt or highly levered."""

    # Each set makes a coalition extreme when all its terms are absent; restoring any one ends that.
    term_sets: tuple[tuple[str, ...], ...] = ()
    # True if some coalition is extreme with every term present.
    absent_stocks: bool = False


def find_causes(cached_engine: CachedEngine, diagnostics: RunDiagnostics) -> ExtremeCoalitionCauses:
    """Restore absent terms in the worst coalitions of `diagnostics`, in a few backtests.

    The result depends only on the set of coalitions recorded, not on their order.
    """
    coalitions, is_bankrupt = _list_worst_first(cached_engine, diagnostics)
    names = np.array(cached_engine.problem.strategy.term_names, dtype=object)
    unexplained = np.ones(len(coalitions), dtype=bool)
    term_sets, absent_stocks = [], False
    for _ in range(MAX_COALITIONS_EXAMINED):
        if not unexplained.any():
            break
        row = int(unexplained.argmax())
        threshold = np.inf if is_bankrupt[row] else diagnostics.leverage_threshold
        terms = _find_minimal_absent_terms(cached_engine, coalitions.take([row]), threshold)
        if len(terms):
            term_sets.append(tuple(names[terms]))
            unexplained &= coalitions.terms[:, terms].any(axis=1)
        else:
            absent_stocks = True
            unexplained &= ~coalitions.terms.all(axis=1)
            unexplained[row] = False
    # The remedy for a subset also covers its supersets.
    minimal = (each for each in term_sets if not any(set(other) < set(each) for other in term_sets))
    return ExtremeCoalitionCauses(tuple(minimal), absent_stocks)


def find_common_absent_terms(cached_engine: CachedEngine, diagnostics: RunDiagnostics) -> list[str]:
    """Return the terms absent from every extreme coalition of `diagnostics`. Runs no backtest."""
    ever_present = _list_worst_first(cached_engine, diagnostics)[0].terms.any(axis=0)
    names = cached_engine.problem.strategy.term_names
    return [names[index] for index in np.flatnonzero(~ever_present)]


def _list_worst_first(
    cached_engine: CachedEngine, diagnostics: RunDiagnostics
) -> tuple[Coalitions, BoolArray]:
    """Return the extreme coalitions and their bankruptcy flags: bankrupt first, by leverage."""
    keys = sorted(
        diagnostics.bankrupt | diagnostics.highly_levered.keys(),
        key=lambda key: (
            key not in diagnostics.bankrupt,
            -diagnostics.highly_levered.get(key, 0.0),
            key,
        ),
    )
    coalitions = decode_coalition_keys(
        keys, len(cached_engine.market.stocks), len(cached_engine.problem.strategy.term_names)
    )
    return coalitions, np.array([key in diagnostics.bankrupt for key in keys])


def _find_minimal_absent_terms(
    cached_engine: CachedEngine, coalition: Coalitions, threshold: float
) -> IntArray:
    """A deletion filter: restore each absent term unless the coalition stops being extreme.

    Each batch restores every prefix of the remaining candidates, so there is one engine call per
    term returned, plus at most one. `coalition` has one row. Returns indices into `term_names`.
    """
    terms = coalition.terms[0].copy()
    candidates = np.flatnonzero(~terms)
    while count := len(candidates):
        trial_terms = np.tile(terms, (count, 1))
        trial_terms[:, candidates] = np.tri(count, dtype=bool)
        stocks = np.repeat(coalition.stocks, count, axis=0)
        trials = Coalitions(stocks, trial_terms, require_feasible=np.zeros(count, dtype=bool))
        # The longest prefix that is still extreme, even if a shorter one is not.
        extreme = np.flatnonzero(_test_extreme(cached_engine, trials, threshold))
        restored_count = extreme[-1] + 1 if len(extreme) else 0
        terms[candidates[:restored_count]] = True
        candidates = candidates[restored_count + 1 :]
    return np.flatnonzero(~terms)


def _test_extreme(
    cached_engine: CachedEngine, coalitions: Coalitions, threshold: float
) -> BoolArray:
    """Return whether each coalition is bankrupt, unbounded or levered above `threshold`."""
    try:
        backtests = cached_engine.run(coalitions)
    except (UndefinedPayoffError, SolverFailure) as failure:
        if len(coalitions) == 1:
            return np.array([isinstance(failure, UndefinedPayoffError)])
        rows = (coalitions.take([row]) for row in range(len(coalitions)))
        return np.concatenate([_test_extreme(cached_engine, row, threshold) for row in rows])
    return (backtests.bankruptcy_row > 0) | (backtests.max_leverage > threshold)
