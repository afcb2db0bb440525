"""A command's standard streams. Their failure, as of a closed pipe, does not end its work."""

import io
import os
import sys
from typing import Any


class _Stream(io.FileIO):
    """Drops what it is given after its first error."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        if not self.error:
            try:
                return super().write(data)
            except OSError as error:
                self.error = error
        return len(data)


def guard() -> None:
    for name in ("stdout", "stderr"):
        text = getattr(sys, name)
        if text is None:  # it was closed
            setattr(sys, name, open(os.devnull, "w"))  # noqa: PTH123, SIM115
        elif text is getattr(sys, f"__{name}__"):
            text.flush()
            raw = _Stream(text.fileno(), "w", closefd=False)
            binary: Any = raw if text.write_through else io.BufferedWriter(raw)
            settings = text.encoding, text.errors, None, text.line_buffering, text.write_through
            setattr(sys, name, io.TextIOWrapper(binary, *settings))


def output_error() -> OSError | None:
    """Why some of standard output was lost."""
    sys.stdout.flush()
    binary = getattr(sys.stdout, "buffer", None)
    return getattr(getattr(binary, "raw", binary), "error", None)
