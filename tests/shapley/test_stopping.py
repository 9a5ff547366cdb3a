"""Properties of `shapley` that hold for every estimator."""

import re

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from portexplain.errors import InputError
from portexplain.shapley import budgeted_game, registry
from portexplain.shapley.api import shapley
from portexplain.shapley.exact import estimate_exact
from portexplain.shapley.interface import InterimEstimate
from portexplain.shapley.synthetic_games import (
    make_airport_game,
    make_unanimity_game,
    make_voting_game,
)
from tests.shapley.support import (
    RecordingPayoff,
)

SAMPLING = ["auto", "kernel", "kernel-paired", "kernel-unbiased"]


def compute_max_relative_width(estimate):
    return ((estimate.high - estimate.low) / 2 / np.abs(estimate.values).max(axis=0)).max()


def make_interrupting_payoff(payoff, evaluations):
    def evaluate_until_interrupt(masks):
        if len(recorder.masks) > evaluations:
            raise KeyboardInterrupt
        return payoff(masks)

    recorder = RecordingPayoff(evaluate_until_interrupt)
    return recorder


@pytest.mark.parametrize("name", registry.ESTIMATORS)
def test_every_name_loads(name):
    assert callable(registry.load_estimator(name))


def test_misspelt_name_gets_suggestion():
    with pytest.raises(InputError, match="Did you mean kernel-paired"):
        shapley(np.sum, 3, "kernel-pared")


@pytest.mark.parametrize("name", SAMPLING)
def test_sampling_stops_at_precision(name):
    game = make_unanimity_game(20)
    loose, tight = (shapley(game.payoff, 20, name, precision=p) for p in (0.3, 0.08))
    assert (loose.stopped, tight.stopped) == ("precision", "precision")
    assert compute_max_relative_width(tight) <= 0.08
    assert loose.evaluations <= tight.evaluations < budgeted_game.MAX_WORK


def test_precision_is_two_percent_unless_there_is_budget():
    game = make_airport_game(25)
    assert 0.005 < compute_max_relative_width(shapley(game.payoff, 25, "kernel-paired")) <= 0.02
    assert shapley(game.payoff, 25, budget=1500).stopped == "budget"
    assert shapley(game.payoff, 25, budget=1500, precision=0.3).stopped == "precision"


@pytest.mark.parametrize("name", ["auto", "kernel-paired"])
def test_sampling_without_budget_stops_at_limit(name, monkeypatch):
    monkeypatch.setattr(budgeted_game, "MAX_WORK", 1500)
    estimate = shapley(make_voting_game(30).payoff, 30, name)
    assert estimate.stopped == "limit"
    assert 1490 < estimate.evaluations <= 1500


@pytest.mark.parametrize("name", SAMPLING)
@pytest.mark.parametrize("n", [3, 6, 40])
def test_budget_error_reports_minimum_budget(name, n):
    game = make_airport_game(n)
    with pytest.raises(InputError, match="too small") as error:
        shapley(game.payoff, n, name, budget=3)
    min_budget = int(re.search(r"minimum is (\d+)", str(error.value))[1])
    payoff = RecordingPayoff(game.payoff)
    estimate = shapley(payoff, n, name, budget=min_budget)
    assert len(payoff.masks) == estimate.evaluations <= min_budget
    np.testing.assert_allclose(estimate.values.sum(axis=0), game.values.sum(axis=0))
    with pytest.raises(InputError, match="too small"):
        shapley(game.payoff, n, name, budget=min_budget - 1)


@pytest.mark.parametrize("name", ["auto", "kernel-paired"])
@pytest.mark.parametrize("budget", [None, 20_000])
def test_interrupt_returns_latest_estimate(name, budget):
    game = make_voting_game(30)
    estimate = shapley(make_interrupting_payoff(game.payoff, 900), 30, name, budget)
    assert estimate.stopped == "interrupted"
    assert np.mean((estimate.low <= game.values) & (game.values <= estimate.high)) > 0.8


def test_interrupt_before_first_estimate_propagates():
    with pytest.raises(KeyboardInterrupt):
        shapley(make_interrupting_payoff(make_voting_game(30).payoff, 5), 30)


