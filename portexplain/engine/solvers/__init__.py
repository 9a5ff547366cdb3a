"""The compiled solvers of one period's problem, and what they share.

    minimise  f0(x) + sum over r of max { mu * fr(x) : dual_lower_r <= mu <= dual_upper_r }

subject to each stock's bounds. `lexicographic` orders the violation, the objective and the size of
the trades. It minimises with `active_set` or `dual_newton`, and `optimality` checks either result.
"""
