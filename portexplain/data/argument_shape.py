"""The layouts of a term's table. It imports no pandas, so that `config` can use it at start-up."""

from typing import Literal

# What a term expects of a table. Each may also vary by date.
ArgumentShape = Literal[
    "number",
    "stocks",  # by ticker, or one number a date
    "weights",  # by ticker, then cash, which by default takes the rest
    "exposures",  # ticker x factor
    "loadings",  # factor x ticker
    "covariance",  # ticker x ticker
    "factors",  # by factor, or one number a date
    "factor_covariance",  # factor x factor
    # For a user's class, the whole table without alignment:
    "frame",
    "series",  # if it has one column
    "array",  # its values; one column gives a vector
]
