"""The segments' step sizes through a run: the first guess, and when and how they change."""

from dataclasses import dataclass

import numpy as np

from dolmpi.algorithms.adaptive.probing import Probe, search_steps
from dolmpi.algorithms.adaptive.saving import ByAgent
from dolmpi.algorithms.adaptive.space import Space

_FIRST_PROBE, _LATEST_PROBE = 12, 200  # cycles after a change
_WORTHWHILE = 3  # the least factor of a change, which costs the secants


@dataclass
class Tuning:
    probed: ByAgent  # the iterates at the last probe
    mu: np.ndarray
    highest: np.ndarray  # that mu has been
    distances: np.ndarray  # that the segments are expected to go, in proportion
    speeds: np.ndarray  # the norms of their fields, at the last probe
    first_speeds: np.ndarray  # and at the last change
    probe_at: float = _FIRST_PROBE  # in cycles since then
    first_probe: float = _FIRST_PROBE

    @classmethod
    def at(cls, z: np.ndarray, segments: int) -> "Tuning":
        """Before `guess`."""
        ones = np.ones(segments)
        return cls(z, ones, ones, ones, ones, ones)

    def guess(self, space: Space, z: np.ndarray, disagreement: float) -> None:
        """Collective: find step sizes at z, knowing nothing of the problem's units."""
        probe = Probe(space, z)
        space.refuse_unless_finite(probe.fields)
        speeds, sizes = np.sqrt(space.means(space.squares(probe.fields), space.squares(z)))
        self.probed, self.distances = z, 1 / np.where(speeds > 0, speeds, 1)
        mu = np.where(sizes > 0, sizes / 10, 0.01) * self.distances
        facts = speeds, sizes, self.distances, _share(space), disagreement
        self.speeds = self.first_speeds = speeds
        self.mu = self.highest = search_steps(space, probe, mu, *facts, is_guess=True)

    def measure(
        self, space: Space, z: np.ndarray, move: np.ndarray, disagreement: float
    ) -> np.ndarray:
        """Collective: the step sizes that suit z, from which a step makes that move."""
        squares = map(space.squares, (move, z, z - self.probed))
        moves, sizes, gone = np.sqrt(space.means(*squares))
        self.probed = z
        if (gone[space.sizes > 0] > 0).all():
            self.distances = np.sqrt(self.distances * np.where(gone > 0, gone, 1))
        probe = Probe(space, z)
        probe.aim(move)
        self.speeds = moves / self.mu
        facts = self.speeds, sizes, self.distances, _share(space), disagreement
        mu = search_steps(space, probe, self.mu, *facts, is_guess=False)
        # A step grows past its record only as the gradient falls: mixing crosses what is flat.
        fall = np.fmax(self.first_speeds / self.speeds, 1)
        return np.minimum(mu, np.maximum(self.highest, 2 * fall * self.mu))

    def is_due(self, cycles: int) -> bool:
        """Probes get rarer while the step sizes stay."""
        if is_due := cycles >= self.probe_at:
            self.probe_at = 2 * cycles + _FIRST_PROBE
        return is_due

    def is_worthwhile(self, mu: np.ndarray) -> bool:
        return bool(((mu > _WORTHWHILE * self.mu) | (mu < self.mu / _WORTHWHILE)).any())

    def adopt(self, mu: np.ndarray, was_smooth: bool) -> None:
        """Changes get rarer too, unless they only follow a curvature that changes smoothly."""
        self.mu, self.highest, self.first_speeds = mu, np.maximum(self.highest, mu), self.speeds
        self.first_probe = (
            _FIRST_PROBE if was_smooth else min(1.3 * self.first_probe, _LATEST_PROBE)
        )
        self.probe_at = self.first_probe


def _share(space: Space) -> float:
    """Of 1 / L. Optimistic steps are stable below a half."""
    return 1.0 if space.is_minimisation else 0.45
