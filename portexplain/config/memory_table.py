"""A DataFrame or Series that a policy gives in place of a file."""

import hashlib
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    import pandas as pd

DISPLAYED_DIGEST_LENGTH = 8
# A key of `DataFrame.attrs`, set on the tables that are taken from cvxportfolio objects.
FROM_OBJECT = "portexplain.from_object"


@dataclass(frozen=True)
class MemoryTable:
    """A private copy of a table. Equality and hashing depend on its content only."""

    digest: str  # SHA-256 of the labels and values
    key: str = field(compare=False, repr=False)  # the key path, which names it in messages
    frame: pd.DataFrame = field(compare=False, repr=False)
    # Whether it comes from a cvxportfolio object, so that its layout and its unit are known.
    is_from_object: bool = False

    @classmethod
    def from_pandas(cls, table: pd.DataFrame | pd.Series, key: str, series_heading: str) -> Self:
        """Copy `table` and label it as a file would be. A Series gets `series_heading`."""
        import pandas as pd

        frame = table.to_frame(series_heading) if isinstance(table, pd.Series) else table
        frame = _convert_values(frame)
        frame.index = _name_index_levels(frame, may_be_records=isinstance(table, pd.DataFrame))
        is_from_object = FROM_OBJECT in table.attrs
        return cls(_compute_digest(frame, is_from_object), key, frame, is_from_object)

    def __str__(self) -> str:
        row_count, column_count = self.frame.shape
        return f"<table {row_count}x{column_count} {self.digest[:DISPLAYED_DIGEST_LENGTH]}>"


def _convert_values(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a deep copy in which floats and booleans are float64, and objects are text."""
    if all(dtype.kind in "fb" for dtype in set(frame.dtypes)):
        return frame.astype(float).copy()
    frame = frame.copy()
    for index, dtype in enumerate(frame.dtypes):
        if dtype.kind in "fbOc":
            column = frame.iloc[:, index]
            frame.isetitem(index, column.astype(float if dtype.kind in "fb" else "string"))
    return frame


def _name_index_levels(frame: pd.DataFrame, may_be_records: bool) -> pd.Index:
    """Return a copy of the index with a name for each level, unless it only numbers records."""
    import pandas as pd

    index = frame.index.copy(deep=True)
    has_key_column = may_be_records and any(dtype.kind not in "fiu" for dtype in set(frame.dtypes))
    if has_key_column and index.name is None and pd.api.types.is_integer_dtype(index.dtype):
        return pd.RangeIndex(len(index))
    levels = index.levels if isinstance(index, pd.MultiIndex) else [index]
    is_dated = [
        level.inferred_type in ("datetime64", "datetime", "date", "period") for level in levels
    ]
    return index.set_names(
        [
            "Date" if is_date else "ticker" if name is None else str(name)
            for name, is_date in zip(index.names, is_dated, strict=True)
        ]
    )


def _compute_digest(frame: pd.DataFrame, is_from_object: bool) -> str:
    import numpy as np
    import pandas as pd

    digest = hashlib.sha256(repr((frame.index.names, list(frame.columns), is_from_object)).encode())
    arrays = [frame.index.get_level_values(level) for level in range(frame.index.nlevels)]
    if set(frame.dtypes) == {np.dtype(float)}:
        digest.update(np.ascontiguousarray(frame.to_numpy().T))
    else:
        arrays += [column for _, column in frame.items()]
    for array in arrays:
        if array.dtype == float:
            digest.update(np.ascontiguousarray(array))
            continue
        codes, distinct = pd.factorize(array)
        digest.update(codes.astype(np.int64))
        digest.update(repr((str(array.dtype), list(distinct.astype(str)))).encode())
    return digest.hexdigest()
