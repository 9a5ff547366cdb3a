"""A BacktestProblem built from DataFrames and cvxportfolio objects."""

import pickle
from contextlib import contextmanager
from dataclasses import replace

import cvxportfolio as cvx
import cvxpy as cp
import numpy as np
import pandas as pd
import pytest

import portexplain
from portexplain.data.market import MarketData
from portexplain.errors import InputError
from portexplain.problem import BacktestProblem, Role, Rule, Strategy, Term
from tests.support import CONSTRAINTS, OBJECTIVE, make_random_prices, write_policy


class Ridge(cvx.costs.Cost):
    def compile_to_cvxpy(self, w_plus, **kwargs):
        return cp.sum_squares(w_plus[:-1])


@pytest.fixture
def market():
    window = {"start": "2021-06-01", "end": "2021-06-15", "min_history": "90D"}
    return MarketData.from_frames(prices=make_random_prices(), cash_rate=0.01, **window)


def make_problem(market, cap=0.4, **options):
    """The default policy of `write_policy`, with a `when_off` for the leverage limit."""
    terms = {
        "long_only": Term.from_object(cvx.LongOnly(), is_optional=False),
        "alpha": cvx.ReturnsForecast(),
        "risk": Term.from_object(cvx.FullCovariance(), weight=5),
        "trading": cvx.TransactionCost(a=1e-4),
        "leverage": Term.from_object(cvx.LeverageLimit(1), when_off=cvx.LeverageLimit(1.2)),
        "cap": cvx.MaxWeights(cap),
    }
    costs = {"trading": cvx.TransactionCost(a=1e-4)}
    return BacktestProblem.from_terms(market, terms, costs=costs, **options)


def get_shares(result):
    return {
        (player.name, metric): share.value
        for player in result.players
        for metric, share in player.shares.items()
    }


@contextmanager
def forbid_file_access(monkeypatch):
    builtin_open = open

    def reject_access(path, *arguments, **options):
        if path == "/proc/self/maps":  # threadpoolctl lists the loaded libraries
            return builtin_open(path, *arguments, **options)
        return pytest.fail(f"Opened {path}")

    with monkeypatch.context() as patch:
        for target in ("builtins.open", "io.open", "os.open", "os.mkdir", "sqlite3.connect"):
            patch.setattr(target, reject_access)
        yield


@pytest.mark.parametrize(
    ("options", "section"),
    [
        ({}, {}),
        ({"benchmark": cvx.Uniform()}, {"benchmark": {"type": "Uniform"}}),
        (
            {"horizon": 2, "terminal_weights": {"AAA": 0.1}},
            {"horizon": 2, "terminal": {"AAA": 0.1}},
        ),
    ],
)
def test_shares_equal_those_of_yaml_without_file_access(
    market, options, section, tmp_path, monkeypatch
):
    leverage = CONSTRAINTS["leverage"] | {"when_off": {"limit": 1.2}}
    path = write_policy(tmp_path, constraints=CONSTRAINTS | {"leverage": leverage}, policy=section)
    # This run also imports the modules and loads the compiled solvers.
    expected = get_shares(portexplain.attribute(path, jobs=1))
    with forbid_file_access(monkeypatch):
        result = portexplain.attribute(make_problem(market, **options), jobs=1)
    assert result.run.engine == "kernel"
    assert abs(expected["leverage", "return"]) > 1e-4
    assert get_shares(result) == pytest.approx(expected, abs=1e-8)


def test_engines_agree_on_problem_with_terminal_target(market):
    problem = make_problem(market, horizon=2, terminal_weights={"AAA": 0.1})
    batch, reference = (
        portexplain.backtest(problem, engine=engine, jobs=1) for engine in ("auto", "cvxportfolio")
    )
    assert batch.returns == pytest.approx(reference.returns, abs=1e-7)


def test_terms_without_keys_are_not_shared_between_problems(market):
    masks = np.ones((1, 6), dtype=bool)
    for cap in (0.1, 0.2):
        backtests = portexplain.load_game(make_problem(market, cap)).run_backtests(masks)
        assert backtests.max_position[0] == pytest.approx(cap)


def test_cache_key_enables_disk_cache(market):
    problem, masks = make_problem(market), np.eye(6, dtype=bool)
    for cache_key, expected_count in ((None, 0), (None, 0), ("key", 0), ("key", 6)):
        game = portexplain.load_game(replace(problem, cache_key=cache_key), metrics=["return"])
        game(masks)
        assert game.cached_engine.reused == expected_count


def test_unpickled_problem_has_equal_payoffs(market):
    problem, masks = make_problem(market), ~np.eye(6, dtype=bool)
    copy = pickle.loads(pickle.dumps(problem))
    assert np.array_equal(portexplain.load_game(copy)(masks), portexplain.load_game(problem)(masks))


def test_rule_receives_present_players(market):
    def build_policy(present):
        weight = 0.2 if "full_size" in present else 0.1
        return cvx.FixedWeights(pd.Series([weight] * 4 + [1 - 4 * weight], market.assets))

    problem = BacktestProblem(market, Strategy(rule=Rule(build_policy, ("full_size",))))
    backtests = portexplain.load_game(problem, players="terms", jobs=1).run_backtests([[0], [1]])
    assert backtests.max_position == pytest.approx([0.1, 0.2])


def test_from_object_infers_role_and_custom_code():
    templates = [cvx.ReturnsForecast(), cvx.FullCovariance(), cvx.LongOnly(), Ridge(), Ridge() <= 1]
    terms = [Term.from_object(template) for template in templates]
    assert [(term.role, term.is_optional, term.is_custom) for term in terms] == [
        (Role.RETURN, False, False),
        (Role.COST, False, False),
        (Role.CONSTRAINT, True, False),
        (Role.COST, False, True),
        (Role.CONSTRAINT, True, True),
    ]


@pytest.mark.parametrize(
    ("terms", "options", "message"),
    [
        ({"risk": 5 * cvx.FullCovariance()}, {}, "weight="),
        ({"risk": OBJECTIVE["risk"]}, {}, "Expected a cvxportfolio cost"),
        ({"index": cvx.Uniform()}, {}, r"terms\['index'\] is a policy"),
        ({}, {"benchmark": cvx.LongOnly()}, "benchmark must be a cvxportfolio policy"),
        ({}, {"costs": {"long": cvx.LongOnly()}}, r"costs\['long'\] must be a cost"),
        ({}, {"horizon": 0}, "horizon must be at least 1, not 0"),
        ({}, {"terminal_weights": {}}, "needs a horizon above 1"),
        ({}, {"horizon": 2, "terminal_weights": {"ZZZ": 1}}, "terminal_weights names .*ZZZ"),
        ({}, {"initial_value": -1}, "initial_value must be positive, not -1"),
        ({}, {"absent_stocks": "sold"}, "absent_stocks .* not 'sold'"),
        ({}, {"max_fraction_liquidity": 0.1}, "has no volumes"),
    ],
)
def test_invalid_argument_is_rejected(market, terms, options, message):
    with pytest.raises(InputError, match=message):
        BacktestProblem.from_terms(market, terms, **options)
