"""`diff`: each edit's share of the change between two versions of a policy."""
