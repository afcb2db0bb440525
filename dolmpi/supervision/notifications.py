"""What ranks tell the process that started them with `-n`.

Notifications are marked lines on standard error, which every launcher carries home from any host.
"""

import json
import os
import sys

SUPERVISED = "DOLMPI_SUPERVISED"
MARK = "\x1edolmpi "


def is_supervised() -> bool:
    return SUPERVISED in os.environ


def notify(subject: str, value: object = None) -> None:
    """The subjects: `joined`, `listening` (for signals), `folder`, `bar` and `exit`."""
    if is_supervised():
        print(f"{MARK}{json.dumps([subject, value])}\n", end="", file=sys.stderr, flush=True)
