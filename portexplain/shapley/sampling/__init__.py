"""The classical sampling estimators, one module per family.

    permutation  random, antithetic, orthogonal and Sobol permutations
    quadrature   permutations chosen by kernel herding or Bayesian quadrature
    stratified   marginals stratified by player and position
    multilinear  Owen sampling of the multilinear extension
    regression   KernelSHAP and its stochastic gradient form

The first four average marginal contributions, with the intervals of `marginals`.
"""
