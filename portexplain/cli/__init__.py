"""The command line: one thin module a command, over shared options and plumbing."""
