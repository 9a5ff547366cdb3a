"""The batch engine, which takes many coalitions through the periods together."""
