"""Source files and their digests. Imports nothing heavy, because the result cache uses it."""

import importlib.util
from pathlib import Path, PurePath

from portexplain import limits
from portexplain.config import Spec
from portexplain.config.memory_table import MemoryTable
from portexplain.digests import compute_file_digest
from portexplain.errors import InputError
from portexplain.formatting import format_relative_path, format_suggestion
from portexplain.io import yahoo_store
from portexplain.io.file_names import partition_table_files


def check_file(path: Path) -> None:
    try:
        if not path.exists():
            siblings = [each.name for each in path.parent.glob("*")]
            raise InputError(
                f"{path}: there is no such file.{format_suggestion(path.name, siblings)}"
            )
        if not path.is_file():
            raise InputError(f"{path}: expected a regular file.")
        check_size(path, path.stat().st_size)
    except OSError as error:
        raise make_read_error(path, error) from error


def check_size(path: Path, size: int) -> None:
    remedy = "Keep only the stocks and dates that you need."
    limits.validate_count(limits.MAX_DATA_FILE_BYTES, size, f"bytes of data in {path}", remedy)


def make_read_error(path: Path, error: OSError) -> InputError:
    return InputError(f"{path}: it cannot be read: {error.strerror or error}.")


def is_directory(path: Path) -> bool:
    try:
        return path.is_dir()
    except OSError as error:
        raise make_read_error(path, error) from error


def list_directory(directory: Path) -> tuple[list[PurePath], list[PurePath]]:
    """Return the tables and the ignored files at any depth, relative to `directory`."""

    def raise_read_error(error: OSError) -> None:
        raise make_read_error(Path(error.filename), error) from error

    paths: list[PurePath] = []
    visited = set()
    for parent, subdirectories, files in directory.walk(True, raise_read_error, True):
        relative = parent.relative_to(directory)
        if parent.resolve() in visited or relative.name.startswith("."):
            subdirectories.clear()
            paths.append(relative)
        else:
            visited.add(parent.resolve())
            paths += [relative / name for name in files]
    tables, ignored = partition_table_files(paths)
    if not tables:
        raise InputError(
            f"{directory}: the directory holds no CSV, Excel, Parquet or Feather file."
        )
    return tables, ignored


def list_table_files(directory: Path) -> list[Path]:
    return [directory / name for name in list_directory(directory)[0]]


def get_sample_path(name: str) -> Path:
    """Return the path of a table that cvxportfolio ships, without importing it."""
    package = importlib.util.find_spec("cvxportfolio")
    assert package is not None and package.origin is not None
    return Path(package.origin).parent / "tests" / f"{name}.csv"


def compute_source_digests(spec: Spec) -> dict[str, str] | None:
    """Return the SHA-256 of every file that a run reads, or None if a download is pending."""
    downloads = compute_download_digests(spec, require_complete=True)
    return None if downloads is None else compute_file_digests(spec) | downloads


def compute_file_digests(spec: Spec) -> dict[str, str]:
    files: dict[str, Path] = {}
    table_digests = {}
    for ref in spec.list_files():
        if isinstance(ref.file, MemoryTable):
            table_digests[ref.file.key] = ref.file.digest
            continue
        for path in list_table_files(ref.path) if is_directory(ref.path) else [ref.path]:
            files[format_relative_path(path, spec.path.parent)] = path
    if spec.data.sample:
        files |= {
            f"{spec.data.sample}:{name}": get_sample_path(name) for name in ("returns", "volumes")
        }
    return {label: _hash_file(path) for label, path in files.items()} | table_digests


def compute_download_digests(spec: Spec, require_complete: bool = False) -> dict[str, str] | None:
    digests, date_range = {}, yahoo_store.DownloadRange.from_spec(spec)
    for ticker in yahoo_store.list_tickers(spec):
        stored = yahoo_store.find_download(ticker, date_range)
        if stored is None or (require_complete and not stored.is_complete(date_range)):
            return None
        digests[f"yahoo:{ticker}"] = _hash_file(stored.path)
    return digests


def _hash_file(path: Path) -> str:
    check_file(path)
    try:
        return compute_file_digest(path)
    except OSError as error:
        raise make_read_error(path, error) from error
