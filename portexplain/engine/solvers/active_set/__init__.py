"""The solver for sparse portfolios: a primal active-set method in an augmented Lagrangian.

Most weights sit on a breakpoint or a bound, and only the others take part in a Newton step. See
Nocedal and Wright, Numerical Optimization (2nd edition), sections 16.5 and 17.3.

    iteration         the outer loop: minimise, multiplier, update the multipliers
    free_directions   the basis of the free subspace, and its Cholesky downdate
    newton            the reduced gradient and Hessian
    ratio_test        the step length, and the variables that it fixes
"""
