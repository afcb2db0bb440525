"""The bytes of a user's file, on disk or in memory."""

import io
import re
import zipfile
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import IO

from dolmpi.memory import require_memory

SAMPLE_BYTES = 1 << 16
_BYTES_A_CELL = 16  # a double as it is read, and one as it is used


@dataclass
class Source:
    path: Path
    content: bytes | None = None  # unless the file can be read in place
    notes: list[str] = field(default_factory=list)  # choices made on the way, for the user

    def __str__(self) -> str:
        return str(self.path)

    @property
    def size(self) -> int:
        return self.path.stat().st_size if self.content is None else len(self.content)

    @cached_property
    def start(self) -> bytes:
        """The first bytes, without UTF-8's byte-order mark."""
        with self.open() as file:
            return file.read(SAMPLE_BYTES).removeprefix(b"\xef\xbb\xbf")

    def open(self) -> IO[bytes]:
        return self.path.open("rb") if self.content is None else io.BytesIO(self.content)

    def open_text(self) -> IO[str]:
        return io.TextIOWrapper(self.open(), "utf-8-sig")

    def text(self) -> str:
        require_memory(2 * self.size, f"the text of {self}")
        with self.open_text() as file:
            return file.read()

    def require_room_for_cells(self) -> None:
        require_memory(parsed_bytes(self.start, self.size), f"the cells of {self}")

    def unzipped_size(self) -> int:
        with self.open() as file, zipfile.ZipFile(file) as archive:
            return sum(member.file_size for member in archive.infolist())


def parsed_bytes(sample: bytes, size: int) -> int:
    """What the cells of a text of this size take up, if it goes on as the sample does."""
    cells = len(re.findall(rb"[^\s,;|]+(?: [^\W\d]+)*", sample))
    return max(size, _BYTES_A_CELL * cells * size // max(len(sample), 1))
