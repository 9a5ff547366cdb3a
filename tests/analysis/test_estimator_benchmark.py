import csv
from io import StringIO
from xml.etree import ElementTree

import numpy as np
import pytest
from scipy import stats

import portexplain
from portexplain.analysis.estimator_benchmark import trials
from portexplain.analysis.estimator_benchmark.compute import _resolve_estimators, split_into_games
from portexplain.analysis.estimator_benchmark.trials import (
    TableGame,
    compute_ablation,
    compute_scores,
    enumerate_coalitions,
    run_trials,
    spearman,
)
from portexplain.games.execution import ProgressReporter
from portexplain.shapley.api import shapley
from portexplain.shapley.registry import ESTIMATORS
from portexplain.shapley.synthetic_games import make_unanimity_game
from tests.shapley.support import compute_brute_force_values
from tests.support import CONSTRAINTS, make_random_prices, run_cli, write_policy

STOCKS = [f"S{number}" for number in range(20)]
OWENS = ("--estimator", "owen", "--estimator", "owen-halved")


def tabulate_game(payoff):
    return TableGame(payoff(enumerate_coalitions(10)))


def score_estimators(games, estimators, budgets=(100,)):
    actual = compute_scores(
        run_trials(games, estimators, budgets, 0, ProgressReporter()), ["a", "b"]
    )
    return {(each.estimator, each.game, each.metric, each.budget): each for each in actual}


def write_policy_with_untraded_stocks(directory):
    limits = {stock: 0.2 if stock in STOCKS[:10] else 0 for stock in STOCKS}
    constraints = CONSTRAINTS | {"cap": {"type": "MaxWeights", "limit": limits}}
    backtest = {"end": "2021-06-07"}
    return write_policy(
        directory, make_random_prices(STOCKS), constraints=constraints, backtest=backtest
    )


@pytest.mark.parametrize(
    ("stocks", "starts"), [(6, [0]), (10, [0]), (20, [0, 10]), (24, [0, 10, 14])]
)
def test_every_stock_is_in_a_game_and_all_games_are_one_size(stocks, starts):
    expected = [range(start, min(start + 10, stocks)) for start in starts]
    assert split_into_games(range(stocks)) == expected


def test_every_estimator_but_exact_is_scored_once_by_default():
    assert set(ESTIMATORS) - set(_resolve_estimators(())) == {"exact", "herding", "sbq"}


def test_score_is_the_mean_and_deviation_over_five_seeds():
    game = make_unanimity_game(10)
    score = score_estimators([tabulate_game(game.payoff)], ["antithetic"])[
        "antithetic", 1, "b", 100
    ]
    runs = [shapley(game.payoff, 10, "antithetic", 100, seed) for seed in range(5)]
    errors = [np.mean((run.values - game.values)[:, 1] ** 2) for run in runs]
    ranks = [stats.spearmanr(run.values[:, 1], game.values[:, 1]).statistic for run in runs]
    assert score.mse == pytest.approx(np.mean(errors))
    assert score.mse_deviation == pytest.approx(np.std(errors, ddof=1))
    assert score.relative_mse == pytest.approx(np.mean(errors) / np.mean(game.values[:, 1] ** 2))
    assert score.spearman == pytest.approx(np.mean(ranks))
    assert score.spearman_deviation == pytest.approx(np.std(ranks, ddof=1))
    assert score.coalitions == np.mean([run.evaluations for run in runs])


def test_constant_metric_is_excluded_from_averages():
    game = make_unanimity_game(10)
    half_constant = tabulate_game(lambda masks: game.payoff(masks) * [1, 1e-13])
    actual = score_estimators([tabulate_game(game.payoff), half_constant], ["owen"])
    assert ("owen", 2, "b", 100) not in actual
    parts = [actual["owen", *key, 100].relative_mse for key in [(1, "a"), (1, "b"), (2, "a")]]
    assert actual["owen", "all", "all", 100].relative_mse == pytest.approx(np.mean(parts))


def test_antithetic_sampling_ranks_better_on_pairwise_game():
    names = ["owen", "owen-halved", "antithetic"]
    actual = score_estimators(
        [tabulate_game(make_unanimity_game(10, max_order=2).payoff)], names, budgets=(30, 100)
    )
    assert ("owen-halved", "all", "all", 30) not in actual  # below its least budget
    assert [actual[name, "all", "all", 100].rank for name in names] == [3, 1.5, 1.5]
    (only,) = compute_ablation(list(actual.values()))
    assert (only.family, only.budget, only.antithetic_error) == ("multilinear", 100, 0)
    assert only.plain_error > 0.01


