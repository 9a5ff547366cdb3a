"""The adapter from a cvxportfolio policy and simulator to a `Spec`."""
