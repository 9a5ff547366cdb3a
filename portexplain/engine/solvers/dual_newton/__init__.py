"""The solver for dense portfolios: a semismooth Newton method on the dual problem.

Each risk factor and each portfolio-wide function has a dual variable. For fixed duals the problem
separates by stock, so an iteration costs O(stocks) however many of them trade.

    workspace   the arrays, and the subproblems into which a plan is divided
    setup       whether a period fits, and what does not depend on the duals
    scalar      each stock's one-step problem, in closed form
    chain       each stock's problem over a horizon
    function    the dual function's gradient and Hessian
    newton      the projected Newton iteration
    outer       the fixed-point iteration on the part of a covariance that is not factored
"""
