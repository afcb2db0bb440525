"""`dolmpi.resume`: continuing a run from its folder."""

import dataclasses
import os
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from dolmpi.algorithms import Algorithm
from dolmpi.comm.world import World
from dolmpi.errors import InputError
from dolmpi.problems.base import Problem
from dolmpi.runtime.loop import Callback, Outputs, Resumption, execute
from dolmpi.runtime.performing import check_kind, perform
from dolmpi.runtime.result import Result
from dolmpi.spec.file import Table, changed, read_spec
from dolmpi.spec.spec import Settings, Spec
from dolmpi.spec.stored import with_arrays
from dolmpi.store.manifest import run_manifest
from dolmpi.store.names import SPEC
from dolmpi.store.run_folder import RunFolder

_CHOSEN = ("mu_x", "mu_y", "schedule", "horizon", "tracking", "exact_diffusion")


def resume(
    folder: str | os.PathLike[str],
    problem: Problem | None = None,
    algorithm: Algorithm | None = None,
    *,
    steps: int | None = None,
    tol: float | None = None,
    checkpoint_seconds: float | None = None,
    changes: Mapping[str, Any] | None = None,
    callback: Callback | None = None,
    verbose: bool = True,
    ranks: int | None = None,
    comm: Any = None,
) -> Result:
    """Continue a run from its last good checkpoint, on any number of ranks.

    A run that has ended is returned as it is, unless more `steps` or a smaller `tol` extend it. An
    extension keeps the schedule's `horizon`, so a cosine stays at its final 1% after that.

    Data behind your own gradients has no checksum. It is known by each agent's gradient at one
    point near the start, which costs two extra calls in a run that has a folder or can outlive a
    rank. For an exact resume, `sample` must take its randomness from the generator that it is
    given, and keep no state of its own.

    Args:
        folder: the run folder.
        problem, algorithm: pass one again if only Python can make it, such as a `Custom`.
        steps: the new total, or the new budget of a run that has no `steps`.
        tol: a new tolerance.
        changes: may say where data has moved, {"problem.data": path}; or which agents to go on
            without, {"without": [2]}, where an empty list takes all back.
        checkpoint_seconds, callback, verbose, ranks, comm: as for `solve`.

    Examples:
        >>> result = dm.solve(dm.Bilinear(), dm.DOL(0.2), steps=100, out="run")
        >>> dm.resume("run", steps=150).steps
        150
    """
    named = {"steps": steps, "tol": tol, "checkpoint.every_seconds": checkpoint_seconds}
    changes = {**(changes or {}), **{key: new for key, new in named.items() if new is not None}}
    work = partial(carry_on, changes=changes, problem=problem, algorithm=algorithm)
    return perform(work, work, (folder or ".", False, verbose, callback), ranks, comm)


def carry_on(
    world: World,
    outputs: Outputs,
    changes: Mapping[str, Any],
    problem: Problem | None = None,
    algorithm: Algorithm | None = None,
) -> Result:
    """Collective, inside `world.together()`: resume the run in `outputs.out`."""
    path = outputs.out
    assert path
    objects = {"problem": problem, "algorithm": algorithm}
    for given, base in ((problem, Problem), (algorithm, Algorithm)):
        if given is not None:
            check_kind(given, base, "resume(folder, problem, algorithm)")
    with ExitStack() as cleanup:
        resumed, table = None, None
        if world.rank == 0:
            run_manifest(path)  # before the lock, which would leave its file in any folder
            folder = RunFolder(path, overwrite=True, cleanup=cleanup)
            _check_resumable(path, [name for name, given in objects.items() if given is None])
            texts = {key: _absolute(value) for key, value in changes.items()}
            table = read_spec(path / SPEC)
            if "steps" in texts and "steps" not in table:  # the run keeps its test
                texts["budget"] = texts.pop("steps")
            before = Settings(without=table.get("without")).without or ()
            table = changed(table, texts)
            resumed = Resumption(folder, table if changes else None, before)
            table = with_arrays(table, path)
        table = world.broadcast(table)
        if algorithm is not None:
            algorithm = _with_chosen_steps(algorithm, table)
        spec = Spec.from_table(table, path, world, problem, algorithm)
        spec = dataclasses.replace(spec, problem=spec.problem.as_resumed())
        return execute(spec, world, outputs, resumed)


def _check_resumable(path: Path, absent: list[str]) -> None:
    manifest = run_manifest(path)
    if manifest["status"] == "starting":
        raise InputError(f"{path} was stopped before its run began; start that run again")
    if manifest["status"] == "diverged":
        raise InputError(
            f"{path} diverged by step {manifest['steps']:,}, and would again; "
            "start a new run with smaller step sizes"
        )
    if missing := [name for name in manifest["python_objects"] if name in absent]:
        raise InputError(
            f"the {' and '.join(missing)} of {path} came from Python, so resume it there: "
            f"dolmpi.resume({str(path)!r}, {', '.join(f'{name}=...' for name in missing)})"
        )


def _absolute(value: Any) -> Any:
    return str(value.absolute()) if isinstance(value, Path) else value


def _with_chosen_steps(algorithm: Algorithm, table: Table) -> Algorithm:
    """What the user left open is as the first job chose it."""
    saved = table.get("algorithm", {})
    chosen = {key: saved.get(key) for key in _CHOSEN if getattr(algorithm, key) is None}
    return dataclasses.replace(algorithm, **chosen)
