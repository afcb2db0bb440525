"""The part of `Step` whose messages are compressed, or waited for in a later step."""

from typing import Any, Literal

import numpy as np

from dolmpi.engine import operations as ops
from dolmpi.engine.jit import compiled
from dolmpi.engine.segments import span
from dolmpi.engine.signal import Signal
from dolmpi.engine.tape import SCALAR, Tape
from dolmpi.engine.vector import Vector
from dolmpi.errors import InputError

LOSSLESS = "lossless"  # in place of a refined exchange's name
_FEWEST_CODED = 3  # numbers; a scalar goes as it is


class Channel:
    """One exchange in two halves, as `Step.channel` gives it. With h for what listeners have of
    each agent's message, and W = A.T, the second half gives W h or W h - h."""

    def __init__(self, tape: Tape, like: Vector, plan: ops.ChannelPlan, weighting: Any) -> None:
        self._tape, self.plan, self._route = tape, plan, ops.Route(weighting, 0)
        self._segments, self._names = like.segments, like.players
        self._has_sent = False

    def send(self, vector: Vector, round_: int = 0) -> None:
        """Start sending, in the steps in which the network exchanges. It does not wait."""
        tape, plan = self._tape, self.plan
        if vector.segments != self._segments:
            raise InputError("a channel sends vectors like the one that it was made for")
        if plan.delay and (tape.enclosing or self._has_sent):
            raise InputError("a channel with a delay sends once, outside s.when and s.repeat")
        if not tape.enclosing:
            for earlier in tape.operations:
                if isinstance(earlier, ops.Post) and earlier.channel.delay:
                    earlier.channel.awaits_next = True
        self._route, self._has_sent = self._route._replace(round=round_), True
        tape.add(ops.Post((), (vector.evaluated(),), plan, self._route))

    def pull(self) -> Vector:
        """W h - h in the step in which messages arrive, and zero in the others."""
        return Vector.of(self._tape, self.collect("pull")).only(self._names)

    def mixed(self) -> Vector:
        """W h, likewise. On a complete graph all agents get the same bits."""
        return Vector.of(self._tape, self.collect("mixed")).only(self._names)

    def collect(self, result: Literal["pull", "mixed", "by link"]) -> Signal:
        if self._has_sent == bool(self.plan.delay):
            raise InputError("a channel with a delay is read before it sends, and any other after")
        out = Signal(self._segments, by_link=result == "by link")
        self._tape.add(ops.Collect((out,), (), self.plan, self._route, result))
        return out


class Channels:
    _tape: Tape
    _shared: Any
    _channels = exchanges = 0  # so far; of the second, those that every step makes

    @property
    def local_steps(self) -> int:
        """The network exchanges on every so-manyth step."""
        return self._tape.setting.exchanging.local_steps

    @property
    def delay(self) -> int:
        """The steps from a message's leaving to its use."""
        return self._tape.setting.exchanging.delay

    @property
    def damping(self) -> float:
        """The share of an exchange's pull that counts."""
        return self._tape.setting.exchanging.damping

    @property
    def uses_channels(self) -> bool:
        """Whether `combine` is compressed or late, and so may leave the range of its inputs."""
        return self._tape.setting.exchanging.uses_channels

    @property
    def is_lossy(self) -> bool:
        """Whether `combine` may leave the range of its inputs, by channels or otherwise."""
        return self.uses_channels or self._tape.setting.exchanging.is_lossy

    @property
    def reaches_all(self) -> bool:
        """Whether the network uses channels, and `mixed` gives all agents the same bits."""
        return self._tape.setting.exchanging.reaches_all

    def is_due(self, lag: int = 0) -> Vector:
        """A common scalar: 1 in the steps that come `lag` after an exchange, and else 0."""
        constants = self.local_steps, int(lag)
        return Vector.of(self._tape, self._tape.computed(ops.Compute, SCALAR, (), _due, constants))

    def channel(
        self,
        like: Vector,
        delay: int | None = None,
        feedback: bool = False,
        compression: Any = None,
    ) -> Channel:
        """An exchange whose halves you place yourself: `send`, and `pull` or `mixed`.

        Args:
            like: a vector with the parts that it will carry.
            delay: steps until a message is read, up to `local_steps`; by default the network's.
            feedback: it adds up what it is given in every step, sends that sum, and keeps what
                the codec lost for the next message. Otherwise listeners' copies follow the vector.
            compression: in place of the network's.
        """
        delay = self.delay if delay is None else delay
        return self._open(self._shared(like, "a channel"), "combine", delay, feedback, compression)

    def _open(
        self, like: Vector, weighting: str, delay: int, feedback: bool = False, codec: Any = None
    ) -> Channel:
        if not like.present or not 0 <= delay <= self.local_steps:
            raise InputError("a channel needs a shared variable, and a delay up to local_steps")
        self._channels += 1
        columns = span(like.present)
        segments = tuple(
            each for each in like.segments if each.columns and each.columns.start in columns
        )
        codec = codec or ("none" if len(columns) < _FEWEST_CODED else None)
        plan = ops.ChannelPlan(f"channel {self._channels}", segments, delay, feedback, codec)
        return Channel(self._tape, like, plan, weighting)

    def _mix_copies(self, vector: Vector, weighting: str, name: str = "") -> Vector:
        """u + damping (W h - h), which keeps the centroid whatever the copies are. A late pull is
        added before u is sent, so that the next does not pull for it again."""
        tape, how, delay = self._tape, self._tape.setting.exchanging, 0
        if not tape.enclosing:
            self.exchanges += 1
            delay = how.delay or int(self.exchanges < how.merged)
        channel = self._open(vector, weighting, delay, codec="none" * (name == LOSSLESS))
        if name and name != LOSSLESS:
            channel.plan.name, channel.plan.is_refined = name, True

        def pulled(own: Vector) -> Vector:
            total = (own + how.damping * channel.pull()).terms
            return Vector.of(tape, tape.evaluate(total, Signal(own.segments)))

        if delay:
            channel.send(vector := pulled(vector))
        for round_ in range(0 if delay else tape.setting.gossip_rounds):
            channel.send(vector := Vector.of(tape, vector.evaluated()), round_)
            vector = pulled(vector)
        return vector


@compiled
def _due(out: np.ndarray, clock: np.ndarray, local_steps: int, lag: int) -> None:
    for row in range(len(out)):
        out[row, 0] = clock[0] >= lag and (clock[0] - lag + 1) % local_steps == 0
