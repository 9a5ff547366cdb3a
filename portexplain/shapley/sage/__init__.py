"""SAGE: Shapley values in closed form from an additive Gaussian process.

Ng, Lin, Lu and Liu, "Who's to Blame? Unraveling Causal Drivers in Supply Chain Simulations with a
Shapley Value Based Attribution Mechanism Using Gaussian Process Emulator". The process is held as
the coefficients of its kernel's eigenfunctions, so its cost is linear in the number of rows.
"""
