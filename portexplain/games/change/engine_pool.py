"""Shares markets and engines among the hybrid policies of one diff or sensitivity analysis."""

import json
from collections import OrderedDict
from collections.abc import Callable

from portexplain.config.models import Spec
from portexplain.config.terms import Term, to_canonical
from portexplain.data.market import MarketData
from portexplain.date_range import DateRange
from portexplain.engine.interface import Backtests, Coalitions, OutputFlags
from portexplain.games.cached_engine import CachedEngine
from portexplain.games.execution import Execution, ProgressReporter
from portexplain.games.span import EvaluationSpan
from portexplain.io.load import load_market
from portexplain.io.problem import build_problem, resolve_charged_costs

# Each holds forecasts, and k edits of the data or the dates make 2^k of them.
MAX_CACHED_ITEMS = 4
# The keys of `backtest` that a market does not depend on.
_SIMULATOR_SETTINGS = ("costs", "value", "reject_trades_below")


class EnginePool:
    """LRU caches of markets and engines, with counts of the backtests computed and reused."""

    def __init__(
        self, execution: Execution, reporter: ProgressReporter, evaluate: DateRange | None = None
    ) -> None:
        self.execution, self.reporter, self.evaluate = execution, reporter, evaluate
        self.computed = self.reused = 0
        self._markets: OrderedDict[str, MarketData] = OrderedDict()
        self._engines: OrderedDict[str, CachedEngine] = OrderedDict()

    def get_market(self, spec: Spec) -> MarketData:
        """Return one object for equal data settings, because engines on it share forecasts."""
        calendar = spec.backtest.model_copy(update=dict.fromkeys(_SIMULATOR_SETTINGS))
        files = sorted({repr(ref) for ref, _, _ in spec.list_argument_files()})
        key = json.dumps(to_canonical([spec.data, calendar, files]))
        return _get_or_create(self._markets, key, lambda: load_market(spec))

    def get_charged_costs(self, spec: Spec) -> dict[str, Term]:
        return resolve_charged_costs(spec, self.get_market(spec))

    def get_span(self, spec: Spec) -> EvaluationSpan:
        return EvaluationSpan.from_market(self.get_market(spec), self.evaluate)

    def open_engine(self, spec: Spec) -> CachedEngine:
        """Return a new engine, which the pool does not keep."""
        problem = build_problem(spec, self.get_market(spec)).with_evaluation(self.evaluate)
        return CachedEngine(problem, self.execution, self.reporter)

    def get_engine(self, spec: Spec) -> CachedEngine:
        # Equal source in another directory reads other files.
        key = f"{spec.compute_fingerprint()}{[code.directory for code in spec.list_user_code()]}"
        return _get_or_create(self._engines, key, lambda: self.open_engine(spec))

    def run_backtests(
        self, engine: CachedEngine, coalitions: Coalitions, output_flags: OutputFlags
    ) -> Backtests:
        """Run `coalitions`, and add them to the pool's counts."""
        computed, reused = engine.computed, engine.reused
        backtests = engine.run(coalitions, output_flags)
        self.computed += engine.computed - computed
        self.reused += engine.reused - reused
        return backtests


def _get_or_create[T](cache: OrderedDict[str, T], key: str, create: Callable[[], T]) -> T:
    if key not in cache:
        cache[key] = create()
    cache.move_to_end(key)
    if len(cache) > MAX_CACHED_ITEMS:
        cache.popitem(last=False)
    return cache[key]
