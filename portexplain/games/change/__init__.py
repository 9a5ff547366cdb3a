"""The edit game, whose players are the differences between two versions of a policy file."""
