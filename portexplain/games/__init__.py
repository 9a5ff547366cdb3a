"""The policy game and the edit game, with their players and metrics."""
