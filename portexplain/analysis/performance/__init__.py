"""Classical attribution of one backtest: what each stock did, with no re-optimization."""
