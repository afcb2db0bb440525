"""Reading a folder's manifest in today's format. It also says which files dolmpi wrote."""

import re
import shlex
from contextlib import suppress
from pathlib import Path
from typing import Any

from dolmpi.errors import InputError
from dolmpi.store import names
from dolmpi.store.names import CELLS, MODEL, RUN_MANIFEST, SWEEP_MANIFEST, is_sweep
from dolmpi.store.schema import checked, misfit, read_json

FORMAT_VERSION, WRITER = 2, "dolmpi"

Manifest = dict[str, Any]


def _is_name(name: object) -> bool:
    return isinstance(name, str) and re.fullmatch(r"\w[^/\0]*", name) is not None


_TIMES = {"seconds": float, "seconds_waiting": [float]}
_ENDING = {"reason?": str, "rows?": {"*": int}, "missing?": [int], "wire_bytes?": int}
_RUNNING = {"ranks": int, "notes": [str], "python_objects": [str], "timeline": [(float, float)]}
_SWEEP = {
    "trials": int,
    "needs_python": bool,
    "notes": [str],
    "networks": lambda own: misfit(own, {"*": str}) is None and all(map(_is_name, own)),
    "ranks?": int,
}


def run_manifest(folder: Path) -> Manifest:
    if is_sweep(folder):
        read_manifest(folder / SWEEP_MANIFEST)
        raise InputError(
            f"{folder} holds a sweep, not a run; to go on, call dolmpi.sweep again with this "
            f"out, or run: dolmpi resume {shlex.quote(str(folder))}"
        )
    if not (folder / RUN_MANIFEST).is_file():
        reason = f"it has no {RUN_MANIFEST}" if folder.exists() else "it does not exist"
        raise InputError(f"{folder} is not a run folder: {reason}")
    return _whole(read_manifest(folder / RUN_MANIFEST), folder / RUN_MANIFEST)


def sweep_manifest(folder: Path) -> Manifest:
    manifest = _whole(read_manifest(folder / SWEEP_MANIFEST), folder / SWEEP_MANIFEST)
    if manifest["status"] == "starting" or not (folder / CELLS).exists():
        raise InputError(f"{folder} was stopped before its sweep began; start it again")
    return manifest


def status_of(folder: Path) -> str | None:
    """Of the run there, if any. One that was stopped while `starting` left nothing of use."""
    with suppress(InputError):
        return run_manifest(folder)["status"]
    return None


def read_manifest(path: Path) -> Manifest:
    """Checked only so far as to prove that dolmpi wrote it, and the `files` that it lists."""
    manifest = read_json(path)
    version = manifest.get("format_version")
    if version == 1:
        return _from_format_1(manifest, path)
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"{path.parent} has format version {version}, from a newer dolmpi; upgrade to read it"
        )
    if (version, manifest.get("writer")) != (FORMAT_VERSION, WRITER):
        raise InputError(f"{path} is damaged, or was not written by dolmpi")
    return checked(manifest, {"first_format": int, "files": [_is_name]}, path)


def _whole(manifest: Manifest, path: Path) -> Manifest:
    status = checked(manifest, {"status": str}, path)["status"]
    if status == "starting":
        form = {f"{key}?": own for key, own in _RUNNING.items()}
    elif path.name == SWEEP_MANIFEST:
        form = _SWEEP
    else:
        form = _RUNNING | ({} if status == "running" else {"steps": int})
    times = _TIMES if manifest.keys() & _TIMES else {}
    return checked(manifest, form | times | _ENDING, path)


def _from_format_1(manifest: Manifest, path: Path) -> Manifest:
    """It names no writer and no files, so all of it must be as dolmpi wrote it."""
    folder, files = path.parent, list(names.RUN_FILES)
    is_bare = len(manifest) == 2 and path.name == RUN_MANIFEST and (folder / names.LOCK).exists()
    if _whole(manifest, path)["status"] == "starting" and not is_bare:
        raise InputError(f"{path} is damaged, or was not written by dolmpi")
    if path.name == SWEEP_MANIFEST:
        files = [*names.SWEEP_FILES, *manifest["networks"]]
    else:
        with suppress(InputError):
            read_json(folder / MODEL, {"encoding": str, "output": str, "positive_share": object})
            files.append(MODEL)
        with suppress(OSError):
            spec = (folder / names.SPEC).read_text(errors="replace")
            files += re.findall(r'"((?:problem|algorithm)\.[\w.]+\.npy)"', spec)
    return manifest | {"first_format": 1, "files": files}
