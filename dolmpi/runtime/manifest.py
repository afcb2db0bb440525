"""Reading a run folder's run.json."""

import json
import shlex
from pathlib import Path
from typing import Any

from dolmpi.errors import InputError
from dolmpi.report import SWEEP_MANIFEST

FORMAT_VERSION = 1
MANIFEST = "run.json"


def read_manifest(folder: Path) -> dict[str, Any]:
    """The run.json of a folder in a format that this version knows."""
    if (folder / SWEEP_MANIFEST).is_file():
        raise InputError(
            f"{folder} holds a sweep, not a run; to go on, call dolmpi.sweep again with this "
            f"out, or run: dolmpi resume {shlex.quote(str(folder))}"
        )
    if not (folder / MANIFEST).is_file():
        reason = f"it has no {MANIFEST}" if folder.exists() else "it does not exist"
        raise InputError(f"{folder} is not a run folder: {reason}")
    manifest = read_json(folder / MANIFEST)
    if manifest.get("format_version") != FORMAT_VERSION:
        raise InputError(
            f"{folder} has format version {manifest.get('format_version')}, "
            f"and this dolmpi reads version {FORMAT_VERSION}"
        )
    return manifest


def read_json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes()))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (TypeError, ValueError):
        raise InputError(f"{path} is damaged") from None


def never_began(folder: Path) -> bool:
    """Whether a job was stopped while it set the folder up, so that nothing there is of use."""
    try:
        return read_json(folder / MANIFEST).get("status") == "starting"
    except InputError:
        return False
