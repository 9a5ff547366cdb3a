"""The engines: a BacktestProblem and a batch of coalitions in, backtests out."""