@pytest.mark.parametrize("name", ["auto", "owen"])
def test_zero_or_one_player_is_exact(name):
    empty, one = (shapley(lambda masks: 2.0 + 3 * masks.sum(axis=1), n, name) for n in (0, 1))
    assert empty.exact
    assert empty.values.shape == (0, 1)
    assert one.exact
    assert (one.baseline, one.values, one.full) == (2, 3, 5)


@pytest.mark.parametrize("name", SAMPLING)
def test_seed_determines_estimate(name):
    game = make_airport_game(20)
    first, again, other = (shapley(game.payoff, 20, name, 300, seed).values for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert not np.allclose(first, other)


@pytest.mark.parametrize("name", SAMPLING)
def test_constant_payoff_stops_early_with_zero_shares(name):
    estimate = shapley(lambda masks: np.full(len(masks), 7.0), 20, name)
    assert estimate.evaluations < 1500
    assert not estimate.values.any()


def test_progress_is_monotonic_and_ends_at_evaluation_count():
    reports = []
    estimate = shapley(
        make_airport_game(20).payoff, 20, budget=600, on_progress=lambda *r: reports.append(r)
    )
    assert reports == sorted(reports)
    assert reports[-1] == (estimate.evaluations, 600)


@pytest.mark.parametrize("option", [{"precision": 2}, {"precision": 0}, {"seed": -1}])
def test_out_of_range_option_raises(option):
    with pytest.raises(InputError, match=next(iter(option))):
        shapley(make_airport_game(20).payoff, 20, **option)


def test_blas_thread_limit_excludes_payoff():
    def get_thread_counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    def compute_payoff(masks):
        seen["payoff"] = get_thread_counts()
        return masks.sum(axis=1)

    def estimate_values(game, rng):
        for step in estimate_exact(game, rng):
            seen["estimator"] = get_thread_counts()
            yield step

    if not get_thread_counts():
        pytest.skip("this BLAS has no thread limit to set")
    seen = {}
    with threadpool_limits(2):
        expected = get_thread_counts()  # a solver may have loaded a single-threaded BLAS too
        shapley(compute_payoff, 3, estimate_values)
        assert 2 in expected
        assert (seen, get_thread_counts()) == ({"estimator": {1}, "payoff": expected}, expected)


def make_lazy_estimator(interrupt_count, has_resolved_estimate):
    """Return an estimator whose lazy estimate raises on its first `interrupt_count` calls."""
    interrupts = [KeyboardInterrupt] * interrupt_count

    def fit_estimate():
        if interrupts:
            raise interrupts.pop()
        return InterimEstimate(np.full((4, 1), 2.0))

    def iter_estimates(game, rng):
        game.evaluate_empty_and_grand()
        if has_resolved_estimate:
            yield InterimEstimate(np.full((4, 1), 1.0))
        yield fit_estimate

    return iter_estimates


@pytest.mark.parametrize(
    ("options", "interrupt_count", "has_resolved_estimate", "expected"),
    [({"budget": 10}, 1, True, 1.0), ({"budget": 10}, 1, False, 2.0), ({}, 2, True, 1.0)],
    ids=["previous estimate", "repeated fit", "second interrupt"],
)
def test_interrupt_during_final_resolution_keeps_result(
    options, interrupt_count, has_resolved_estimate, expected
):
    estimator = make_lazy_estimator(interrupt_count, has_resolved_estimate)
    try:
        estimate = shapley(make_airport_game(4).payoff, 4, estimator, **options)
    except KeyboardInterrupt:  # would otherwise end the test session
        pytest.fail("the interrupt discarded the result")
    assert estimate.stopped == "interrupted"
    assert (estimate.values == expected).all()


@pytest.mark.parametrize("budget", [10, None])
def test_second_interrupt_without_resolved_estimate_propagates(budget):
    with pytest.raises(KeyboardInterrupt):
        shapley(make_airport_game(4).payoff, 4, make_lazy_estimator(2, False), budget)
