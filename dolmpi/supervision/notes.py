"""What ranks tell the process that started them with `-n`.

Notes are marked lines on standard error, which every launcher carries home from any host.
"""

import json
import math
import os
import sys

from dolmpi.errors import InputError

SUPERVISED = "DOLMPI_SUPERVISED"
STUCK_SECONDS = "DOLMPI_STUCK_SECONDS"
MARK = "\x1edolmpi "
PATIENCE = 10  # times the stuck time, for what is slow by nature


def is_supervised() -> bool:
    return SUPERVISED in os.environ


def tell(subject: str, value: object = None) -> None:
    """The subjects: `joined`, `listening` (for signals), `folder`, `bar` and `exit`."""
    if is_supervised():
        print(f"{MARK}{json.dumps([subject, value])}\n", end="", file=sys.stderr, flush=True)


def stuck_seconds() -> float:
    """How long a rank may be stopped or blocked before the job ends."""
    text = os.environ.get(STUCK_SECONDS) or "300"
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not (seconds >= 1 or seconds == 0):
        raise InputError(f"{STUCK_SECONDS} must be at least 1, or 0 for no limit, not {text!r}")
    return seconds or math.inf
