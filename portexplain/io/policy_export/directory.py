"""The directory of an export: which files an earlier export owns, and their replacement."""

import hashlib
import json
import os
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from pathlib import Path, PurePosixPath
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from portexplain.config.document import decode_document, read_document
from portexplain.errors import InputError
from portexplain.io.policy_export.yaml_text import render_section

POLICY_NAME = "policy.yaml"
MANIFEST_NAME = ".portexplain-export.json"
HEADER = (
    "# Written by portexplain.export_policy. Exporting again replaces everything but the `checks`\n"
    "# and the sections that you add.\n"
)


class Manifest(BaseModel):
    """What an export wrote, as opposed to what the user added afterwards."""

    files: dict[str, str] = {}  # SHA-256 by relative path, without the policy file
    sections: list[str] = []
    checks: list[Any] = []

    @classmethod
    def read_from(cls, directory: Path) -> Self:
        path = directory / MANIFEST_NAME
        try:
            return cls.model_validate_json(path.read_bytes()) if path.exists() else cls()
        except ValidationError:
            raise InputError(
                f"{path}: this is not the manifest of an export. Restore it from version control, "
                "or export to another directory."
            ) from None


def render_policy(sections: Mapping[str, str]) -> bytes:
    """Return the policy file, given the text of each section."""
    return "\n".join([HEADER, *sections.values()]).encode()


def write_files(directory: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)


def update_directory(
    directory: Path, sections: Mapping[str, str], files: Mapping[str, bytes]
) -> None:
    """Write the policy file and `files`, and delete the unmodified files of an earlier export.

    Raises:
        InputError: A file would be overwritten that the earlier export did not write as it is now.
    """
    previous = Manifest.read_from(directory)
    owned_names = {
        name for name, digest in previous.files.items() if _has_digest(directory, name, digest)
    }
    digests = {name: _compute_digest(content) for name, content in sorted(files.items())}
    current_names = {name for name in files if _has_digest(directory, name, digests[name])}
    for name in sorted(files.keys() - owned_names - current_names):
        _check_absent(directory, name, is_modified=name in previous.files)
    manifest = Manifest(
        # An identical file that was there before stays the user's.
        files={
            name: digest
            for name, digest in digests.items()
            if name in previous.files or name not in current_names
        },
        sections=list(sections),
        checks=_read_checks(sections.get("checks", ""), POLICY_NAME),
    )
    changed = {name: content for name, content in files.items() if name not in current_names}
    for name, content in (
        (POLICY_NAME, render_policy(_merge_user_sections(directory, sections, previous))),
        (MANIFEST_NAME, f"{json.dumps(dict(manifest), indent=2)}\n".encode()),
    ):
        if not _has_digest(directory, name, _compute_digest(content)):
            changed[name] = content
    _replace_files(directory, changed, sorted(owned_names - files.keys()))


def _compute_digest(content: bytes) -> str:
    """Line endings do not count, because git may convert them."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()


def _is_inside(directory: Path, name: str) -> bool:
    """Test that `name` leads to a path under `directory`, through no `..` or symbolic link."""
    path = directory.resolve() / name
    return not PurePosixPath(name).is_absolute() and path.resolve() == path


def _has_digest(directory: Path, name: str, digest: str) -> bool:
    path = directory / name
    is_own_file = _is_inside(directory, name) and path.is_file()
    return is_own_file and _compute_digest(path.read_bytes()) == digest


def _check_absent(directory: Path, name: str, is_modified: bool = False) -> None:
    if not _is_inside(directory, name):
        problem = "it is behind a symbolic link"
    elif not os.path.lexists(directory / name):
        return
    elif is_modified:
        problem = "it was edited after the last export"
    else:
        problem = "export_policy did not write it"
    raise InputError(
        f"{directory / name}: {problem}, so it is not overwritten. Move or delete it, or export "
        "to another directory."
    )


def _merge_user_sections(
    directory: Path, sections: Mapping[str, str], previous: Manifest
) -> dict[str, str]:
    """Return `sections` with what the user added to the policy file of the earlier export."""
    path = directory / POLICY_NAME
    if not previous.sections or not _is_inside(directory, POLICY_NAME) or not path.is_file():
        _check_absent(directory, POLICY_NAME)
        return dict(sections)
    text = decode_document(path.read_bytes(), str(path))
    existing, merged = _split_sections(text, str(path)), dict(sections)
    merged |= {
        name: existing[name] for name in existing if name not in (*previous.sections, *merged)
    }
    if "checks" in (*sections, *previous.sections):
        exported = _read_checks(sections.get("checks", ""), POLICY_NAME)
        present = _read_checks(text, str(path))
        added = [check for check in present if check not in (*previous.checks, *exported)]
        if present and present == exported + added:
            merged["checks"] = existing["checks"]
        elif added:
            merged["checks"] = render_section("checks", exported + added)
    return merged


def _read_checks(text: str, label: str) -> list[Any]:
    document, _ = read_document(text, label)
    checks = (document.get("checks") if isinstance(document, dict) else None) or []
    return checks if isinstance(checks, list) else [checks]


def _split_sections(text: str, label: str) -> dict[str, str]:
    """Return the text of each top-level section, with the comments directly above it."""
    document, line_numbers = read_document(text, label)
    if not isinstance(document, dict):
        return {}
    lines, starts = text.replace("\r\n", "\n").split("\n"), []
    for name in document:
        start = line_numbers.get((name,), 1) - 1
        while start and lines[start - 1].startswith("#"):
            start -= 1
        starts.append(start)
    sections = {}
    for name, start, stop in zip(document, starts, [*starts[1:], len(lines)], strict=True):
        section = "\n".join(lines[start:stop]).rstrip() + "\n"
        is_standalone = False
        with suppress(InputError):  # It may use another section's anchor, or be in flow style.
            is_standalone = read_document(section, label)[0] == {name: document[name]}
        sections[name] = section if is_standalone else render_section(name, document[name])
    return sections


def _replace_files(directory: Path, files: Mapping[str, bytes], deleted_names: list[str]) -> None:
    """Apply every change or, after any exception, none."""
    with ExitStack() as rollback:
        _create_directories(directory, rollback)
        staging = Path(tempfile.mkdtemp(prefix=".portexplain-", dir=directory))
        rollback.callback(shutil.rmtree, staging)
        write_files(staging / "new", files)
        for index, name in enumerate([*deleted_names, *files]):
            path, backup = directory / name, staging / str(index)
            _create_directories(path.parent, rollback)
            if path.exists():
                path.replace(backup)
                rollback.callback(backup.replace, path)
            if name in files:
                (staging / "new" / name).replace(path)
                rollback.callback(path.unlink)
        rollback.pop_all()
    shutil.rmtree(staging)


def _create_directories(directory: Path, rollback: ExitStack) -> None:
    for each in reversed([directory, *directory.parents]):
        if not each.is_dir():
            each.mkdir()
            rollback.callback(each.rmdir)
