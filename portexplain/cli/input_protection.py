"""Keeps a command from writing over the files that it reads."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from portexplain.errors import InputError

if TYPE_CHECKING:
    from portexplain.config import Spec

# No reader takes a file with one of these suffixes from a data directory.
NON_DATA_SUFFIXES = (".html", ".png", ".svg", ".xml")


def list_policy_inputs(spec: Spec) -> list[Path]:
    """Return every file and directory that a run of `spec` reads, as far as is known by now."""
    from portexplain.io.sources import get_sample_path
    from portexplain.io.yahoo_store import get_store_directory

    inputs = [spec.path, *(ref.path for ref in spec.list_files())]
    for code in spec.list_user_code():
        inputs += code.list_files()
    if spec.data.sample:
        inputs += map(get_sample_path, ("returns", "volumes"))
    if spec.data.yahoo:
        inputs.append(get_store_directory())
    return inputs


def check_not_inputs(destinations: Sequence[Path], inputs: Sequence[Path]) -> None:
    """Raise InputError if a destination is an input, a link to one, or in an input directory."""
    directories = [path for path in inputs if os.path.isdir(path)]
    for destination in destinations:
        if os.path.isfile(destination) and any(
            _is_same_file(destination, path) for path in _iter_files(inputs)
        ):
            raise InputError(
                f"{destination} is an input of this run, and the result would overwrite it. "
                "Write to another path."
            )
        target = Path(os.path.realpath(destination))
        for directory in directories if target.suffix.lower() not in NON_DATA_SUFFIXES else ():
            if any(_is_same_file(parent, directory) for parent in target.parents):
                raise InputError(
                    f"{destination} is in the data directory {directory}, whose files are inputs "
                    "of this run. Write to another directory."
                )


def _iter_files(inputs: Iterable[Path]) -> Iterator[Path]:
    """Yield `inputs` and the possible data files below them, following symbolic links."""
    pending, visited = list(inputs), set()
    while pending:
        path = pending.pop()
        if not os.path.isdir(path):
            yield path
        elif (real_path := os.path.realpath(path)) not in visited:
            visited.add(real_path)
            children = path.glob("*")
            pending += (each for each in children if each.suffix.lower() not in NON_DATA_SUFFIXES)


def _is_same_file(first: Path, second: Path) -> bool:
    """Compare inodes, which covers both kinds of link and case-insensitive file systems."""
    try:
        return first.samefile(second)
    except OSError:
        return False
