"""`attribute`: each stock's and each term's share of a policy's result."""
