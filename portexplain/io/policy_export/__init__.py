"""Writes a policy as a directory: policy.yaml, its data and the source of its classes."""
