"""The on-disk cache of backtests and results."""
