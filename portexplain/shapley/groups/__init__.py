"""Owen values: groups join in a random order, and within each its members do (Owen, 1977)."""

from portexplain.shapley.groups.owen import OwenEstimate, owen_values

__all__ = ["OwenEstimate", "owen_values"]
