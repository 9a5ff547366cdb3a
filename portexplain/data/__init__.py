"""Market data as DataFrames: validation, alignment and the adapter for cvxportfolio."""
