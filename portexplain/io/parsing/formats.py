"""Reading a file into a Sheet: decompression, then the reader that its suffix names."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath

from portexplain.config.data_models import FileRef
from portexplain.config.memory_table import MemoryTable
from portexplain.formatting import format_list
from portexplain.io import file_names, sources
from portexplain.io.parsing.columnar import convert_frame, read_arrow, read_parquet
from portexplain.io.parsing.compression import ZipArchive, decompress_content, is_zip_archive
from portexplain.io.parsing.delimited import read_delimited
from portexplain.io.parsing.excel import read_excel
from portexplain.io.parsing.sheet import Sheet, make_file_error


def read_sheet(ref: FileRef) -> Sheet:
    """Read a file, or the only table in a zip archive."""
    if isinstance(ref.file, MemoryTable):
        return convert_frame(ref, ref.file.frame)
    if not is_zip_archive(ref.path):
        return parse_content(ref, _read_bytes(ref))
    archive = open_archive(ref)
    names, ignored = list_archive_tables(archive)
    if len(names) > 1:
        problem = f"it holds {format_list(names, 4)}. Extract the one to read, and name that."
        raise make_file_error(ref, problem)
    sheet = parse_content(ref, archive.read_member(names[0]), names[0])
    return replace(sheet, notes=(*sheet.notes, *format_ignored_files(ref, ignored)))


def parse_content(ref: FileRef, content: bytes, name: PurePath | None = None) -> Sheet:
    """Parse the format that the suffix of `name` or `ref` names; any other is delimited text."""
    _, suffix = file_names.split_format_suffix(name or ref.path)
    if suffix in file_names.UNSUPPORTED_FORMATS:
        raise make_file_error(ref, file_names.UNSUPPORTED_FORMATS[suffix])
    if suffix in file_names.ARCHIVE_SUFFIXES:
        raise make_file_error(ref, "only zip archives are read. Extract it and name its contents.")
    content = decompress_content(ref.path, content)
    if suffix in file_names.EXCEL_SUFFIXES:
        return read_excel(ref, content)
    # pandas suggests `prices.parquet.gzip` for Parquet's own compression, so signatures count too.
    if suffix in file_names.PARQUET_SUFFIXES or content[:4] == content[-4:] == b"PAR1":
        return read_parquet(ref, content)
    if suffix in file_names.ARROW_SUFFIXES or content.startswith(b"ARROW1\0"):
        return read_arrow(ref, content)
    return read_delimited(ref, content)


def open_archive(ref: FileRef) -> ZipArchive:
    return ZipArchive(ref.path, _read_bytes(ref))


def list_archive_tables(archive: ZipArchive) -> tuple[list[PurePath], list[PurePath]]:
    """Return the tables and the ignored members. A single member is a table under any name."""
    if len(archive.members) == 1:
        return list(archive.members), []
    tables, ignored = file_names.partition_table_files(archive.members)
    if not tables:
        problem = "the archive holds no CSV, Excel, Parquet or Feather file."
        raise make_file_error(FileRef(file=archive.path), problem)
    return tables, ignored


def format_ignored_files(ref: FileRef, ignored: Sequence[PurePath]) -> tuple[str, ...]:
    names = [name.as_posix() for name in ignored]
    return (f"{ref.path.name}: ignored {format_list(names)}.",) if names else ()


def _read_bytes(ref: FileRef) -> bytes:
    sources.check_file(ref.path)
    try:
        return ref.path.read_bytes()
    except OSError as error:
        raise sources.make_read_error(ref.path, error) from error
