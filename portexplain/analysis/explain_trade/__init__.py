"""`explain-trade`: why the policy traded as it did on one date."""
