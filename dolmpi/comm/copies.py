"""A rank's copies of one channel's messages: its own agents', and those that they hear.

A speaker sends only the coded difference between its message and its copy, and it and its
listeners add that to the copy. So they all hold the same, and what the codec lost is in the next
difference (Koloskova, Stich and Jaggi, 2019). Each turn of a schedule has other listeners, and so
copies of its own.

A message is the codec's, and then as many refinements of 4 bits as its tolerance needs. Where that
would be no shorter than the numbers themselves, or they are not finite, or the tolerance is 0, it
is those numbers.
"""

from itertools import pairwise

import numpy as np

from dolmpi.comm.codecs.coder import Coder, shapes_of
from dolmpi.comm.codecs.damping import measured
from dolmpi.comm.codecs.form import Bytes
from dolmpi.comm.links import Links
from dolmpi.engine.jit import compiled
from dolmpi.engine.norms import squared_norms
from dolmpi.engine.operations import ChannelPlan
from dolmpi.memory import require_memory
from dolmpi.network.compression import FINE, Codec

_LARGEST = 1e-8  # of the largest number: what a difference may be


class Copies:
    def __init__(
        self,
        plan: ChannelPlan,
        compression: str | Codec | None,
        links: Links,
        agents: int,
        dtype: np.dtype,
    ) -> None:
        shapes, turns = list(shapes_of(plan.segments)), len(links.starts) - 1
        self.plan, self.coder = plan, Coder(compression, shapes, dtype)
        error = 0.0 if plan.feedback else measured(compression, shapes, dtype)[0]
        self.is_coarse = error > FINE
        # The damping counts on that error. Signs do far worse on spikes, which would then grow.
        self._most_error = FINE if plan.is_refined else 1 - (1 - error) / 2.5
        self._stride = 0 if plan.feedback else agents  # a fresh message needs no copy by turn
        counts = links.starts[:turns, -1] - links.starts[:turns, 0]
        codes = np.repeat(np.arange(turns), counts) * self._stride + links.speakers[: counts.sum()]
        self._codes, self.by_link = np.unique(codes, return_inverse=True)
        hosted, width = links.starts.shape[1] - 1, self.coder.width
        needed = (len(self._codes) + hosted * (1 + plan.feedback)) * width * dtype.itemsize
        require_memory(needed, "the copies of compressed messages", on_every_rank=True)
        self.rows = np.zeros((len(self._codes), width), dtype)
        self._agents = links.first_agent + np.arange(hosted)
        self.own = [self.places(self._agents, turn) for turn in range(turns)]
        self._unsent = np.zeros((hosted * plan.feedback, width), dtype)
        self._errors = np.empty((hosted * bool(compression), width), dtype)
        self._memory = np.zeros((hosted, self.coder.remembers), dtype)
        self.has_begun = np.zeros((hosted, 1), dtype)
        self.is_current = False  # whether the copies of other ranks' agents are
        self._largest = dtype.type(np.finfo(dtype).max * _LARGEST)
        self._is_plain, self.capacity = not compression, width * dtype.itemsize  # of a message
        self._refiner = Coder("4bit", shapes, dtype)
        self._tolerances = np.full((hosted * plan.is_refined, len(plan.segments)), np.inf)
        edges = [each.columns.start for each in plan.segments] + [plan.columns.stop]
        self._edges = np.array(edges) - edges[0]

    def places(self, agents: np.ndarray, turn: int) -> np.ndarray:
        return self._codes.searchsorted(turn * self._stride + agents)

    def of_hosted(self, turn: int) -> np.ndarray:
        return self.rows[self.own[turn][0] :][: len(self._agents)]

    def state(self) -> dict[str, np.ndarray]:
        """The hosted agents' part. Their neighbours' copies follow from theirs."""
        turns = range(len(self.own) if self._stride else bool(self.plan.delay))
        named = {f"copy {turn + 1}": self.of_hosted(turn) for turn in turns}
        named |= {"unsent": self._unsent, "codec": self._memory, "has_begun": self.has_begun}
        named |= {"tolerance": self._tolerances}
        return {f"{self.plan.name} {name}": rows for name, rows in named.items() if rows.size}

    def gather(self, increments: np.ndarray) -> None:
        """With feedback, in every step."""
        self._unsent += increments

    def encode(
        self, rows: np.ndarray, turn: int, silent: np.ndarray, is_first: bool
    ) -> tuple[Bytes, np.ndarray]:
        """The hosted agents' messages and their lengths, which are 0 for the `silent`. Tolerances
        hold for a turn's message that `is_first` in a loop, as later rounds mend the others."""
        own, places = self.of_hosted(turn), self.own[turn]
        if self.plan.feedback:
            own[:], rows = 0, self._unsent
        room = max(self.coder.capacity, self.capacity) + self._refiner.capacity
        starts, is_plain = np.arange(len(rows)) * room, np.zeros(len(rows), bool)
        buffer, ends = np.empty(len(rows) * room, np.uint8), starts.copy()
        if self._is_plain or (self.plan.is_refined and not self._tolerances.any()):
            is_plain[:] = True
        else:
            errors = self._errors
            _subtract(rows, own, self._largest, errors, is_plain)
            self.coder.write(errors, Bytes(buffer, ends), self._memory)
            is_plain |= ends - starts >= self.capacity
            (coded,) = (~(is_plain | silent)).nonzero()
            self.coder.add(Bytes(buffer, starts[coded]), self.rows, places[coded])
            if self.is_coarse or (is_first and self.plan.is_refined):
                bounds = self._bounds(rows, errors, is_first)
                while len(coded := self._beyond(bounds, rows, own, errors, coded)):
                    self._refiner.write(errors[coded], more := Bytes(buffer, ends[coded]), errors)
                    self._refiner.add(Bytes(buffer, ends[coded]), self.rows, places[coded])
                    ends[coded] = more.cursors
                    is_plain |= ends - starts >= self.capacity
                    coded = coded[~is_plain[coded]]
        lengths = np.where(is_plain, self.capacity, ends - starts) * ~silent
        for row in (is_plain & ~silent).nonzero()[0]:
            own[row] = buffer[starts[row] :][: self.capacity].view(own.dtype)[:] = rows[row]
        if self.plan.feedback:
            _subtract(self._unsent, own, self._largest, self._unsent, is_plain)
        return Bytes(buffer, starts), lengths

    def hear(self, messages: Bytes, lengths: np.ndarray, agents: np.ndarray, turn: int) -> None:
        (buffer, starts), places = messages, self.places(agents, turn)
        if self.plan.feedback:
            self.rows[places] = 0
        for row in (is_plain := lengths == self.capacity).nonzero()[0]:
            self.rows[places[row]] = buffer[starts[row] :][: self.capacity].view(self.rows.dtype)
        coder, cursors, ends = self.coder, starts.copy(), starts + lengths * ~is_plain
        while len(coded := (cursors < ends).nonzero()[0]):
            cursors[coded] = coder.add(Bytes(buffer, cursors[coded]), self.rows, places[coded])
            coder = self._refiner

    def _bounds(self, rows: np.ndarray, differences: np.ndarray, is_first: bool) -> np.ndarray:
        """On the errors' norms, by agent and segment. Rounding sets a floor."""
        sizes = _norms(rows, self._edges)
        bounds = np.full(sizes.shape, np.inf)
        if is_first and self.plan.is_refined:
            bounds = np.minimum(self._tolerances, sizes)
        if self.is_coarse:
            bounds = np.minimum(bounds, self._most_error * _norms(differences, self._edges))
        return np.maximum(bounds, np.finfo(rows.dtype).eps * sizes)

    def _beyond(
        self,
        bounds: np.ndarray,
        rows: np.ndarray,
        own: np.ndarray,
        errors: np.ndarray,
        coded: np.ndarray,
    ) -> np.ndarray:
        """Those of the `coded` rows whose errors, which it works out, exceed their bounds."""
        _subtract(rows, own, self._largest, errors, np.zeros(len(rows), bool))
        return coded[(_norms(errors, self._edges) > bounds)[coded].any(axis=1)]