def test_spearman_is_undefined_for_equal_values_and_zero_for_an_equal_estimate():
    exact = np.array([[1.0, 5, 1], [2, 5, 2], [3, 5, 3]])
    estimate = np.array([[[3.0, 1, 7], [2, 2, 7], [1, 3, 7]]])
    np.testing.assert_array_equal(spearman(estimate, exact), [[-1, np.nan, 0]])


def test_interrupted_trial_aborts_benchmark(monkeypatch):
    game = tabulate_game(make_unanimity_game(10).payoff)

    def return_interrupted(*arguments):
        def raise_interrupt(done, _):
            if done > 350:
                raise KeyboardInterrupt

        return shapley(*arguments, on_progress=raise_interrupt)

    monkeypatch.setattr(trials, "shapley", return_interrupted)
    with pytest.raises(KeyboardInterrupt):
        score_estimators([game], ["owen"], budgets=(400,))


def test_command_scores_games_and_reports_constant_game(tmp_path):
    policy = write_policy_with_untraded_stocks(tmp_path)
    benchmark = run_cli("benchmark", policy, *OWENS, "--format", "json").json
    first, second = benchmark["games"]
    assert (first["skipped"], second["skipped"], second["stocks"]) == (False, True, STOCKS[10:])
    assert {score["game"] for score in benchmark["scores"]} == {"all", 1}
    assert benchmark["budgets"] == [50, 100, 200, 400]
    assert all(0.7 * s["budget"] < s["coalitions"] <= s["budget"] for s in benchmark["scores"])

    game = portexplain.load_game(policy)
    others = (0, len(game.players) - 10)
    exact = compute_brute_force_values(
        lambda masks: game(np.pad(masks, [(0, 0), others], constant_values=1)), 10
    )
    np.testing.assert_allclose(np.transpose(list(first["exact"].values())), exact, atol=1e-9)

    table = run_cli("benchmark", policy, *OWENS, "--budget", 100).out
    assert "Game 2 (S10, S11," in table
    assert "owen / owen-halved" in table


def test_csv_html_and_plots_contain_every_estimator(tmp_path):
    policy = write_policy(tmp_path, make_random_prices(STOCKS[:7]))
    svg, png = tmp_path / "plot.svg", tmp_path / "plot.png"
    arguments = ("benchmark", policy, *OWENS, "--metric", "sharpe")
    rows = list(csv.DictReader(StringIO(run_cli(*arguments, "--format", "csv", "--plot", svg).out)))
    assert {row["estimator"] for row in rows} == {"owen", "owen-halved"}
    assert {"mse", "mse_deviation", "spearman", "spearman_deviation"} < set(rows[0])
    labels = {element.text for element in ElementTree.parse(svg).iter()}
    assert {"owen", "owen-halved", "Distinct coalitions", "Sharpe: mean squared error"} < labels
    assert "Distinct coalitions" in run_cli(*arguments, "--format", "html", "--plot", png).out
    assert png.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("attribution", "arguments", "message"),
    [
        ({"stocks": ["AAA", "BBB"]}, (), "at least 4 stocks"),
        ({}, ("--budget", 16), "all 16 coalitions"),
        ({}, ("--estimator", "exact"), "scored against exact"),
        ({}, ("--estimator", "owen-half"), "Did you mean owen-halved?"),
        ({}, ("--estimator", "owen", "--budget", 8), "minimum is 12"),
    ],
)
def test_invalid_benchmark_options_are_rejected(tmp_path, attribution, arguments, message):
    outcome = run_cli("benchmark", write_policy(tmp_path, attribution=attribution), *arguments)
    assert outcome.code == 2
    assert message in outcome.err


def test_policy_without_trades_is_rejected(tmp_path):
    constraints = CONSTRAINTS | {"cap": {"type": "MaxWeights", "limit": 0}}
    outcome = run_cli("benchmark", write_policy(tmp_path, constraints=constraints))
    assert outcome.code == 2
    assert "every game is constant" in outcome.err


def test_output_cannot_overwrite_price_file(tmp_path):
    outcome = run_cli("benchmark", write_policy(tmp_path), "--output", tmp_path / "prices.csv")
    assert outcome.code == 2
    assert "is an input of this run" in outcome.err
