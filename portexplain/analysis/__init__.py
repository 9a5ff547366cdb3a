"""A game and an estimator in, a result out: one module for each question that users ask."""
