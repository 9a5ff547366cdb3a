"""`auto`, the default estimator: a fitted surrogate used as a control variate.

Shapley values are linear in the game, so for any surrogate g of the payoff v,

    shares(v) = shares(g) + shares(v - g).

The first term has a closed form. The second is estimated from sampled coalitions, with an error
proportional to the residuals v - g. A poor surrogate therefore increases only the variance.

    estimator             chooses between enumeration, `paired` and `banded`
    paired                adaptive sampling of complementary pairs
    paired_sample         the pairs, with their Shapley weights
    product_features      features with closed-form Shapley values
    exponential_features  the main features, and the player weights that they share
    feature_selection     the choice of all of g's features
    ridge                 their coefficients
    control_variate       the formula above, its variance and a guard against bias
    banded                a separate design for large games, which allocates samples by work

To evaluate a new feature, add it in `feature_selection` and run benchmarks/estimator_*.py.
"""
