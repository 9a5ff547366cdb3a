"""Turns an engine's error for one coalition into an error that names the absent players."""

from dataclasses import replace

import numpy as np

from portexplain.engine.interface import Coalitions, Engine, SolverFailure, UndefinedPayoffError
from portexplain.errors import InputError, RunError
from portexplain.flags import format_option
from portexplain.formatting import format_list
from portexplain.problem import BacktestProblem

_OUTCOMES = {"unbounded": "is unbounded", "bankrupt": "goes bankrupt"}
_LEVERAGE_ADVICE = "Add a LeverageLimit or tighten it, or give a risk term more weight."


class UndefinedGameError(InputError):
    """Some coalition has no payoff, so the game has no Shapley values."""


def make_game_error(
    problem: BacktestProblem, engine: Engine, error: UndefinedPayoffError
) -> UndefinedGameError:
    """Return an error that names the absent terms behind `error`, at a backtest for each."""
    error = _restore_irrelevant_terms(engine, error)
    strategy, coalition, outcome = problem.strategy, error.coalition, _describe_outcome(error)
    if absent := _list_absent_terms(problem, coalition):
        return UndefinedGameError(
            f"{strategy.get_location(absent[0])}: without {format_list(absent)} the portfolio "
            f"{outcome}, so that coalition has no payoff. "
            f"Give {'one of them' if len(absent) > 1 else 'it'} "
            "`optional: false`, or a `when_off` whose looser arguments still bound the portfolio."
        )
    if coalition.stocks.all():
        return make_policy_error(strategy.location, error)
    return UndefinedGameError(
        f"{strategy.location}: {describe_coalition(problem, coalition)} {outcome}, so that "
        f"coalition has no payoff. {_LEVERAGE_ADVICE} `{format_option('players', 'terms')}` keeps "
        "every stock present."
    )


def make_policy_error(location: str, error: UndefinedPayoffError) -> UndefinedGameError:
    """Return the error for a strategy, defined at `location`, that fails with every player."""
    outcome = _describe_outcome(error)
    return UndefinedGameError(f"{location}: the policy {outcome}. {_LEVERAGE_ADVICE}")


def make_solver_error(error: SolverFailure, subject: str) -> RunError:
    """Return the error for a solver failure on the coalition that `subject` describes."""
    return RunError(
        f"The solver failed on {error.date} for {subject}: "
        f"{error.reason.rstrip('.')}. Nothing was scored for it."
    )


def describe_coalition(problem: BacktestProblem, coalition: Coalitions) -> str:
    """Describe one row by its absent terms, and by its absent or its present stocks if fewer."""
    stocks, present = np.array(problem.market.stocks), coalition.stocks[0]
    absent = _list_absent_terms(problem, coalition)
    subject = "the policy"
    if 2 * present.sum() >= len(stocks):
        absent += stocks[~present].tolist()
    else:
        subject += f" trading {format_list(stocks[present].tolist()) or 'no stock'}"
    return f"{subject} without {format_list(absent)}" if absent else subject


def _describe_outcome(error: UndefinedPayoffError) -> str:
    return f"{_OUTCOMES[error.cause]} on {error.date}"


def _restore_irrelevant_terms(engine: Engine, error: UndefinedPayoffError) -> UndefinedPayoffError:
    """A deletion filter: restore each absent term that leaves the payoff undefined."""
    for index in np.flatnonzero(~error.coalition.terms[0]):
        terms = error.coalition.terms.copy()
        terms[0, index] = True
        try:
            engine.run(replace(error.coalition, terms=terms))
        except UndefinedPayoffError as next_error:
            error = next_error
        except SolverFailure:
            continue
    return error


def _list_absent_terms(problem: BacktestProblem, coalition: Coalitions) -> list[str]:
    names = problem.strategy.term_names
    return [names[index] for index in np.flatnonzero(~coalition.terms[0])]
