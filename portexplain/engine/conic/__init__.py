"""Cone programs on Clarabel, for the reference engine and for what the compiled solvers leave."""
