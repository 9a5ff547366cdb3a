"""A tiny market with a policy on it, and both engines to run it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from portexplain.config import load_spec
from portexplain.engine.factory import EngineFactory
from portexplain.engine.interface import Coalitions, OutputFlags
from portexplain.io.load import load_market
from portexplain.io.problem import build_problem
from tests.support import STOCKS, make_random_prices, write_policy

ENGINES = ("batch", "cvxportfolio")
# Four periods, over a weekend.
DATES = pd.bdate_range("2021-06-02", "2021-06-08")


@dataclass(frozen=True)
class Scenario:
    spec: object
    market: object

    @classmethod
    def load(cls, path):
        spec = load_spec(path)
        return cls(spec, load_market(spec))

    @cached_property
    def problem(self):
        return build_problem(self.spec, self.market)

    def create_engine(self, name):
        return EngineFactory(self.problem, uses_batch_engine=name != "cvxportfolio").create_engine(
            1
        )

    def make_coalitions(self, *absent):
        """A coalition for each list of absent names. An empty list must be feasible."""
        stocks = [[name not in names for name in self.market.stocks] for names in absent]
        terms = [[name not in names for name in self.spec.terms] for names in absent]
        require_feasible = [not names for names in absent]
        return Coalitions(np.array(stocks), np.array(terms, dtype=bool), np.array(require_feasible))

    def run(self, engine, *absent):
        return self.create_engine(engine).run(
            self.make_coalitions(absent), OutputFlags.DETAIL | OutputFlags.PROFITS
        )


def write_scenario(directory, prices=None, volumes=None, *, backtest=None, data=None, **sections):
    """As `write_policy`, over DATES and with volumes."""
    prices = make_random_prices() if prices is None else prices
    volumes = make_random_volumes(prices) if volumes is None else volumes
    volumes.to_csv(directory / "volumes.csv")
    window = {"start": str(DATES[0].date()), "end": str(DATES[-1].date())}
    return write_policy(
        directory,
        prices,
        data={"volumes": "volumes.csv"} | (data or {}),
        backtest=window | (backtest or {}),
        **sections,
    )


def make_scenario(directory, *arguments, **sections):
    return Scenario.load(write_scenario(directory, *arguments, **sections))


def make_random_volumes(prices):
    volumes = 5e6 * np.random.default_rng(1).lognormal(0, 0.3, prices.shape)
    return pd.DataFrame(volumes, prices.index, prices.columns).where(prices.notna())


def map_to_stocks(*values):
    return dict(zip(STOCKS, map(float, values), strict=True))


def make_forecast(*values, **more):
    """Return a ReturnsForecast of `values`, in basis points for each stock."""
    return {"type": "ReturnsForecast", "r_hat": map_to_stocks(*np.multiply(values, 1e-4)), **more}
