"""`benchmark`: the estimators against exact values, on small games cut from a policy."""
