"""Finding before a job is queued what it would otherwise find after the wait."""

import os
from pathlib import Path

from dolmpi.comm.world import World
from dolmpi.data.agent_files import is_per_agent
from dolmpi.errors import InputError
from dolmpi.spec.file import parse_assignments, read_spec
from dolmpi.store.manifest import run_manifest
from dolmpi.store.names import SPEC
from dolmpi.store.schema import checked

MOST_BYTES_READ = 100_000_000  # larger data is not for a login node to read


def check_run(folder: Path, assignments: list[str], tasks: int) -> None:
    run_manifest(folder)
    parse_assignments(assignments)
    table = checked(read_spec(folder / SPEC), {"network": {"agents?": int}}, folder / SPEC)
    _check_ranks(tasks, table["network"].get("agents", tasks))


def check_folder(out: Path) -> None:
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out} is in use; choose another --out, or submit a run to continue it")
    nearest = next(folder for folder in (out, *out.parents) if folder.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"cannot write the run folder in {nearest}")


def check_spec(path: Path, assignments: list[str], tasks: int) -> None:
    from dolmpi.problems.site import Site
    from dolmpi.spec.stored import load_spec

    spec = load_spec(path, parse_assignments(assignments), ranks=tasks)
    _check_ranks(tasks, spec.network.agents)
    files = [value for value in vars(spec.problem).values() if isinstance(value, Path)]
    common = [file for file in files if not is_per_agent(file)]  # others may be on the nodes
    for file in common:
        if not file.exists():
            raise InputError(f"the spec names {file}, which does not exist")
    parts = [part for file in common for part in (file, *file.rglob("*"))]  # of Parquet folders
    if files and files == common and sum(part.stat().st_size for part in parts) <= MOST_BYTES_READ:
        settings = spec.settings
        spec.problem.build(Site(World(), spec.network.perron, settings.objective, settings.seed))


def _check_ranks(tasks: int, agents: int) -> None:
    if tasks > agents:
        raise InputError(f"there are more ranks ({tasks}) than agents ({agents}); lower -n")
