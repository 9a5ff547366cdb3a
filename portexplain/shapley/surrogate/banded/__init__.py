"""`auto` for large games without subcubes: regression in size bands, allocated by work.

With n players, and p = k / n at coalition size k, player i's Shapley value is

    total / n + sum over k = 1 .. n - 1 of E[v(S) (x_i - p)] n / (k (n - k)),

where S is uniform among coalitions of size k and x is its indicator vector. Every evaluation
therefore informs every player.

    bands       ranges of sizes, and random coalitions from them
    ridge       matrix-free ridge regression on coalitions
    surrogate   a band's model of the payoff
    integration the sum above, for the surrogate and for its residuals
    stratum     a band's training rows and running estimate
    estimator   the rounds, and the allocation of work to bands
"""
