"""Decompression within the size limit: gzip, bzip2, xz, Zstandard and the members of a zip."""

import bz2
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from compression import zstd
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import IO, Any

from portexplain import limits
from portexplain.errors import InputError
from portexplain.io import sources

CHUNK_BYTES = 1 << 24
CODEC_BY_SIGNATURE: dict[bytes, Any] = {
    rb"\x1f\x8b": gzip,
    rb"BZh[1-9]1AY&SY": bz2,
    rb"\xfd7zXZ\x00": lzma,
    rb"\x28\xb5\x2f\xfd": zstd,
}
# zipfile raises RuntimeError for an encrypted member or an unknown compression method.
DECOMPRESSION_ERRORS = (
    *(OSError, EOFError, RuntimeError, zipfile.BadZipFile),
    *(zlib.error, lzma.LZMAError, zstd.ZstdError),
)


def decompress_content(path: Path, content: bytes) -> bytes:
    """Return `content`, decompressed if it starts with a codec's signature."""
    for signature, codec in CODEC_BY_SIGNATURE.items():
        if re.match(signature, content):
            with _translate_errors(path), codec.open(io.BytesIO(content)) as stream:
                return _read_within_limit(path, stream)
    return content


def is_zip_archive(path: Path) -> bool:
    return path.suffix.lower() == ".zip"


class ZipArchive:
    """A zip archive, held in memory."""

    def __init__(self, path: Path, content: bytes) -> None:
        self.path = path
        with _translate_errors(path):
            self._archive = zipfile.ZipFile(io.BytesIO(content))
        members = [member for member in self._archive.infolist() if not member.is_dir()]
        # zipfile never returns more than a member's declared size.
        sources.check_size(path, sum(member.file_size for member in members))
        self.members = {PurePath(member.filename.lstrip("/")): member for member in members}
        if len(self.members) < len(members):
            raise InputError(f"{path}: two members of the archive have the same name.")

    def read_member(self, name: PurePath) -> bytes:
        with _translate_errors(self.path / name):
            return self._archive.read(self.members[name])


def _read_within_limit(path: Path, stream: IO[bytes]) -> bytes:
    buffer = io.BytesIO()
    while chunk := stream.read(CHUNK_BYTES):
        buffer.write(chunk)
        if buffer.tell() > limits.MAX_DATA_FILE_BYTES:
            raise InputError(
                f"{path}: decompressed, it exceeds the limit of {limits.MAX_DATA_FILE_BYTES:,} "
                "bytes. Keep only the stocks and dates that you need."
            )
    return buffer.getvalue()


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except DECOMPRESSION_ERRORS as error:
        raise InputError(f"{path}: it cannot be decompressed ({str(error)[:200]}).") from error
