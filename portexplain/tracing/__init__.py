"""Observes what the user's Python reads, and redirects an old version's paths to its copy."""
