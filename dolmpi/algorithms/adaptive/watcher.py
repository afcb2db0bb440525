"""The default test, for algorithms that keep their own dynamics at a constant step."""

from dataclasses import dataclass

import numpy as np

from dolmpi.algorithms.adaptive import saving
from dolmpi.algorithms.adaptive.saving import ByAgent
from dolmpi.algorithms.adaptive.space import Space
from dolmpi.algorithms.adaptive.stopping import Sizes, Stopping, norm
from dolmpi.algorithms.controller import Common, Controller, Controls, Rows, Verdict

_SHORTEST_WINDOW = 25  # steps
_PATIENCE = 50_000  # steps: without acceleration, a slow start is no sign of a stall
_DIVERGED_GROWTH = 1e8

_ADVICE = "the default algorithm, dol with no step size, adapts and accelerates"


@dataclass
class _Window:
    points: ByAgent  # at its beginning
    velocity: ByAgent  # in the window before
    first: int = 0
    stop: int = _SHORTEST_WINDOW
    first_size: float = 0.0


class Watcher:
    """See `Controller`. It measures how far the agents move in windows of an eighth of the run."""

    def __init__(self, schedule: Controller, controls: Controls) -> None:
        self.step_sizes, self._controls = schedule.step_sizes, controls
        self._space, start = Space(controls), controls.block.start
        self._window = _Window(start.astype(float), np.zeros(start.shape))
        self._stopping = Stopping.of(self._space, _PATIENCE)

    def next_pause(self, step: int) -> float:
        return self._window.stop

    @np.errstate(all="ignore")
    def pause(self, step: int) -> Verdict | None:
        controls, window, stopping = self._controls, self._window, self._stopping
        z, length = controls.program.points().astype(float), step - window.first
        velocity = (z - window.points) / length
        measured = velocity, velocity - window.velocity, z, z - controls.block.start
        squares = np.array(self._space.means(*map(self._space.squares, measured)))
        mu = self.step_sizes(0, 1)[0]
        speed, change, size, travelled = np.sqrt(squares / mu)
        window.points, window.velocity, window.first = z, velocity, step
        window.stop = step + max(_SHORTEST_WINDOW, step // 8)
        window.first_size = window.first_size or norm(size + travelled)
        if not norm(size) <= _DIVERGED_GROWTH * window.first_size:
            return Verdict("diverged", f"the iterates grow without bound; {_ADVICE}")
        rounding = 4 * self._space.epsilon * size / length
        sizes = Sizes(speed, rounding, size, travelled, 0 * size, np.sqrt(mu))
        stopping.observe(step, sizes, length * norm(speed), min(norm(change), norm(speed)))
        if controls.is_fixed:
            return None
        is_solved = stopping.is_solved or (stopping.is_close and sizes.is_exhausted)
        if (
            is_solved
            and controls.tol is None
            and self._agree(z / self._space.spread(np.sqrt(mu)), stopping.size)
        ):
            return stopping.solved()
        return stopping.stalled(step, _ADVICE) if controls.may_give_up else None

    def state(self) -> tuple[Rows, Common]:
        return saving.saved({"window": self._window, "stopping": self._stopping})

    def restore(self, rows: Rows, common: Common) -> None:
        saving.load({"window": self._window, "stopping": self._stopping}, rows, common)

    def _agree(self, rows: np.ndarray, size: float) -> bool:
        """Collective: by the range of the agents' shared variables along random directions."""
        space = self._space
        sketches = space.sketches(rows * space.spread(~space.is_private))
        highest, lowest = space.largest(np.stack([sketches, -sketches], axis=1))
        return bool((highest + lowest).max() <= self._stopping.accuracy * size)
