"""Reading a folder's JSON, and refusing a format that this version does not know."""

import json
import shlex
from pathlib import Path
from typing import Any

from dolmpi.errors import InputError
from dolmpi.store.names import RUN_MANIFEST, SWEEP_MANIFEST, is_sweep

FORMAT_VERSION = 1


def run_manifest(folder: Path) -> dict[str, Any]:
    if is_sweep(folder):
        raise InputError(
            f"{folder} holds a sweep, not a run; to go on, call dolmpi.sweep again with this "
            f"out, or run: dolmpi resume {shlex.quote(str(folder))}"
        )
    if not (folder / RUN_MANIFEST).is_file():
        reason = f"it has no {RUN_MANIFEST}" if folder.exists() else "it does not exist"
        raise InputError(f"{folder} is not a run folder: {reason}")
    return _of_known_format(folder / RUN_MANIFEST)


def sweep_manifest(folder: Path) -> dict[str, Any]:
    return _of_known_format(folder / SWEEP_MANIFEST)


def status_of(folder: Path) -> str | None:
    """Of the run there, if any. One that was stopped while `starting` left nothing of use."""
    try:
        return read_json(folder / RUN_MANIFEST).get("status")
    except InputError:
        return None


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (TypeError, ValueError):
        raise InputError(f"{path} is damaged") from None


def _of_known_format(path: Path) -> dict[str, Any]:
    manifest = read_json(path)
    version = manifest.get("format_version")
    if not isinstance(version, int):
        raise InputError(f"{path} is damaged, or was not written by dolmpi")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path.parent} has format version {version}, from a newer dolmpi; upgrade to read it"
        )
    return manifest
