"""Collecting a run's result from its parts, on every rank."""

from typing import Any

import numpy as np

from dolmpi.problems.base import Block
from dolmpi.runtime.monitor import Monitor
from dolmpi.runtime.result import Ending, Result, Status
from dolmpi.spec.spec import Spec


def collect_result(
    spec: Spec,
    block: Block,
    monitor: Monitor,
    iterates: np.ndarray,
    ending: Ending,
    steps: int,
    seconds: float,
) -> Result:
    """Collective, once the monitor has evaluated the present step. It keeps the `iterates`."""
    world, (status, reason) = block.site.world, ending
    shared: Any = None
    if world.rank == 0:
        points = [monitor.centroid, monitor.average][: 1 + block.averaged]
        shared = seconds, dict(monitor.history.latest), monitor.history.columns(), points
    seconds, metrics, history, points = world.broadcast(shared)
    centroid = points[0].astype(block.start.dtype)
    if status is Status.DIVERGED:
        iterates[:] = np.nan  # ranks have stepped past the record at which it was found
    else:
        block.finish(centroid)
        metrics |= block.final_metrics(centroid)
    x, y = block.split(centroid)
    found = {} if status is Status.DIVERGED else _findings(spec, block, centroid, x, steps)
    x_average, y_average = block.split(points[1].copy()) if block.averaged else (None, None)
    return Result(
        status=status,
        reason=reason,
        steps=int(history["step"][-1]),
        metrics=metrics,
        seconds_per_step=seconds / max(steps, 1),
        x=x,
        y=y,
        variables=block.variables(centroid),
        x_average=x_average,
        y_average=y_average,
        history=history,
        algorithm=spec.algorithm,
        hosted=block.site.hosted,
        stragglers=block.stragglers(),
        iterates=iterates,
        missing=spec.settings.without or (),
        wire_bytes=world.sent_by_all(),
        tol=spec.settings.tol,
        most_steps=spec.settings.most_steps,
        notes=tuple(block.notes),
        **found,
    )


def _findings(
    spec: Spec, block: Block, centroid: np.ndarray, x: np.ndarray, steps: int
) -> dict[str, Any]:
    """The fields of the result that a diverged run lacks."""
    found = block.breakdown(centroid)._asdict()
    if "encoding" in (description := block.model()):
        from dolmpi.runtime.model import Model

        found["model"] = Model.of(description, x)
        names = np.array(spec.network.names, str)[spec.present]
        found["sites"] = {"site": names} | found["sites"]
    return found | {"best_step": block.best_step(steps)}
