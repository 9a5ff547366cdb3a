"""`sensitivity`: backtests of a policy with one numeric parameter changed at a time."""
