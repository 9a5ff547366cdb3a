"""The limit on work, progress reports, and interrupts during a fit."""

import numpy as np
import pytest

from portexplain.errors import InputError
from portexplain.shapley import budgeted_game
from portexplain.shapley.api import shapley
from portexplain.shapley.groups import owen_values
from portexplain.shapley.interactions import pair_interactions
from portexplain.shapley.order import asymmetric_values
from portexplain.shapley.surrogate.paired import AdaptivePairedEstimator

PLAYER_COUNT = 40
HALVES = [list(range(20)), list(range(20, 40))]


class NoisyGame:
    """No surrogate fits it, and a coalition's work is proportional to its size plus one."""

    def __init__(self):
        self.total_work = 0.0

    def __call__(self, masks):
        self.total_work += self.estimate_work(masks).sum()
        return np.sin(masks @ np.arange(1, masks.shape[1] + 1) ** 2.0)

    def estimate_work(self, masks):
        return (1 + masks.sum(axis=1)) / (1 + masks.shape[1])


class Listener:
    def __init__(self):
        self.reports = []

    def report_sampling(self, progress):
        self.reports.append(progress)


@pytest.mark.parametrize(
    "estimate_shares",
    [
        lambda game: shapley(game, PLAYER_COUNT),
        lambda game: shapley(game, PLAYER_COUNT, "permutation"),
        lambda game: owen_values(game, PLAYER_COUNT, HALVES),
        lambda game: asymmetric_values(game, PLAYER_COUNT, HALVES),
    ],
    ids=["auto", "permutation", "groups", "order"],
)
def test_sampling_without_budget_stops_at_work_limit(monkeypatch, estimate_shares):
    monkeypatch.setattr(budgeted_game, "MAX_WORK", 1000)
    game = NoisyGame()
    estimate = estimate_shares(game)
    assert estimate.stopped == "limit"
    assert 900 < game.total_work <= 1000
    assert estimate.evaluations > 1500


def test_budget_counts_evaluations_not_work():
    assert 590 < shapley(NoisyGame(), PLAYER_COUNT, budget=600).evaluations <= 600


def test_invalid_work_estimate_is_rejected():
    game = NoisyGame()
    game.estimate_work = lambda masks: np.zeros(len(masks))
    with pytest.raises(InputError, match="estimate_work"):
        shapley(game, 5)


def test_expected_total_never_exceeds_coalition_count():
    listener, totals = Listener(), []
    shapley(NoisyGame(), 9, on_progress=listener)
    shapley(NoisyGame(), 9, on_progress=lambda done, total: totals.append(total))
    assert {report.expected_evaluations for report in listener.reports} == {None, 512}
    assert set(totals) == {512}


def test_listener_receives_precision_and_expected_work(monkeypatch):
    monkeypatch.setattr(budgeted_game, "MAX_WORK", 2000)
    listener, game = Listener(), NoisyGame()
    shapley(game, PLAYER_COUNT, on_progress=listener)
    assert listener.reports[0].expected_work is None
    first_estimate = next(report for report in listener.reports if report.precision)
    assert first_estimate.precision > first_estimate.target_precision == 0.02
    assert first_estimate.expected_work == pytest.approx(game.total_work, rel=0.05)


@pytest.mark.parametrize("structure", [owen_values, asymmetric_values])
def test_groups_and_tiers_expect_budget_despite_subcubes(structure):
    listener, game = Listener(), NoisyGame()
    game.cells = lambda masks: (game(masks), np.ones_like(masks))
    structure(game, PLAYER_COUNT, HALVES, "permutation", budget=6000, on_progress=listener)
    assert listener.reports[-1].expected_evaluations == 6000


def test_pairs_expect_budget_despite_subcubes():
    listener, game = Listener(), NoisyGame()
    game.cells = lambda masks: (game(masks), np.ones_like(masks))
    pair_interactions(game, PLAYER_COUNT, budget=2000, on_progress=listener)
    assert listener.reports[-1].expected_evaluations == 2000


def test_interrupt_during_final_fit_returns_estimate(monkeypatch):
    fit, calls = AdaptivePairedEstimator.compute_estimate, []

    def interrupt_first_full_fit(estimator, pilot=False):
        calls.append(pilot)
        if not pilot and calls.count(False) == 1:
            raise KeyboardInterrupt
        return fit(estimator, pilot)

    monkeypatch.setattr(AdaptivePairedEstimator, "compute_estimate", interrupt_first_full_fit)
    assert shapley(NoisyGame(), PLAYER_COUNT, budget=4400).stopped == "interrupted"
    assert calls[-2:] == [False, True]


def test_interrupted_groups_need_no_further_evaluation():
    game = NoisyGame()

    def interrupt_late_batches(masks):
        if game.total_work > 2000:
            raise KeyboardInterrupt
        return game(masks)

    estimate = owen_values(interrupt_late_batches, PLAYER_COUNT, HALVES, budget=12_000)
    assert estimate.stopped == "interrupted"


def test_interrupt_of_large_sample_returns_last_fit(monkeypatch):
    monkeypatch.setattr("portexplain.shapley.surrogate.paired.MAX_INTERRUPTED_FIT_SIZE", 1000)
    fit, fits = AdaptivePairedEstimator.compute_estimate, []

    def interrupt_second_fit(estimator, pilot=False):
        if fits:
            raise KeyboardInterrupt
        fits.append(fit(estimator, pilot))
        return fits[0]

    monkeypatch.setattr(AdaptivePairedEstimator, "compute_estimate", interrupt_second_fit)
    assert np.array_equal(shapley(NoisyGame(), PLAYER_COUNT, budget=1000).values, fits[0].values)
