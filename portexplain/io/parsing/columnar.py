"""Reading Parquet files, Arrow (Feather) files and DataFrames into a Sheet."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.ipc
import pyarrow.parquet

from portexplain.config.data_models import FileRef
from portexplain.io import sources
from portexplain.io.parsing.sheet import (
    TEXT,
    FloatColumn,
    Sheet,
    build_columns,
    concatenate_cells,
    make_file_error,
)

MIN_EPOCH = 10**8
FLOAT_DTYPE = pd.array([0.0], dtype=float).dtype


def read_parquet(ref: FileRef, content: bytes) -> Sheet:
    try:
        metadata = pyarrow.parquet.read_metadata(pa.BufferReader(content))
        row_groups = map(metadata.row_group, range(metadata.num_row_groups))
        sources.check_size(ref.path, sum(group.total_byte_size for group in row_groups))
        sources.check_size(ref.path, 8 * metadata.num_rows * metadata.num_columns)
        return _convert_table(ref, pyarrow.parquet.read_table(pa.BufferReader(content)))
    except (pa.ArrowException, ValueError, OSError) as error:
        raise make_file_error(ref, f"this is not a readable Parquet table ({error}).") from error


def read_arrow(ref: FileRef, content: bytes) -> Sheet:
    """Read the IPC file format, which is Feather version 2, or the IPC stream format."""
    try:
        if content.startswith(b"ARROW1"):
            reader = pyarrow.ipc.open_file(content)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            reader = batches = pyarrow.ipc.open_stream(content)
        accepted, size = [], 0
        for batch in batches:
            size += batch.get_total_buffer_size()
            sources.check_size(ref.path, size)
            accepted.append(batch)
        table = pa.Table.from_batches(accepted, reader.schema)
        table.validate(full=True)  # The IPC reader does not check offsets.
        return _convert_table(ref, table)
    except (pa.ArrowException, ValueError, OSError) as error:
        problem = f"this is not a readable Arrow or Feather version 2 table ({error})."
        raise make_file_error(ref, problem) from error


def _convert_table(ref: FileRef, table: pa.Table) -> Sheet:
    return convert_frame(ref, table.to_pandas(date_as_object=False))


def convert_frame(ref: FileRef, frame: pd.DataFrame) -> Sheet:
    """The index comes first, and each level of the column labels becomes a header row."""
    padding = [""] * (frame.columns.nlevels - 1)
    levels = map(frame.index.get_level_values, range(frame.index.nlevels))
    columns = [
        _convert_column(ref, [*padding, level.name or ""], level.array)
        for level in levels
        if level.name or not _is_row_numbers(level)
    ]
    columns += [
        _convert_column(ref, list(name) if padding else [name], values.array)
        for name, values in frame.items()
    ]
    if not columns:
        raise make_file_error(ref, "the file is empty.")
    return Sheet(ref, columns, decimal=".")


def _is_row_numbers(level: pd.Index) -> bool:
    return pd.api.types.is_integer_dtype(level) and not level.max() >= MIN_EPOCH


def _convert_column(ref: FileRef, header: list[object], values: Any) -> pa.ChunkedArray:
    """Return `header`, then `values`, as text. Arrow prints floats so that they round-trip."""
    if values.dtype == FLOAT_DTYPE and not np.isinf(floats := np.asarray(values)).any():
        return FloatColumn(list(map(str, header)), floats)
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.asfreq("D", how="end").to_timestamp()
    if isinstance(values.dtype, pd.DatetimeTZDtype):
        body = _format_timestamps(values, ref.timezone)
    elif pd.api.types.infer_dtype(pd.Series(values, copy=False)).startswith("mixed"):
        # Such as the labels 7203 and USDOLLAR.
        body = pa.chunked_array([[None if pd.isna(each) else str(each) for each in values]], TEXT)
    else:
        body = pa.table({"values": pd.Series(values, copy=False)})[0].cast(TEXT)
    return concatenate_cells([*build_columns([[str(cell)] for cell in header], 1), body])


def _format_timestamps(values: Any, timezone: str | None) -> pa.ChunkedArray:
    """Return the local times of a zone other than UTC, unless `timezone` overrides that zone."""
    codes, distinct = pd.factorize(pd.DatetimeIndex(values))
    is_utc = distinct.tz.utcoffset(None) == pd.Timedelta(0)
    texts = (distinct if is_utc or timezone else distinct.tz_localize(None)).astype(str)
    return pa.chunked_array([pc.take(pa.array(texts, TEXT), pa.array(codes, mask=codes < 0))])
