"""The default estimator beside shapiq's three best, on plain payoff functions.

Run it as:

    pip install shapiq==1.8.0 lightgbm xgboost-cpu
    python -m benchmarks.estimator_peers
"""

import argparse

import numpy as np
import shapiq.approximator as peers

from benchmarks.estimator_games import GAMES
from portexplain.shapley.api import shapley

PEERS = {
    "LeverageSHAP": lambda n, seed: peers.LeverageSHAP(n, random_state=seed),
    "OddSHAP": lambda n, seed: peers.OddSHAP(n, random_state=seed),
    "RegressionMSR": lambda n, seed: peers.RegressionMSR(n, "SV", random_state=seed),
}
# Relative to the mean squared share. Below it a ratio would compare rounding errors.
ERROR_FLOOR = 1e-10


def run_peer_estimator(name, payoff, n, budget, seed):
    result = PEERS[name](n, seed).approximate(budget, payoff)
    return np.array([result[(player,)] for player in range(n)])


def run_estimator(name, game, budget, seed):
    if name == "auto":
        return shapley(game.payoff, game.n_players, budget=budget, seed=seed).values[:, 0]
    return run_peer_estimator(
        name, lambda masks: game.payoff(masks)[:, 0], game.n_players, budget, seed
    )


def compute_relative_error(name, game, budget, seeds):
    reference = game.values[:, 0]
    errors = [(run_estimator(name, game, budget, seed) - reference) ** 2 for seed in range(seeds)]
    return max(np.mean(errors) / np.mean(reference**2), ERROR_FLOOR)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--game-seed", type=int, default=0, help="draws other games of each kind")
    options = parser.parse_args()
    print("Mean squared error / mean squared share")
    print(f"| Game, players | Budget | auto | {' | '.join(PEERS)} | Best peer / auto |")
    print("|---" * 7 + "|")
    ratios = []
    for title, (make_game, budget) in GAMES.items():
        game = make_game(options.game_seed)
        errors = [
            compute_relative_error(name, game, budget, options.seeds) for name in ("auto", *PEERS)
        ]
        ratios.append(min(errors[1:]) / errors[0])
        cells = " | ".join(f"{error:.1e}" for error in errors)
        print(f"| {title} | {budget:,} | {cells} | {ratios[-1]:,.2f} |", flush=True)
    print(f"Geometric mean of the last column: {np.exp(np.mean(np.log(ratios))):.1f}")


if __name__ == "__main__":
    main()
