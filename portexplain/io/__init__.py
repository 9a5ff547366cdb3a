"""File readers, Yahoo downloads, export, and the step from a Spec to a BacktestProblem."""
