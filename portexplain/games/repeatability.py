"""Repeats a policy's backtest, for the non-determinism that shows only in a real run."""

from contextlib import suppress
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np

from portexplain.arrays import FloatArray
from portexplain.engine.interface import Coalitions
from portexplain.errors import InputError, PortexplainError
from portexplain.problem import BacktestProblem
from portexplain.tracing.access_log import AccessLog

# On a period's return. It admits solver error, which depends on the order of the constraints.
RETURN_TOLERANCE = 1e-5

# The references that have passed, since every hybrid policy of a diff holds them again.
_validated_references: WeakKeyDictionary[AccessLog, set[str]] = WeakKeyDictionary()


def try_policy_backtest(problem: BacktestProblem, engine: str) -> FloatArray | None:
    """Return the period returns with every stock and term, uncached, or None after an error."""
    from portexplain.engine.selection import open_engine

    with suppress(PortexplainError), problem.run_user_code():
        coalition = Coalitions.make_grand_coalition(problem)
        return open_engine(problem, engine, jobs=1).run(coalition).returns[0]
    return None


def validate_repeatability(problem: BacktestProblem, engine: str) -> None:
    """Raise InputError if two backtests differ. It runs them only for code that has such a risk.

    The order of a set of strings is fixed within a process, so its check needs a new one.
    """
    sources = [
        (source, log)
        for source in problem.strategy.user_sources
        if (source.uses_hash_order or source.uses_entropy)
        and (log := source.access_log) is not None
        and source.reference not in _validated_references.get(log, ())
    ]
    if not sources:
        return
    from portexplain.engine.processes import call_in_new_process

    run_backtest = partial(try_policy_backtest, problem, engine)
    if (expected := run_backtest()) is None:  # The caller's own backtest reports the error.
        return
    needs_process = any(source.uses_hash_order for source, _ in sources)
    actual = call_in_new_process(run_backtest) if needs_process else run_backtest()
    # The repetition may fail because this process holds a lock that the code needs.
    if actual is not None:
        is_equal = np.isclose(actual, expected, rtol=0, atol=RETURN_TOLERANCE, equal_nan=True)
        if not is_equal.all():
            references = " or ".join(dict.fromkeys(source.reference for source, _ in sources))
            raise InputError(
                f"{problem.strategy.location}: {references} is non-deterministic: two backtests "
                f"differ from {problem.market.dates[is_equal.argmin()]:%Y-%m-%d}. Iterate over "
                "`sorted(names)` instead of a set, do not call `hash` or read the clock, and seed "
                "random numbers in the constructor."
            )
    for source, log in sources:
        _validated_references.setdefault(log, set()).add(source.reference)