def _norms(rows: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return np.sqrt([squared_norms(rows[:, slice(*pair)]) for pair in pairwise(edges)]).T


@compiled
def _subtract(
    rows: np.ndarray, copies: np.ndarray, largest: float, out: np.ndarray, is_wild: np.ndarray
) -> None:
    """With zero in place of a difference that is too large or not finite, whose row `is_wild`."""
    zero = out.dtype.type(0)
    for row in range(len(out)):
        is_tame = True
        for at in range(out.shape[1]):
            difference = rows[row, at] - copies[row, at]
            out[row, at] = difference if abs(difference) < largest else zero
            is_tame &= abs(difference) < largest
        is_wild[row] = not is_tame


@compiled
def mix(
    starts: np.ndarray,
    weights: np.ndarray,
    places: np.ndarray,
    copies: np.ndarray,
    own: np.ndarray,
    is_pull: bool,
    out: np.ndarray,
    first: int,
) -> None:
    """W h, or the pull W h - h, in the columns from `first`. The pull is a sum of differences, so
    between equal copies it is exactly zero."""
    real = out.dtype.type
    for row in range(len(own)):
        total, mine = out[row, first : first + copies.shape[1]], copies[own[row]]
        excess = -1.0 * is_pull  # of the weights, where a speaker splits its message
        for link in range(starts[row], starts[row + 1]):
            excess += weights[link] * is_pull
        factor = real(excess if abs(excess) > 1e-12 else 0.0)
        for at in range(len(total)):
            total[at] = factor * mine[at]
        for link in range(starts[row], starts[row + 1]):
            weight, heard = real(weights[link]), copies[places[link]]
            if not is_pull:
                for at in range(len(total)):
                    total[at] += weight * heard[at]
            elif places[link] != own[row]:
                for at in range(len(total)):
                    total[at] += weight * (heard[at] - mine[at])
