"""One job's hold on a folder, in which it replaces and removes only what dolmpi wrote."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, ClassVar

from dolmpi.errors import InputError
from dolmpi.store.files import locked, replacing
from dolmpi.store.manifest import FORMAT_VERSION, WRITER, Manifest, read_manifest
from dolmpi.store.names import LOCK, PARTIAL, Series

Contents = Mapping[str, str | bytes | Callable[[BinaryIO], object]]  # by name, or what writes it


class Folder:
    """Used on rank 0. Its manifest lists each file before that is first written."""

    KIND: ClassVar[str]
    MANIFEST: ClassVar[str]
    SERIES: ClassVar[tuple[Series, ...]]

    def __init__(self, path: Path, overwrite: bool, cleanup: ExitStack) -> None:
        """Writes nothing but the lock, which `cleanup` releases."""
        self.path, self.overwrite, self._cleanup = path, overwrite, cleanup
        self.manifest: Manifest = {}
        self._is_locked = False
        self.claim(create=False)

    def claim(self, create: bool) -> None:
        """Lock the folder, if it has files or is to be created. Refuses one in other use."""
        path = self.path
        with self.refusing():
            if path.exists() and not path.is_dir():
                raise InputError(f"{path} is a file, so it cannot be the {self.KIND} folder")
            if create:
                path.mkdir(parents=True, exist_ok=True)
            if (self._read_manifest() or create) and not self._is_locked:
                self._cleanup.enter_context(locked(path))
                self._is_locked = True
            self.manifest = self._read_manifest()  # as the lock's last holder left it

    def clear(self, names: Iterable[str]) -> None:
        """Remove what an earlier run or sweep wrote, to make way for these files."""
        old, names = self.manifest.get("files", []), list(names)
        self._refuse_others(names)
        self.manifest = {"first_format": FORMAT_VERSION, "files": sorted({*old, *names})}
        self.write_manifest(status="starting")
        self.discard(old)
        for series in self.SERIES:
            self.remove(series)
        self.manifest["files"] = names

    def discard(self, names: Iterable[str]) -> None:
        """Those of these files that are dolmpi's."""
        for name in set(names) & set(self.manifest["files"]):
            for path in (self.path / name, self.path / f"{name}{PARTIAL}"):
                path.unlink(missing_ok=True)

    def remove(self, series: Series) -> None:
        for path in series.files(self.path, leftovers=True):
            path.unlink()
        with suppress(OSError):  # the user's own files may be in it
            (self.path / series.folder).rmdir()

    def write(self, contents: Contents) -> None:
        if new := [name for name in contents if name not in self.manifest["files"]]:
            self._refuse_others(new)
            self.write_manifest(files=self.manifest["files"] + new)
        for name, content in contents.items():
            with replacing(self.path / name) as file:
                if callable(content):
                    content(file)
                else:
                    file.write(content.encode() if isinstance(content, str) else content)

    def write_manifest(self, **changes: Any) -> None:
        self.manifest |= {"writer": WRITER, "format_version": FORMAT_VERSION} | changes
        with replacing(self.path / self.MANIFEST) as file:
            file.write(json.dumps(self.manifest).encode())

    @contextmanager
    def refusing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            reason = error.strerror or error
            raise InputError(f"cannot write the {self.KIND} folder {self.path}: {reason}") from None

    def _read_manifest(self) -> Manifest:
        names = {each.name for each in self.path.glob("*")} - {LOCK, self.MANIFEST + PARTIAL}
        try:
            return read_manifest(self.path / self.MANIFEST) if names else {}
        except InputError as error:
            reason = f" ({error})" if self.MANIFEST in names else ""
            raise InputError(
                f"{self.path} holds files that are not a {self.KIND}'s{reason}; "
                "choose another folder"
            ) from None

    def _refuse_others(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.manifest.get("files", ()) and os.path.lexists(self.path / name):
                raise FileExistsError(f"dolmpi did not write its {name}; move that file away")
