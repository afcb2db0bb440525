"""The logger `dolmpi`: progress at INFO, and trouble that a run survives at WARNING."""

import logging
import sys
from contextlib import suppress


class _StandardError(logging.Handler):
    """Follows `sys.stderr`, which notebooks and tests replace."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "dolmpi: " if record.levelno > logging.INFO else ""
        with suppress(OSError):  # the log may be on the disk that is full
            print(prefix + self.format(record), file=sys.stderr, flush=True)


log = logging.getLogger("dolmpi")
if not log.handlers:  # else the application has set it up
    log.addHandler(_StandardError())
    log.setLevel(log.level or logging.INFO)
    log.propagate = False
