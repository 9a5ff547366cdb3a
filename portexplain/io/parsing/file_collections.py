"""The tables of a directory or a zip archive, each of which is read on demand."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePath

from portexplain.config.data_models import FileRef
from portexplain.io import sources
from portexplain.io.parsing.compression import is_zip_archive
from portexplain.io.parsing.formats import (
    format_ignored_files,
    list_archive_tables,
    open_archive,
    parse_content,
    read_sheet,
)
from portexplain.io.parsing.sheet import Sheet


@dataclass(frozen=True, eq=False)
class Collection:
    """Names are relative to `ref.path`."""

    ref: FileRef
    names: list[PurePath]
    read_table: Callable[[PurePath], Sheet]
    notes: tuple[str, ...]


def open_collection(ref: FileRef) -> Collection | None:
    """Return None if `ref` names a single table, which may be the only one in an archive."""

    def make_ref(name: PurePath) -> FileRef:
        return ref.model_copy(update={"file": ref.path / name})

    if ref.is_in_memory:
        return None
    if sources.is_directory(ref.path):
        names, ignored = sources.list_directory(ref.path)
        notes = format_ignored_files(ref, ignored)
        return Collection(ref, names, lambda name: read_sheet(make_ref(name)), notes)
    if not is_zip_archive(ref.path):
        return None
    archive = open_archive(ref)
    names, ignored = list_archive_tables(archive)
    if len(names) == 1:
        return None
    return Collection(
        ref,
        names,
        lambda name: parse_content(make_ref(name), archive.read_member(name)),
        format_ignored_files(ref, ignored),
    )
