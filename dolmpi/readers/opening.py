"""Opening a user's file, whatever its compression and its text encoding."""

import bz2
import csv
import gzip
import io
import lzma
import re
import warnings
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, TypeVar

from dolmpi.errors import InputError, InputWarning
from dolmpi.memory import memory_limit, require_memory
from dolmpi.readers.source import SAMPLE_BYTES, Source, parsed_bytes
from dolmpi.readers.workbook import is_workbook, sheet_as_csv

T = TypeVar("T")

_OPENERS: dict[bytes, Any] = {
    b"\x1f\x8b": gzip.open,
    b"BZh[1-9]1A": bz2.open,
    b"\xfd7zXZ": lzma.open,
}
_ENCODINGS = ["cp1252", "utf_16", "utf_32"]  # among more, short files are often mistaken
_CHUNK_BYTES, _TYPICAL_BYTES = 1 << 24, 1 << 26
_DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, csv.Error)


def read(path: Path, parse: Callable[[Source], T], notes: list[str] | None = None) -> T:
    """What `parse` makes of a file. Faults in reading it become InputErrors.

    `parse` sees the file decompressed, a workbook as CSV, and all text as UTF-8: it must let a
    UnicodeError pass. Choices made on the way are added to `notes`, or else given as warnings.
    """
    try:
        source = _decompressed(Source(path, None if path.is_file() else _drained(path)))
        source = sheet_as_csv(source) if is_workbook(source) else source
        try:
            result = parse(source)  # UTF-8 is read in place, in one pass
        except UnicodeError:
            result = parse(_as_utf8(source))
    except (*_DAMAGE, NotImplementedError) as error:  # zipfile lacks some compressions
        reason = getattr(error, "strerror", None) or error
        raise InputError(f"cannot read {path}: {reason}") from None
    except MemoryError as error:
        detail = f" ({error})" if str(error) else ""
        raise InputError(f"{path} does not fit in memory{detail}: {memory_limit()}") from None
    for note in source.notes:
        if notes is None:
            warnings.warn(note, InputWarning, stacklevel=2)
        else:
            notes.append(note)
    return result


def read_text(path: Path) -> str:
    """The text of a file in UTF-8, UTF-16 or Windows-1252."""
    return read(path, Source.text)


def _as_utf8(source: Source) -> Source:
    from charset_normalizer import from_bytes

    require_memory(4 * source.size, f"decoding {source}")
    with source.open() as file:
        match = from_bytes(file.read(), cp_isolation=_ENCODINGS, threshold=float("inf")).best()
    if match is None:
        raise InputError(
            f"{source} is not UTF-8, UTF-16 or Windows-1252 text, nor in a binary format that "
            "is read here; save it as UTF-8 text"
        )
    return replace(source, content=str(match).encode())


def _drained(path: Path) -> bytes:
    """All that a pipe gives, since it can be read only once."""
    if path.is_char_device():
        raise InputError(f"{path} is a device, not a file")
    with path.open("rb") as file:
        return _read_within_memory(file, path, lambda: 1.0)


class _ShortReads(io.RawIOBase):
    """Keeps a decompressor from reading ahead, so that the file's position shows its progress."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def read(self, size: int = -1) -> bytes:
        return self._file.read(min(size, 16 + self._file.tell() // 256))


def _decompressed(source: Source) -> Source:
    opener = next((how for magic, how in _OPENERS.items() if re.match(magic, source.start)), None)
    if opener is None:
        return source
    size = source.size
    with source.open() as file, opener(_ShortReads(file)) as stream:
        content = _read_within_memory(stream, source.path, lambda: file.tell() / size)
    return replace(source, content=content)


def _read_within_memory(stream: IO[bytes], path: Path, progress: Callable[[], float]) -> bytes:
    """The stream's bytes. Once enough have come to be typical, they foretell the rest."""
    content, sample = io.BytesIO(), b""
    while chunk := stream.read(_CHUNK_BYTES):
        content.write(chunk)
        sample, held = sample or chunk[:SAMPLE_BYTES], content.tell()
        if held >= _TYPICAL_BYTES:
            size = round(held / progress())
            what = f"{path} expands to about {size / 1e9:,.1f} GB, and"
            require_memory(size - held + parsed_bytes(sample, size), what)
    return content.getvalue()
