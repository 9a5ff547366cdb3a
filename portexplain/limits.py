"""Input size limits. Each is well above realistic use."""

import os

from portexplain.errors import InputError

MAX_STOCKS = 5_000
MAX_PERIODS = 50_000
MAX_PLAYERS = 5_500
MAX_TERMS = 500
MAX_HORIZON = 260
MAX_DATA_FILE_BYTES = 4 * 2**30

MAX_POLICY_FILE_BYTES = 2**20
MAX_POLICY_DEPTH = 32
MAX_POLICY_VALUE_LENGTH = 1_000
# Counted with aliases expanded, which bounds exponential alias expansion.
MAX_POLICY_VALUES = 200_000
MAX_PYTHON_SOURCE_BYTES = 16 * 2**20


def validate_count(limit: int, count: int, noun: str, hint: str) -> None:
    """Raise InputError if `count` exceeds `limit`. `noun` is, say, "stocks in prices.csv"."""
    if count > limit:
        raise InputError(f"There are {count:,} {noun}; the limit is {limit:,}. {hint}")


def read_size_limit(variable: str, default_megabytes: int) -> int:
    """Return in bytes the size that the environment variable `variable` gives in MB."""
    megabytes = os.environ.get(variable) or str(default_megabytes)
    if not megabytes.isdecimal():
        raise InputError(f"{variable} must be a whole number, not {megabytes!r}.")
    return int(megabytes) * 10**6
