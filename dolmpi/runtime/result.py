"""What a run returns."""

import enum
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from dolmpi.algorithms import Algorithm

if TYPE_CHECKING:
    from dolmpi.runtime.model import Model


class Status(enum.StrEnum):
    """How a run ended. Each member equals its name in lower case.

    Attributes:
        CONVERGED: it met `tol` or the default test, and the agents agree.
        FINISHED: it did the work that was fixed, which says nothing of the accuracy.
        UNCONVERGED: it missed the accuracy that was asked for, or that the defaults imply.
        DIVERGED: the iterates are not finite, or 10^8 times as large as at the start and after one
            step. With adaptive steps, they blew up however often they were taken back.
        INTERRUPTED: a signal or the callback stopped it.

    Examples:
        >>> dm.solve(dm.Bilinear(), dm.DOL(2.0), steps=100).status is dm.Status.DIVERGED
        True
    """

    CONVERGED = "converged"
    FINISHED = "finished"
    UNCONVERGED = "unconverged"
    DIVERGED = "diverged"
    INTERRUPTED = "interrupted"

    def __repr__(self) -> str:
        return repr(self.value)


class Ending(NamedTuple):
    status: Status
    reason: str = ""  # what was seen, and what to try


class Progress(NamedTuple):
    """What a callback sees at each record.

    Attributes:
        step: how many steps are finished.
        x, y: the centroid.
        metrics: this record's values, by name.

    Examples:
        >>> def is_close(progress):
        ...     return progress.metrics["mse"] < 1
        >>> dm.solve(dm.Bilinear(), dm.DOL(0.2), steps=10**6, callback=is_close).status
        'interrupted'
    """

    step: int
    x: np.ndarray
    y: np.ndarray
    metrics: dict[str, float]


@dataclass(frozen=True, eq=False)
class Result:
    """What a run returns. It is the same on every rank, but for `hosted` and `iterates`.

    Attributes:
        status: how the run ended.
        reason: what it saw when it stopped, and what to try.
        steps: how many were taken.
        metrics: the last values, by name.
        seconds_per_step: the loop's wall time, the monitor included.
        wire_bytes: with compression, `delay` or `merge`, on several ranks: all that they sent each
            other in this job, for the monitor and checkpoints too.
        x, y: the centroid: the shared minimisers end to end, and the shared maximisers.
        variables: the same by name. A private variable has a row for each agent.
        x_average, y_average: the centroid's time average, for games.
        history: a column for each metric and cost, ready for `pandas.DataFrame`.
        algorithm: with what was chosen for it. Adaptive step sizes are None.
        hosted: this rank's agents.
        iterates: a row (x, y) for each of them; NaN after divergence.
        folder: the run folder, if there is one.
        model: of a problem on a table, with its coefficients in the data's own units.
        notes: the run's first lines, such as how each column was read and which were dropped.
        rows: how many rows of that table were for "training", and how many for "test".
        sites: columns with an entry for each agent, such as its rows and its accuracy.
        groups: the same for each value of a table's `group` column.
        stragglers: of an asynchronous run, with an entry for each agent: the `gradients` that it
            computed, the share of `stale_steps`, the age of the `oldest` gradient that served, in
            steps, the share of its `late_messages`, and its rank's mean `seconds_a_gradient`.
        missing: the agents whose data the answer lacks. `hosted` and `sites` count only the others.
        best_step: for PyTorch, the step whose model the modules hold.
        tol: the tolerance that was asked for.
        most_steps: `steps`, or else the budget.
        signal: the number of a stop signal that came, or 0.
        unsaved: why the folder lacks this result, if it does.

    Examples:
        >>> result = dm.solve(dm.Bilinear(size=3), dm.DOL(0.2), steps=30)
        >>> result.status, result.x.shape, result.history["step"].tolist()
        ('finished', (3,), [0, 10, 20, 30])
    """

    status: Status
    steps: int
    metrics: dict[str, float]
    seconds_per_step: float
    x: np.ndarray = field(repr=False)
    y: np.ndarray = field(repr=False)
    variables: dict[str, np.ndarray] = field(repr=False)
    x_average: np.ndarray | None = field(repr=False)
    y_average: np.ndarray | None = field(repr=False)
    history: dict[str, np.ndarray] = field(repr=False)
    algorithm: Algorithm = field(repr=False)
    hosted: range = field(repr=False)
    iterates: np.ndarray = field(repr=False)
    folder: Path | None = None
    sites: dict[str, np.ndarray] = field(default_factory=dict, repr=False)
    groups: dict[str, np.ndarray] = field(default_factory=dict, repr=False)
    rows: dict[str, int] = field(default_factory=dict, repr=False)
    notes: tuple[str, ...] = field(default=(), repr=False)
    model: "Model | None" = field(default=None, repr=False)
    stragglers: dict[str, np.ndarray] = field(default_factory=dict, repr=False)
    missing: tuple[int, ...] = field(default=(), repr=False)
    wire_bytes: int | None = field(default=None, repr=False)
    best_step: int | None = field(default=None, repr=False)
    reason: str = field(default="", repr=False)
    tol: float | None = field(default=None, repr=False)
    most_steps: int = field(default=0, repr=False)
    signal: int = field(default=0, repr=False)
    unsaved: str | None = field(default=None, repr=False)

    @property
    def row(self) -> np.ndarray:
        """In a matrix game, the maximiser's strategy."""
        return self.y

    @property
    def column(self) -> np.ndarray:
        """In a matrix game, the minimiser's strategy."""
        return self.x
