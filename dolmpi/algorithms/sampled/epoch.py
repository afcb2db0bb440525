"""An epoch's means over equal windows of steps, which tell how far off their average is."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from dolmpi.algorithms.adaptive.saving import ByAgent
from dolmpi.algorithms.adaptive.space import Space

WINDOWS = 16  # of an epoch
_RECENT = 8  # windows
_CREEPING = 0.25  # an independence that chance gives one entry in some 10,000


class Observation(NamedTuple):
    """At the end of a window: squares for each segment, as means over the agents."""

    shift: np.ndarray  # of the window's mean from the last one's
    scatter: np.ndarray  # what it adds to the sum of squares around the epoch's mean
    lag: np.ndarray  # from it to the reported average
    surprise: np.ndarray  # from the epoch's mean to the average at the epoch's start
    spread: np.ndarray  # from the iterate to the average
    overhang: np.ndarray  # how far outside the sets the point twice as far lies
    move: np.ndarray  # of the last step
    size: np.ndarray  # of the average
    travelled: np.ndarray  # by the average, from the start
    creeping: np.ndarray  # how many entries drift, perhaps too slowly to show in any norm


@dataclass
class Epoch:
    """Its error is that of the method of batch means, with von Neumann's ratio (1941) as the test
    that the windows are long enough to be independent."""

    first: ByAgent  # the reported average at its start
    mean: ByAgent  # of its windows
    window: ByAgent  # the last one's mean
    shifts: ByAgent  # summed over its windows, for each entry
    scatters: ByAgent
    observations: np.ndarray  # its own, after the last few of the epoch before
    epsilon: float
    windows: int = 0

    @classmethod
    def at(cls, start: np.ndarray, space: Space) -> "Epoch":
        observations = np.zeros((0, len(Observation._fields), len(space.sizes)))
        return cls(start, start, start, 0 * start, 0 * start, observations, space.epsilon)

    def observe(self, space: Space, state: dict[str, np.ndarray], start: np.ndarray) -> Observation:
        """Collective: take in the window that has just ended."""
        window, average = state["window"].astype(float), state["average"].astype(float)
        self.windows += 1
        deviation = window - self.mean
        self.mean = self.mean + deviation / self.windows
        shift, scatter = window - self.window, deviation * np.sqrt(1 - 1 / self.windows)
        beyond = 2 * state["z"] - space.iterates(average)
        rows = Observation(
            shift=shift,
            scatter=scatter,
            lag=window - average,
            surprise=self.mean - self.first,
            spread=space.points(state["z"]) - average,
            overhang=space.points(space.project(beyond)) - space.points(beyond),
            move=state["z"] - state["previous"],
            size=average,
            travelled=average - start,
            creeping=self._creeping(shift, scatter, abs(average) + abs(start)),
        )
        (seen,) = space.means(np.stack([space.squares(each) for each in rows], axis=1))
        self.window, self.observations = window, np.concatenate([self.observations, seen[None]])
        return Observation(*seen)

    def _creeping(self, shift: np.ndarray, scatter: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """1 for each entry that has drifted so far. A few entries can be tested more strictly."""
        if self.windows == 1:
            self.shifts = self.scatters = np.zeros(shift.shape)
        else:
            self.shifts, self.scatters = self.shifts + shift**2, self.scatters + scatter**2
        is_correlated = self.shifts < 2 * (_CREEPING + 0.25 / shift.shape[1]) * self.scatters
        at_rest = np.maximum(self.shifts / (100 * WINDOWS), (100 * self.epsilon * sizes) ** 2)
        return (is_correlated & (shift**2 > at_rest)).astype(float)

    def follow_on(self, average: np.ndarray) -> None:
        """Become the next epoch."""
        self.first = self.mean = average
        self.observations, self.windows = self.observations[-_RECENT:], 0

    def start_over(self) -> None:
        self.mean, self.observations, self.windows = self.first, self.observations[:0], 0

    @property
    def rounding(self) -> np.ndarray:
        """The square that rounding alone can leave."""
        last = Observation(*self.observations[-1])
        return (10 * self.epsilon) ** 2 * (last.size + last.travelled)

    @property
    def own(self) -> Observation:
        """With a row for each of its windows."""
        return Observation(*self.observations[-self.windows :].swapaxes(0, 1))

    @property
    def recent(self) -> Observation:
        return Observation(*self.observations[-_RECENT:].swapaxes(0, 1))

    def is_stale(self) -> bool:
        """Whether the average lags further behind than noise can explain, as after a transient."""
        is_behind = self.recent.lag[-1] > 16 * self.recent.shift.mean(axis=0)
        return len(self.observations) >= _RECENT and bool(is_behind.any())

    def is_confined(self) -> np.ndarray:
        """Whether each segment gets less far in a window than in one of its steps."""
        shifts, moves = self.recent.shift.sum(axis=0), self.recent.move.sum(axis=0)
        return (shifts < moves) & (len(self.observations) >= _RECENT)

    def independence(self) -> np.ndarray:
        """By segment: 1 if successive windows are as far apart as any two, and 0 on a drift."""
        shifts, scatter = self.own.shift[1:].sum(axis=0), self.own.scatter.sum(axis=0)
        return np.where(scatter > WINDOWS * self.rounding, shifts / scatter / 2, 1)

    def is_creeping(self) -> bool:
        """Whether more entries drift than chance explains."""
        return bool(self.own.creeping[-1].sum() > 0.5 + 1e-3 * self.mean.shape[1])

    def variance(self) -> np.ndarray:
        """Of the epoch's mean. Windows that are still correlated make it larger."""
        ratio = np.clip(self.independence(), 1 / WINDOWS, 1)
        return self.own.scatter.sum(axis=0) / (WINDOWS * (WINDOWS - 1)) * (2 - ratio) / ratio

    def margin(self, weights: np.ndarray) -> float:
        """By how much an error may exceed its root mean square: more where it lies along few
        directions, which shows in how unevenly the windows shift."""
        shifts = (self.own.shift[1:] * weights).sum(axis=1)
        unevenness = shifts.std() / shifts.mean() if shifts.any() else 0
        return 1.4 + 1.6 * min(unevenness, 1.4)
