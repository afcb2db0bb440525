"""A sweep that began in format 1 goes on with that version's defaults.

Its cells leave the step sizes open, as each trial chooses its own.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from dolmpi.algorithms.step_sizes import fixed_steps
from dolmpi.comm.world import World
from dolmpi.problems.site import Site
from dolmpi.runtime.assembly import Loader
from dolmpi.spec.spec import Spec
from dolmpi.sweeps.cells import CellSpec

_STEPS, _BATCH = 3000, 32


def with_first_defaults(cells: Sequence[CellSpec]) -> list[CellSpec]:
    problems = {id(cell.spec.problem): cell.spec.problem for cell in cells}

    @cache  # cells that share a problem go on sharing it, and so its loaded table
    def sampled(key: int) -> Any:
        problem: Any = problems[key]
        is_open = getattr(problem, "batch", None) == "auto"
        return replace(problem, batch=_BATCH) if is_open else problem

    migrated = []
    for cell in cells:
        settings = cell.spec.settings
        if settings.steps is settings.budget is None:
            settings = replace(settings, steps=_STEPS)
        spec = replace(cell.spec, problem=sampled(id(cell.spec.problem)), settings=settings)
        migrated.append(cell._replace(spec=spec, first_format=1))
    return migrated


def with_fixed_steps(spec: Spec, load: Loader) -> tuple[Spec, Loader]:
    """One trial's spec, and what gives the block that was loaded to choose its steps."""
    algorithm, settings = spec.algorithm, spec.settings
    if not (algorithm.mu_x is algorithm.mu_y is None):
        return spec, load
    site = Site(World(), spec.network.perron, settings.objective, settings.seed)
    block = load(spec.problem, site)
    network = algorithm.runs_on(spec.network, block.sets)
    limits = settings.most_steps, settings.tol
    algorithm = fixed_steps(algorithm, block, network, *limits, as_in_format_1=True)
    return replace(spec, algorithm=algorithm), lambda *_: block
