"""The batch engine for a function that returns an optimization policy for each coalition."""
