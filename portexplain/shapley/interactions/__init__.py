"""Shapley interaction indices of pairs (Grabisch and Roubens, 1999)."""

from portexplain.shapley.interactions.estimator import Interactions, pair_interactions

__all__ = ["Interactions", "pair_interactions"]
