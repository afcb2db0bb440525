"""A rank's copies of one channel's messages: its own agents', and those that they hear.

A speaker sends only the coded difference between its message and its copy, and it and its
listeners add that to the copy. So they all hold the same, and what the codec lost is in the next
difference (Koloskova, Stich and Jaggi, 2019). Each turn of a schedule has other listeners, and so
copies of its own.
"""

import numpy as np

from dolmpi.comm.codecs.coder import Coder, shapes_of
from dolmpi.comm.codecs.damping import FINE, error_of
from dolmpi.comm.codecs.form import Bytes
from dolmpi.comm.links import Links
from dolmpi.engine.jit import compiled
from dolmpi.engine.operations import ChannelPlan
from dolmpi.memory import require_memory
from dolmpi.network.compression import Codec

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
        self.is_coarse = not plan.feedback and any(
            error_of(compression, shape, dtype) > FINE for shape in shapes
        )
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
        self._memory = np.zeros((hosted, self.coder.remembers), dtype)
        self.has_begun = np.zeros((hosted, 1), dtype)
        self.is_current = False  # whether the copies of other ranks' agents are
        self._largest = dtype.type(np.finfo(dtype).max * _LARGEST)

    def places(self, agents: np.ndarray, turn: int) -> np.ndarray:
        return self._codes.searchsorted(turn * self._stride + agents)

    def of_hosted(self, turn: int) -> np.ndarray:
        return self.rows[self.own[turn][0] :][: len(self._agents)]

    def state(self) -> dict[str, np.ndarray]:
        """The hosted agents' part. Their neighbours' copies follow from theirs."""
        turns = range(len(self.own) if self._stride else bool(self.plan.delay))
        named = {f"copy {turn + 1}": self.of_hosted(turn) for turn in turns}
        named |= {"unsent": self._unsent, "codec": self._memory, "has_begun": self.has_begun}
        return {f"{self.plan.name} {name}": rows for name, rows in named.items() if rows.size}

    def gather(self, increments: np.ndarray) -> None:
        """With feedback, in every step."""
        self._unsent += increments

    def encode(self, rows: np.ndarray, turn: int, silent: np.ndarray) -> tuple[Bytes, np.ndarray]:
        """The hosted agents' messages and their lengths, which are 0 for the `silent`."""
        own, differences = self.of_hosted(turn), np.empty(rows.shape, rows.dtype)
        if self.plan.feedback:
            own[:], rows = 0, self._unsent
        _subtract(rows, own, self._largest, differences)
        messages, lengths = self.coder.encode(differences, self._memory)
        lengths[silent] = 0
        self._add(messages, lengths, self.own[turn])
        if self.plan.feedback:
            self._unsent -= own
        return messages, lengths

    def hear(self, messages: Bytes, lengths: np.ndarray, agents: np.ndarray, turn: int) -> None:
        places = self.places(agents, turn)
        if self.plan.feedback:
            self.rows[places] = 0
        self._add(messages, lengths, places)

    def _add(self, messages: Bytes, lengths: np.ndarray, places: np.ndarray) -> None:
        spoke = lengths > 0
        self.coder.add(Bytes(messages.buffer, messages.cursors[spoke]), self.rows, places[spoke])


@compiled
def _subtract(rows: np.ndarray, copies: np.ndarray, largest: float, out: np.ndarray) -> None:
    """What is not finite stays with its agent, as a copy could never recover from it."""
    zero = out.dtype.type(0)
    for row in range(len(out)):
        for at in range(out.shape[1]):
            difference = rows[row, at] - copies[row, at]
            out[row, at] = difference if abs(difference) < largest else zero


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
