"""Backtests on cvxportfolio's simulator: slow, general, and the oracle for the fast engine."""
