"""`diff-runs`: each input's share of the change between two sets of recorded runs."""
