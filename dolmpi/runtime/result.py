"""What a run returns."""

import enum
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np

from dolmpi.algorithms import Algorithm


class Status(enum.StrEnum):
    CONVERGED = "converged"  # met tol or the default test, and the agents agree
    FINISHED = "finished"  # did the work that was fixed
    UNCONVERGED = "unconverged"  # missed the accuracy that was asked for, or implied
    DIVERGED = "diverged"
    INTERRUPTED = "interrupted"

    def __repr__(self) -> str:
        return repr(self.value)


class Ending(NamedTuple):
    status: Status
    reason: str = ""  # what was seen, and what to try


class Progress(NamedTuple):
    """What a callback sees at each record."""

    step: int
    x: np.ndarray
    y: np.ndarray
    metrics: dict[str, float]


@dataclass(frozen=True, eq=False)
class Result:
    """The same on every rank, but for `hosted` and `iterates`."""

    status: Status
    steps: int
    metrics: dict[str, float]  # the last values
    seconds_per_step: float  # of the loop, the monitor included
    x: np.ndarray = field(repr=False)  # the centroid
    y: np.ndarray = field(repr=False)
    variables: dict[str, np.ndarray] = field(repr=False)  # by name; private ones by agent too
    x_average: np.ndarray | None = field(repr=False)  # its time average, for games
    y_average: np.ndarray | None = field(repr=False)
    history: dict[str, np.ndarray] = field(repr=False)  # columns, ready for pandas.DataFrame
    algorithm: Algorithm = field(repr=False)  # with the step sizes that were used
    hosted: range = field(repr=False)  # this rank's agents
    iterates: np.ndarray = field(repr=False)  # their (x, y), one row each
    folder: Path | None = None
    sites: dict[str, np.ndarray] = field(default_factory=dict, repr=False)  # an entry an agent
    best_step: int | None = field(default=None, repr=False)  # whose model the modules hold
    reason: str = field(default="", repr=False)  # why it stopped, and what to try
    tol: float | None = field(default=None, repr=False)
    most_steps: int = field(default=0, repr=False)  # `steps`, or the budget
    signal: int = field(default=0, repr=False)  # the number of a stop signal that came
    unsaved: str | None = field(default=None, repr=False)  # why the folder lacks this result

    @property
    def row(self) -> np.ndarray:
        """In a matrix game, the maximiser's strategy."""
        return self.y

    @property
    def column(self) -> np.ndarray:
        """In a matrix game, the minimiser's strategy."""
        return self.x
