"""Shapley attribution of a portfolio policy's backtest."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from portexplain import shapley
from portexplain.errors import InputError, PortexplainError, RunError
from portexplain.version import __version__

if TYPE_CHECKING:
    from portexplain.api import (
        attribute,
        backtest,
        diff,
        diff_runs,
        explain_trade,
        export_policy,
        load_game,
        select,
        sensitivity,
    )
    from portexplain.config import load_spec
    from portexplain.data.market import MarketData
    from portexplain.problem import BacktestProblem

# Name -> module. Imported on first use, to keep start-up fast.
_LAZY_EXPORTS = {
    "BacktestProblem": "problem",
    "MarketData": "data.market",
    "attribute": "api",
    "backtest": "api",
    "diff": "api",
    "diff_runs": "api",
    "explain_trade": "api",
    "export_policy": "api",
    "load_game": "api",
    "load_spec": "config",
    "select": "api",
    "sensitivity": "api",
}

__all__ = [
    "BacktestProblem",
    "InputError",
    "MarketData",
    "PortexplainError",
    "RunError",
    "__version__",
    "attribute",
    "backtest",
    "diff",
    "diff_runs",
    "explain_trade",
    "export_policy",
    "load_game",
    "load_spec",
    "select",
    "sensitivity",
    "shapley",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY_EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY_EXPORTS[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
