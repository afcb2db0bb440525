"""Under --json, standard output holds one JSON object, and all else goes to standard error."""

import json
import sys
from contextlib import AbstractContextManager, redirect_stdout
from typing import Any


def diverting_prints(as_json: bool) -> AbstractContextManager[Any]:
    """Around the user's code, which may print."""
    return redirect_stdout(sys.stderr if as_json else sys.stdout)


def print_outcome(text: str, facts: dict[str, Any], as_json: bool) -> None:
    with diverting_prints(as_json):
        print(text, flush=True)
    if as_json:
        print(json.dumps(facts), flush=True)
