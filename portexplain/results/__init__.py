"""Immutable results of the commands, and the typed tables that the reports read."""
