"""What a file's name says about its format, and which files of a directory are tables."""

import re
from collections.abc import Iterable
from pathlib import PurePath

COMPRESSION_SUFFIXES = (".gz", ".gzip", ".bz2", ".xz", ".zst", ".zstd", ".zip")
EXCEL_SUFFIXES = (".xlsx", ".xlsm")
PARQUET_SUFFIXES = (".parquet", ".pq", ".parq")
ARROW_SUFFIXES = (".feather", ".ftr", ".arrow", ".arrows", ".ipc")
UNSUPPORTED_FORMATS = {
    ".xls": "old Excel workbooks are not read. Save it as .xlsx or CSV.",
    ".xlsb": "binary Excel workbooks are not read. Save it as .xlsx or CSV.",
    ".ods": "OpenDocument workbooks are not read. Save it as .xlsx or CSV.",
}
ARCHIVE_SUFFIXES = (".tar", ".tgz", ".7z", ".rar")
TABLE_SUFFIXES = (
    *(".csv", ".tsv", ".txt", ".tab", ".psv", ".dat"),
    *(*EXCEL_SUFFIXES, *PARQUET_SUFFIXES, *ARROW_SUFFIXES, *UNSUPPORTED_FORMATS),
)
# A year, quarter, month or day, as in 2021, 2021Q1, 2021-03 or 20210322.
PERIOD = r"(?:19|20)\d\d(?:[-_]?(?:[qQhH][1-4]|[01]\d(?:[-_]?[0-3]\d)?))?"


def split_format_suffix(path: PurePath) -> tuple[str, str]:
    """Return the stem and the lower-case format suffix: ("A", ".csv") for A.CSV.gz."""
    if path.suffix.lower() not in COMPRESSION_SUFFIXES:
        return path.stem, path.suffix.lower()
    inner = PurePath(path.stem)
    is_suffix = inner.suffix.lower() in (*TABLE_SUFFIXES, *ARCHIVE_SUFFIXES, ".json", ".jsonl")
    return (inner.stem, inner.suffix.lower()) if is_suffix else (inner.name, "")


def partition_table_files(paths: Iterable[PurePath]) -> tuple[list[PurePath], list[PurePath]]:
    """Return the tables and the ignored files among `paths`, which are relative to a directory.

    Beside tables, a subdirectory is read only if it is a partition, such as `year=2021`.
    """
    paths = sorted(paths)
    tables = list(filter(_is_table_file, paths))
    if any(len(path.parts) == 1 for path in tables):
        tables = [path for path in tables if all(map(_is_partition, path.parts[:-1]))]
    selected = set(tables)
    return tables, [path for path in paths if path not in selected]


def _is_partition(name: str) -> bool:
    return "=" in name or re.fullmatch(rf"{PERIOD}|\d\d?", name) is not None


def _is_table_file(path: PurePath) -> bool:
    stem, suffix = split_format_suffix(path)
    return (
        (suffix in TABLE_SUFFIXES or (not suffix and path.suffix.lower() in COMPRESSION_SUFFIXES))
        and not path.name.startswith((".", "~$"))
        and not any(part.startswith((".", "_")) for part in path.parts[:-1])
        and stem.upper() not in ("README", "LICENSE")
    )
