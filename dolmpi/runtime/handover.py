"""Going on with other agents than before. That is a new run, from where the old one had got to."""

import dataclasses
import shutil
from collections.abc import Mapping
from itertools import count
from typing import NamedTuple

import numpy as np

from dolmpi.runtime.run import Run
from dolmpi.spec.spec import Spec
from dolmpi.store.names import RUN_MANIFEST, checkpoints
from dolmpi.store.run_folder import RunFolder

ITERATES, BUFFERS = KEPT_ROWS = "algorithm/z", "problem/buffers"


class Handover(NamedTuple):
    """What is carried over. Trackers and optimizers start afresh, as they belong to the old set."""

    step: int
    present: list[int]
    rows: Mapping[str, np.ndarray]  # those of KEPT_ROWS that there are, of all agents; on rank 0

    def shortened(self, spec: Spec) -> Spec:
        """To the steps that are left."""
        if not _keeps_its_variables(spec):
            return spec
        steps, horizon = spec.settings.steps, spec.algorithm.horizon
        settings = dataclasses.replace(spec.settings, steps=steps and max(steps - self.step, 0))
        algorithm = dataclasses.replace(
            spec.algorithm, horizon=horizon and max(horizon - self.step, 1)
        )
        return dataclasses.replace(spec, settings=settings, algorithm=algorithm)

    def start(self, run: Run) -> None:
        """Collective, before the run begins: shared variables start at the old agents' mean."""
        block, carried = run.block, None
        if not _keeps_its_variables(run.spec):
            return
        if run.world.rank == 0 and ITERATES in self.rows:
            shared, private = np.hsplit(self.rows[ITERATES], [block.shared])
            buffers = self.rows[BUFFERS][0] if BUFFERS in self.rows else None
            carried = shared.mean(axis=0), dict(zip(self.present, private, strict=True)), buffers
        if not (carried := run.world.broadcast(carried)):
            return
        mean, by_agent, buffers = carried
        iterates = run.program.state()["z"]
        iterates[:, : block.shared] = mean
        for row, agent in zip(iterates, run.spec.present[block.site.hosted.start :], strict=False):
            row[block.shared :] = by_agent.get(agent, row[block.shared :])
        if buffers is not None:
            block.restore(block.state() | {"buffers": np.tile(buffers, (len(iterates), 1))})


def _keeps_its_variables(spec: Spec) -> bool:
    """A table's are scaled and encoded by the pooled rows, so its run starts over."""
    return bool(spec.problem.by_agent) and callable(getattr(spec.problem, spec.problem.by_agent[0]))


def read_handover(folder: RunFolder, checksum: int, present: list[int]) -> Handover:
    path, header = folder.last_checkpoint(checksum)
    if not (path and header):
        return Handover(0, present, {})
    with np.load(path) as saved:
        rows = {name: saved[name] for name in KEPT_ROWS if name in header["arrays"]}
    return Handover(header["step"], present, rows)


def set_aside(folder: RunFolder) -> None:
    """Copy the old run into a subfolder, from which it can be resumed."""
    places = (folder.path / f"part-{number}" for number in count(1))
    place = next(place for place in places if not place.exists())
    files = [folder.path / name for name in folder.manifest["files"]]
    with folder.refusing():
        for path in [*files, *checkpoints(folder.path), folder.path / RUN_MANIFEST]:
            if path.exists():
                target = place / path.relative_to(folder.path)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(path, target)
