"""Shapley values of any payoff function, by an estimator's name."""

from portexplain.shapley import registry
from portexplain.shapley.budgeted_game import Estimator
from portexplain.shapley.exact import estimate_exact
from portexplain.shapley.interface import Estimate, OnProgress, Payoff
from portexplain.shapley.stopping import run_estimator


def shapley(
    payoff: Payoff,
    n_players: int,
    estimator: str | Estimator = "auto",
    budget: int | None = None,
    seed: int = 0,
    precision: float | None = None,
    lead: int | None = None,
    on_progress: OnProgress | None = None,
) -> Estimate:
    """Return each player's share of payoff(all) - payoff(none), with a 95% interval.

    Args:
        payoff: Maps bool (coalitions, players) to float (coalitions, columns) or (coalitions,).
            `interface.Payoff` lists its optional methods.
        n_players: The number of players.
        estimator: A name from `registry.ESTIMATORS`, or an estimator function.
        budget: The maximum number of distinct coalitions to evaluate. Without one, the limit is the
            work of 25,000 evaluations of the grand coalition, by the payoff's `estimate_work`.
        seed: Seeds every random draw.
        precision: Stop once every half-width is within this fraction of its column's largest share.
            The default is 0.02 without a budget, and none with one.
        lead: The number of primary columns, which drive sampling and stopping; all by default.
            Further columns go through the same linear map as the last primary column, so if they
            sum to it, their shares sum to its shares.
        on_progress: Called with the evaluation count and its expected final value.

    After a KeyboardInterrupt, returns the latest estimate with `stopped == "interrupted"`, or
    re-raises if there is none.
    """
    if isinstance(estimator, str):
        name, function = estimator, registry.load_estimator(estimator)
    else:
        name, function = getattr(estimator, "__name__", "custom"), estimator
    if n_players <= 1:
        function = estimate_exact  # the only coalitions are the empty and the grand one
    return run_estimator(
        function, name, payoff, n_players, budget, seed, precision, lead, on_progress
    )
