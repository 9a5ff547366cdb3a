"""The domain model: a strategy, the market it trades in, and how its trades are simulated."""

from portexplain.problem.backtest_problem import (
    AttributionSettings,
    BacktestProblem,
    SimulationSettings,
)
from portexplain.problem.strategy import Role, Rule, Strategy, Term, TerminalTarget
from portexplain.problem.user_source import UserSource

__all__ = [
    "AttributionSettings",
    "BacktestProblem",
    "Role",
    "Rule",
    "SimulationSettings",
    "Strategy",
    "Term",
    "TerminalTarget",
    "UserSource",
]
