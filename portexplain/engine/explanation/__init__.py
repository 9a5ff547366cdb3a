"""Explains one period of the policy as written, by solving variations of its problem."""
