"""`dolmpi init`: write a commented spec, having made sure that it loads."""

import argparse
import dataclasses
import os
import shlex
import typing
from pathlib import Path
from typing import Any

from dolmpi.cli.arguments import add_set
from dolmpi.comm.world import World
from dolmpi.errors import InputError
from dolmpi.problems import PROBLEMS

AGENTS = 4  # where neither the problem nor a graph's file says
EXAMPLES = {"game": {"payoffs": [[0, -1, 2], [1, 0, -1], [-2, 1, 0]]}}  # for want of --data


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("path", nargs="?", type=Path, default=Path("spec.toml"), help="default: spec.toml")
    add("--kind", help=f"{', '.join(PROBLEMS)} (default: auc with --data, else bilinear)")
    add("--data", type=Path, metavar="FILE", help="the problem's table, payoffs or matrices")
    add("--label", metavar="COLUMN", help="the column to predict")
    add_set(parser, "set any other key")
    add("--overwrite", action="store_true", help="replace a file that is there")


def run(args: argparse.Namespace) -> int:
    from dolmpi.cli.template import commented
    from dolmpi.data.agent_files import count_files
    from dolmpi.runtime.assembly import prepare
    from dolmpi.spec.file import changed, parse_assignments
    from dolmpi.spec.spec import Spec

    path = _spec_path(args.path, args.overwrite)
    table: dict[str, Any] = {
        "problem": _problem(args, path.parent),
        "network": {"graph": "ring"},
        "algorithm": {"kind": "dol"},
    }
    table = changed(table, parse_assignments(args.set))
    folder = path.parent.resolve()
    spec = Spec.from_table(table, folder, World())
    if spec.network.agents == 1 and "agents" not in table["network"]:
        files = count_files(args.data) if args.data else 0
        table["network"]["agents"] = files or AGENTS
        spec = Spec.from_table(table, folder, World())
    prepare(spec, World())
    _write(path, commented(table, spec), args.overwrite)
    name = shlex.quote(str(path))
    print(f"wrote {path}; next: dolmpi check {name}, then dolmpi run {name}")
    return 0


def _spec_path(path: Path, overwrite: bool) -> Path:
    path = path / "spec.toml" if path.is_dir() else path
    if path.suffix.lower() != ".toml":
        raise InputError(f"the spec's name must end in .toml, unlike {path}; data goes in --data")
    if os.path.lexists(path) and not overwrite:
        raise InputError(f"{path} exists; choose another name, or pass --overwrite")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"cannot make the folder {path.parent}: {error.strerror}") from None
    return path


def _problem(args: argparse.Namespace, folder: Path) -> dict[str, Any]:
    from dolmpi.spec.kinds import built_in

    kind, cls = built_in("problem", args.kind or ("auc" if args.data else "bilinear"))
    fields = {field.name: field for field in dataclasses.fields(cls)}
    hints = typing.get_type_hints(cls)
    file_key = next(
        (key for key in fields if Path in (hints[key], *typing.get_args(hints[key]))), None
    )
    problem: dict[str, Any] = {"kind": kind, **EXAMPLES.get(kind, {})}
    if args.data:
        if not file_key:
            raise InputError(f"{kind} reads no file, so --data does not apply")
        problem[file_key] = _relative(args.data, folder)
    elif file_key and file_key not in problem and fields[file_key].default is dataclasses.MISSING:
        raise InputError(f"{kind} needs --data FILE: {fields[file_key].metadata['help']}")
    if args.label is not None:
        if "label" not in fields:
            raise InputError(f"{kind} has no label, so --label does not apply")
        problem["label"] = args.label
    return problem


def _relative(file: Path, folder: Path) -> str:
    """As a spec in `folder` names it: in full if it was given so."""
    file = file.expanduser()
    whole = file.parent.resolve() / file.name
    relative = os.path.relpath(whole, folder.resolve())
    return str(whole) if file.is_absolute() or relative.startswith("~") else relative


def _write(path: Path, text: str, overwrite: bool) -> None:
    try:
        content = text.encode()
        with path.open("wb" if overwrite else "xb") as file:
            file.write(content)
    except UnicodeEncodeError:
        raise InputError("a spec can hold only names that are UTF-8 text") from None
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
