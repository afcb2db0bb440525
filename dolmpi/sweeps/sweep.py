"""`dolmpi.sweep`: a spec over a grid of values, with several trials of each."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from dolmpi.comm.world import World
from dolmpi.errors import InputError
from dolmpi.options import Options, option
from dolmpi.runtime.loop import Outputs
from dolmpi.spec.file import read_spec
from dolmpi.store.descriptions import read_cells
from dolmpi.store.manifest import sweep_manifest
from dolmpi.supervision.joining import join
from dolmpi.supervision.signals import pass_on
from dolmpi.sweeps.cells import CellSpec, build_cells
from dolmpi.sweeps.grid import Point, dotted_axes, points
from dolmpi.sweeps.result import SweepResult
from dolmpi.sweeps.scheduler import run_sweep

Source = str | os.PathLike[str] | Mapping[str, Any]


@dataclasses.dataclass(frozen=True)
class _SweepOptions(Options):
    trials: int = option(1, "runs of each cell, with consecutive seeds", at_least=1)


def sweep(
    spec: Source,
    grid: Mapping[str, Any] | None = None,
    *,
    trials: int | None = None,
    changes: Mapping[str, Any] | None = None,
    out: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    verbose: bool = True,
    comm: Any = None,
) -> SweepResult:
    """Run every combination of the grid's values several times. Ranks share out the trials.

    Args:
        spec: a file, or a dict like one in which "problem", "algorithm" and "network" may be
            objects.
        grid: for each key, such as "algorithm.mu_x" or "algorithm", a list of values or a dict of
            them by label.
        trials: runs of each cell. Trial t is the single run with the spec's seed plus t.
        changes: values in place of the spec's, for every cell.
        out: the sweep's folder. Calling again runs only what is missing there.
        overwrite, verbose, comm: as for `solve`.

    Examples:
        >>> spec = {"problem": dm.Bilinear(), "steps": 200}
        >>> result = dm.sweep(spec, {"algorithm.mu_x": [0.05, 0.2]}, trials=3)
        >>> result.ranking()[0]["algorithm.mu_x"]
        0.2
    """
    with join(comm) as world:
        cells, trials = plan(spec, grid or {}, trials, changes or {}, world.size)
        outputs = Outputs.given(out, overwrite, verbose)
        result = run_sweep(cells, trials, world, outputs)
        result = dataclasses.replace(result, cells=world.broadcast(result.cells))
    return pass_on(result)  # type: ignore[arg-type,return-value]


def plan(
    spec: Source,
    grid: Mapping[str, Any],
    trials: int | None,
    changes: Mapping[str, Any],
    ranks: int,
) -> tuple[list[CellSpec], int]:
    """The cells, and how many trials of each. Arguments override the spec's [sweep] section."""
    if not isinstance(spec, str | os.PathLike | Mapping) or not isinstance(grid, Mapping):
        raise InputError(
            "sweep(spec, grid) needs a spec file or a dict such as {'problem': problem}, "
            "and then a dict such as {'algorithm.mu_x': [0.05, 0.1]}"
        )
    if isinstance(spec, Mapping):
        table, folder = dict(spec), Path()
    else:
        table, folder = read_spec(Path(spec)), Path(spec).parent
    if not isinstance(section := table.pop("sweep", {}), dict):
        raise InputError("sweep must be a section, [sweep], with its keys on the lines below")
    changes, own, grid = dict(changes), dotted_axes(section), dotted_axes(grid)
    asked = changes.pop("sweep.trials", own.pop("trials", 1))
    trials = _SweepOptions(asked if trials is None else trials).trials
    for key in grid.keys() & changes.keys():
        raise InputError(f"{key} is both set and in the grid")
    grid = {key: values for key, values in own.items() if key not in changes} | grid
    if "seed" in grid and trials > 1:
        raise InputError(
            "trials take consecutive seeds, so give seed in the grid or trials, not both"
        )
    return build_cells(points(table, grid, changes), folder, ranks), trials


def saved_plan(folder: Path, trials: int | None, world: World) -> tuple[list[CellSpec], int]:
    """Collective: the plan of the sweep in `folder`, which only rank 0 need see."""
    saved = None
    if world.rank == 0:
        manifest = sweep_manifest(folder)
        if manifest["needs_python"]:
            raise InputError(f"{folder} has objects from Python; run its script again to go on")
        listing = read_cells(folder).values()
        saved = [Point(cell["labels"], cell["spec"]) for cell in listing], manifest["trials"]
    found, before = world.broadcast(saved)
    trials = _SweepOptions(before if trials is None else trials).trials
    cells = build_cells(found, folder, world.size)
    problems = {id(cell.spec.problem): cell.spec.problem.as_resumed() for cell in cells}
    specs = (dataclasses.replace(c.spec, problem=problems[id(c.spec.problem)]) for c in cells)
    return [cell._replace(spec=spec) for cell, spec in zip(cells, specs, strict=True)], trials
