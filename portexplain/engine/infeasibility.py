"""Finds the constraints that make a period infeasible, and reports them alike for every engine."""

from collections.abc import Callable, Sequence
from itertools import chain, combinations, islice

from portexplain.engine.interface import InfeasibleError
from portexplain.formatting import format_list
from portexplain.problem import Strategy

# The constraint name of the terminal target.
TERMINAL = "policy.terminal"

# Returns whether some trade satisfies the named constraints, with all others dropped.
FeasibilityTest = Callable[[Sequence[str]], bool]

_MAX_SUBSETS = 2000


def find_iis(names: Sequence[str], is_feasible: FeasibilityTest) -> list[str]:
    """Return an irreducible infeasible subset of `names`, which must be infeasible together.

    A deletion filter (Chinneck and Dravnieks, 1991) finds one. Smaller subsets are then tried in
    order of size, so the result is a smallest one unless there are more than `_MAX_SUBSETS`.
    """
    iis = list(names)
    for name in reversed(names):
        others = [other for other in iis if other != name]
        if others and not is_feasible(others):
            iis = others
    subsets = chain.from_iterable(combinations(names, size) for size in range(1, len(iis)))
    smaller = (list(subset) for subset in islice(subsets, _MAX_SUBSETS) if not is_feasible(subset))
    return next(smaller, iis)


def make_infeasibility_error(
    strategy: Strategy, date: str, names: Sequence[str], is_feasible: FeasibilityTest
) -> InfeasibleError:
    """Return the error for a coalition with `require_feasible` whose constraints conflict."""
    iis = find_iis(names, is_feasible)
    if len(iis) == 1:
        cause, fix = "cannot be met by any trade", "Loosen it"
    else:
        cause, fix = "cannot hold together", "Loosen one of them"
    located, plain = _format_constraints(strategy, iis)
    return InfeasibleError(
        f"The policy is infeasible on {date}: {located} {cause}. "
        f"{fix}, or move it to the objective as a SoftConstraint.",
        summary=f"the policy is infeasible on {date}: {plain} {cause}",
    )


def make_bounds_error(
    strategy: Strategy, date: str, stock: str, names: Sequence[str], is_feasible: FeasibilityTest
) -> InfeasibleError:
    """Return the error for any coalition in which a lower bound of `stock` exceeds an upper one."""
    located, plain = _format_constraints(strategy, find_iis(names, is_feasible))
    return InfeasibleError(
        f"The policy is infeasible on {date}: no weight of {stock} satisfies {located}. "
        "Per-stock bounds are never relaxed; widen one of them.",
        summary=f"the policy is infeasible on {date}: no weight of {stock} satisfies {plain}",
    )


def _format_constraints(strategy: Strategy, names: Sequence[str]) -> tuple[str, str]:
    """Return the list of `names` with their source locations, and without."""
    locations = {name: term.location for name, term in strategy.terms.items()}
    locations[TERMINAL] = strategy.terminal.location if strategy.terminal else ""
    plain = ["the terminal target" if name == TERMINAL else name for name in names]
    located = [
        f"{label} ({locations[name]})" if locations.get(name) else label
        for name, label in zip(names, plain, strict=True)
    ]
    return format_list(located, max_items=len(names)), format_list(plain, max_items=len(names))
