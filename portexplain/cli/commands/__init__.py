"""The commands. Each parses its options, calls `portexplain.api` and writes the result."""
