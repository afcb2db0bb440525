"""The `dolmpi` command. Each subcommand is a module with `configure(parser)` and `run(args)`."""

import argparse
import importlib
import sys
from typing import NoReturn

from dolmpi.errors import InputError

COMMANDS = {
    "game": "solve a zero-sum game, with the duality gap that certifies the answer",
}


def main() -> NoReturn:
    parser = argparse.ArgumentParser(prog="dolmpi")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        subparser = commands.add_parser(name, help=summary, description=summary)
        if sys.argv[1:2] == [name]:
            command = importlib.import_module(f"dolmpi.cli.{name}")
            command.configure(subparser)
    args = parser.parse_args()
    try:
        sys.exit(command.run(args))
    except InputError as error:
        print(f"dolmpi: {error}", file=sys.stderr)
        sys.exit(2)
