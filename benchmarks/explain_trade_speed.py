"""The cost of `explain-trade` on a policy's last date, in cvxportfolio backtests.

python -m benchmarks.explain_trade_speed POLICY.yaml
"""

import argparse
import time
from pathlib import Path

import portexplain
from benchmarks.peer import time_fastest_setting
from portexplain.io.problem import load_problem


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy", type=Path)
    parser.add_argument("--peer-periods", type=int, default=10)
    options = parser.parse_args()
    dates = load_problem(portexplain.load_spec(options.policy)).market.dates
    # Loads the compiled solvers.
    portexplain.explain_trade(options.policy, date=dates[0], jobs=1, progress=False)
    started = time.process_time()
    result = portexplain.explain_trade(options.policy, date=dates[-2], jobs=1, progress=False)
    seconds = time.process_time() - started
    peer = time_fastest_setting(options.policy, options.peer_periods)
    print(
        "| Stocks | Periods | CPU seconds | One cvxportfolio backtest | Ratio |\n"
        + "|--:" * 5
        + "|"
    )
    print(
        f"| {len(result.stocks)} | {len(dates) - 1} | {seconds:.1f} | "
        f"{peer.backtest_seconds:.1f} ({peer.setting}) | {seconds / peer.backtest_seconds:.3f} |"
    )


if __name__ == "__main__":
    main()
