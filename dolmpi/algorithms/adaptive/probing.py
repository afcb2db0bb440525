"""A step size for each segment, from gradients at points nearby."""

import numpy as np

from dolmpi.algorithms.adaptive.space import Space
from dolmpi.engine.norms import squared_norms

_REACH = 0.25  # a probe goes as far as changes the field by about this share


class Probe:
    """Power iteration on each agent's field around its own iterate."""

    def __init__(self, space: Space, z: np.ndarray) -> None:
        self._space, self._z = space, z
        self.fields = space.fields(z)
        self.aim(-self.fields)

    def aim(self, heading: np.ndarray) -> None:
        """Begin along `heading`, and keep to its side: a field may be flat on the other."""
        self._heading = heading
        noise = np.random.default_rng(0).standard_normal((1, heading.shape[1]))
        parts = self._space.columns
        self._directions = [_unit(heading[:, part]) + _unit(noise[:, part]) / 2 for part in parts]

    def lipschitz(self, radii: np.ndarray, mu: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """One iteration. [k, i, j] is how much agent k's field changes in segment i for a unit
        move of segment j. Also gives the lengths [k, j] of the moves, which sets may shorten."""
        space, count = self._space, len(radii)
        constants, lengths = np.zeros((len(self._z), count, count)), np.zeros((len(self._z), count))
        changes = {}
        for moved in np.flatnonzero(space.sizes).tolist():
            there, lengths[:, moved] = self._moved(moved, radii[moved])
            changes[moved] = space.change(self._z, self.fields, there)
            divisors = np.where(lengths[:, moved] > 0, lengths[:, moved], np.inf)
            constants[:, :, moved] = np.sqrt(space.squares(changes[moved])) / divisors[:, None]
        for felt, part in enumerate(space.columns):
            response = sum(
                _unit(change[:, part]) * (constants[:, felt, moved, None] * np.sqrt(mu[moved]))
                for moved, change in changes.items()
            )
            self._directions[felt] = _unit(response) + 1e-3 * _unit(self._directions[felt])  # type: ignore[arg-type]
        return constants, lengths

    def _moved(self, segment: int, radius: float) -> tuple[np.ndarray, np.ndarray]:
        """Forwards, or backwards where a set is in the way."""
        part, direction = self._space.columns[segment], _unit(self._directions[segment])
        along = squared_norms(direction + _unit(self._heading[:, part])) >= 2
        move = np.zeros(self._z.shape)
        move[:, part] = np.where(along, radius, -radius)[:, None] * direction
        ends = [self._space.project(self._z + sign * move) for sign in (1, -1)]
        ahead, behind = (np.sqrt(squared_norms((end - self._z)[:, part])) for end in ends)
        is_open = ahead >= 1e-6 * behind
        return np.where(is_open[:, None], *ends), np.where(is_open, ahead, behind)


def balanced_steps(lipschitz: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Step sizes in whose metric the field has a Lipschitz constant of at most 1.

    Two coupled segments can trade step size. They do so by the `distances` that they have to go,
    as with the primal weight of PDLP (Applegate and others, 2021), but only as far as it pays:
    a segment's own curvature bounds its step anyway.
    """
    own = lipschitz.diagonal()
    coupling = np.maximum(lipschitz, lipschitz.T) * (1 - np.eye(len(own)))
    with np.errstate(all="ignore"):
        least, most = own / coupling, coupling / own[:, None]
        traded = np.clip(distances[:, None] / distances, least, most)
        ratios = np.where(least >= most, np.sqrt(own / own[:, None]), traded)
        return 1 / (own + np.where(coupling > 0, coupling / ratios, 0).sum(axis=1))


def search_steps(
    space: Space,
    probe: Probe,
    mu: np.ndarray,
    speeds: np.ndarray,
    sizes: np.ndarray,
    distances: np.ndarray,
    share: float,
    disagreement: float,
    is_guess: bool,
) -> np.ndarray:
    """Collective: `share` of the balanced steps, with the field measured as far as they lead.

    That length depends on the steps, so this is a line search from `mu`, which may be wrong by
    many powers of ten if it `is_guess`. `speeds` and `sizes` are the norms of each segment's
    field and iterate. An agent's own curvature counts as far as gossip leaves `disagreement`.
    """
    widest, last = np.full(len(mu), np.log(1e4 if is_guess else 30)), np.zeros(len(mu))
    ceiling = np.minimum(mu / space.epsilon**1.5, space.epsilon**-5 / np.maximum(speeds, 1))
    exposure = np.where(space.is_private[:, None] | space.is_private, 1, disagreement)
    for iteration in range(40 if is_guess else 6):
        joint = np.sqrt(mu * (mu * speeds**2).sum())
        radii = _REACH / share * np.maximum(mu * speeds, joint * (speeds == 0))
        radii = np.maximum(radii, np.sqrt(space.epsilon) * sizes)
        radii = np.where(radii > 0, radii, 1e-3)
        constants, lengths = probe.lipschitz(radii, mu)
        mean, lengths = space.means(constants, lengths)
        lipschitz = np.maximum(mean, exposure * space.largest(constants))
        is_finite = np.isfinite(lipschitz).all(axis=0)
        wanted = share * balanced_steps(lipschitz, distances) if is_finite.all() else mu * is_finite
        # A longer step is no use to a segment that is at rest, or that crosses its whole set.
        is_enough = (lengths < radii / 100) | (np.isinf(wanted) & (speeds == 0))
        change = np.log(np.minimum(wanted, np.where(is_enough, mu, np.maximum(ceiling, mu))) / mu)
        widest = np.where(change * last < 0, np.minimum(widest, abs(last) / 2 + 0.5), widest)
        last = change.clip(-widest, widest)
        mu = mu * np.exp(last)
        if iteration and abs(change).max() < np.log(2):
            break
    return mu


def _unit(rows: np.ndarray) -> np.ndarray:
    """Rows of length 1, or of zeros where there is no such direction."""
    lengths = np.sqrt(squared_norms(rows))[:, None]
    return np.where((lengths > 0) & np.isfinite(lengths), rows / lengths, 0.0)
