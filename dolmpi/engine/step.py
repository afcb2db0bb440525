"""The operations that an algorithm is written in."""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np

from dolmpi.engine import operations as ops
from dolmpi.engine.channels import Channels
from dolmpi.engine.control import Control
from dolmpi.engine.draws import DISTRIBUTIONS
from dolmpi.engine.jit import compiled
from dolmpi.engine.memories import Memories
from dolmpi.engine.segments import Segments, span, unnamed
from dolmpi.engine.signal import Signal
from dolmpi.engine.tape import SCALAR, Tape, inputs
from dolmpi.engine.vector import Players, StepSize, Vector, entrywise
from dolmpi.errors import InputError, unknown

_FIRST_DRAW = 2**30  # the streams before it are the samples'


class Step(Memories, Control, Channels):
    """Records one step. An algorithm's `step` runs once, and what it recorded runs every step.

    Attributes:
        mu: this step's sizes; `s.mu * v` scales each variable's part of v by its own.
        agent: each agent's number, as a scalar.
        perron: each agent's Perron weight, as a scalar.

    Examples:
        >>> class Plain(dm.Algorithm):
        ...     def step(self, s: dm.Step, z: dm.Vector) -> dm.Vector:
        ...         return s.project(s.combine(z - s.mu * s.field(z)))
        >>> Plain().describe() == dm.DGDA().describe()
        True
    """

    def __init__(self, tape: Tape) -> None:
        super().__init__(tape)
        self.mu = StepSize()
        self.agent = self._of(Signal(SCALAR, "agent", constant="agent"))
        self.perron = self._of(Signal(SCALAR, "perron", constant="perron"))
        self.projected: set[str] = set()
        self._samples = self._draws = 0

    @property
    def noisy(self) -> bool:
        """Whether gradients are sampled. If not, last step's field can be reused."""
        return self._tape.setting.noisy

    @property
    def is_complete(self) -> bool:
        """Whether every `combine` gives all agents the centroid."""
        return self._tape.setting.is_complete

    @property
    def momentum(self) -> tuple[float, float]:
        """For x and y: the momentum that `adapt` leaves out, for the step to apply before it."""
        return self._tape.setting.momentum

    @property
    def number(self) -> Vector:
        """How many steps are finished, as a common scalar."""
        return self._of(self._tape.computed(ops.Compute, SCALAR, (), _step_number))

    def blank(self) -> "Step":
        """A step whose record is never run."""
        return Step(Tape(self._tape.setting))

    def field(self, *at: Vector | tuple[float, Vector], players: Players = "xy") -> Vector:
        """The field F = (grad x, -grad y) on one fresh sample.

        `field(z)` is F(z), and `field((2, z), (-1, w))` is 2 F(z) - F(w), both on that sample.
        """
        if players not in ("x", "y", "xy"):
            raise unknown("players", players, ["x", "y", "xy"])
        tape, setting = self._tape, self._tape.setting
        pairs = [(1.0, item) if isinstance(item, Vector) else item for item in at]
        weighted = [(weight, self._like_iterate(z, "s.field")) for weight, z in pairs]
        weighted = [(weight, self.point(z)) for weight, z in weighted]
        everyone = {segment.player for segment in tape.segments}
        if not (wanted := everyone & set(players)):
            return Vector(tape, tape.segments, {})
        calls = len(weighted) * (1 if setting.joint else len(wanted) / len(everyone))
        constant = 1.0
        if setting.affine:  # one evaluation, at the weighted sum, gives the same result
            constant = float(sum(weight for weight, _ in weighted))
            weighted = [(1.0, self._total(weighted))]
        self._samples += 1
        points = tuple(z.evaluated() for _, z in weighted)
        outs = tuple(Signal(tape.segments) for _ in points)
        details = players, calls, constant, self._samples, self._condition
        tape.add(ops.Gradient(outs, points, *details))
        found = [(weight, self._of(out)) for (weight, _), out in zip(weighted, outs, strict=True)]
        return self._total(found).scaled(1, -1).only(players)

    def adapt(
        self, z: Vector, direction: Vector, overwrite: bool = False, factor: Vector | None = None
    ) -> Vector:
        """z after one step against the direction by a `Torch` problem's optimizers, whose rates
        are multiplied by `mu`. With `overwrite` it saves a copy, and z must not be used again.
        A common scalar `factor` multiplies the rates too; while it is 0, only schedulers step."""
        against = self._like_iterate(direction, "s.adapt").evaluated()
        if not overwrite or self._tape.setting.may_sleep:  # a sleeper gets the old one back
            z = self.copy(z)
        given = self._like_iterate(z, "s.adapt").evaluated(), against
        self._tape.add(ops.Adapt((), given if factor is None else (*given, factor.evaluated())))
        return self._of(z.evaluated())

    def copy(self, vector: Vector, over: Vector | None = None) -> Vector:
        """The same value, worked out here, which can spare a large model a buffer.

        A memory is updated in place if it keeps a copy made after its last use. And a copy may be
        written `over` a result of `field` that is not used again.
        """
        out = Signal(vector.segments)
        spent = next(iter(over.terms)).signal if over is not None and over.terms else out
        if not (spent.is_kept or spent.delays or any(own.signal is spent for own in vector.terms)):
            out = spent
        return self._of(self._tape.evaluate(vector.terms, out, whole=True))

    def point(self, z: Vector) -> Vector:
        """The point that the iterate z stands for, which differs on an entropic simplex."""
        return self._of(self._tape.points(z.evaluated()))

    def project(self, vector: Vector, factor: float = 1.0) -> Vector:
        """Each variable brought back into its set, or through its proximal map at `factor` times
        its step size."""
        tape, out = self._tape, Signal(self._tape.segments)
        mapped = {each.name for each in tape.segments if each.prox} & vector.players
        for at, segment in enumerate(self._like_iterate(vector, "s.project").segments):
            if segment.name in mapped:
                tape.add(ops.Prox((out,), (vector.evaluated(),), at, float(factor)))
        self.projected |= mapped
        return self._of(out).only(mapped) + vector.only(vector.players - mapped)

    def combine(self, vector: Vector, conserving: bool = False, refined: str = "") -> Vector:
        """A.T @ vector: each agent's weighted average over its neighbours.

        A failed link's weight goes to its listener or, if `conserving`, back to its speaker, which
        keeps the centroid on any network. No exchange touches private parts.

        If it is compressed, a name in `refined` puts "NAME tolerance" in the state. There a
        controller may bound, for each variable, the norm of what a message loses.
        """
        return self._gossip(vector, "conserve" if conserving else "combine", refined)

    def push(self, vector: Vector) -> Vector:
        """Each agent splits the vector equally among its listeners and itself, and adds up the
        shares that it gets. The sum over all agents is kept, also where links fail.

        For push-sum, use `s.perron * s.field(z)`, whose plain sum is the pooled field.
        """
        return self._gossip(vector, "push")

    def aggregate(self, function: Callable[..., np.ndarray], vector: Vector) -> Vector:
        """One round in which each agent gets `function(own, messages, weights)` in place of a mix.

        `messages` has a row for each other agent that it heard, and `weights` their entries of A.
        """
        shared = self._shared(vector, "s.aggregate")
        heard, out = Signal(vector.segments, by_link=True), Signal(vector.segments)
        if self.uses_channels and shared.terms:
            (channel := self.channel(shared, delay=0)).send(shared)
            heard = channel.collect("by link")
        else:
            self._exchange(shared, ops.Route("combine", 0), heard)
        details = function, span(shared.present)
        self._tape.add(ops.Aggregate((out,), (vector.evaluated(), heard), *details))
        return self._with_private(self._of(out), shared, vector)

    def reduce(self, vector: Vector, how: Literal["mean", "sum", "max", "min"] = "mean") -> Vector:
        """Over the whole network, and so best kept small and rare. The mean is the centroid.

        It is billed as one round up and down a spanning tree.
        """
        if how not in ("mean", "sum", "max", "min"):
            raise unknown("reduction", how, ["mean", "sum", "max", "min"])
        shared, out = self._shared(vector, "s.reduce"), Signal(vector.segments, is_common=True)
        self._tape.add(ops.Reduce((out,), (shared.evaluated(),), how, span(shared.present)))
        return self._with_private(self._of(out), shared, vector)

    def dot(self, first: Vector, second: Vector) -> Vector:
        """Each agent's inner product of the two, as a scalar."""
        if first.segments != second.segments:
            raise InputError("s.dot needs two vectors of one width")
        signals = first.evaluated(), second.evaluated()
        return self._of(self._tape.computed(ops.Dot, SCALAR, signals))

    def sqrt(self, vector: Vector) -> Vector:
        """Of each entry."""
        return entrywise(self._tape, "sqrt", vector)

    def maximum(self, first: Vector | float, second: Vector | float) -> Vector:
        """Of each pair of entries."""
        return entrywise(self._tape, "maximum", first, second)

    def minimum(self, first: Vector | float, second: Vector | float) -> Vector:
        """Of each pair of entries."""
        return entrywise(self._tape, "minimum", first, second)

    def random(
        self,
        distribution: Literal["uniform", "normal"] = "uniform",
        *,
        like: Vector | None = None,
        common: bool = False,
    ) -> Vector:
        """Fresh random numbers: a scalar, or a vector `like` another. They are each agent's own,
        or `common` to all, and depend neither on the ranks nor on a resume."""
        if distribution not in DISTRIBUTIONS:
            raise unknown("distribution", distribution, DISTRIBUTIONS)
        self._draws += 1
        out = Signal(SCALAR if like is None else like.segments, is_common=common)
        self._tape.add(ops.Draw((out,), (), distribution, _FIRST_DRAW + self._draws))
        return self._of(out)

    def apply(
        self, function: Callable[..., np.ndarray], *vectors: Vector, width: int | None = None
    ) -> Vector:
        """Any numpy function of the vectors, each given as an array with one row an agent.

        It must treat rows separately, return a row for each, and keep no state.
        The result is like the widest of them, unless it has a `width` of its own.
        """
        out = Signal(self._result_segments(vectors, width))
        self._tape.add(ops.Apply((out,), tuple(each.evaluated() for each in vectors), function))
        return self._of(out)

    def compute(
        self,
        kernel: Any,
        *vectors: Vector,
        constants: tuple[Any, ...] = (),
        entrywise: bool = False,
        width: int | None = None,
        on_tensors: Callable[..., None] | None = None,
    ) -> Vector:
        """`apply`, compiled: numba's `kernel(out, *arrays, clock, *constants)` fills out.

        An `entrywise` kernel treats each entry by itself, and so may be given any part of them.
        On a GPU, `on_tensors` takes its place; without that, it works on copies in host memory.
        """
        out = Signal(self._result_segments(vectors, width))
        signals = tuple(each.evaluated() for each in vectors)
        is_tiled = entrywise and all(signal.width == out.width for signal in signals)
        columns = range(out.width) if is_tiled else None
        self._tape.add(ops.Compute((out,), signals, kernel, constants, on_tensors, columns=columns))
        return self._of(out)

    def _gossip(self, vector: Vector, weighting: Any, refined: str = "") -> Vector:
        mixed = shared = self._shared(vector, "an exchange")
        if self.uses_channels and shared.terms:
            return self._with_private(self._mix_copies(shared, weighting, refined), shared, vector)
        for round_ in range(self._tape.setting.gossip_rounds if shared.terms else 0):
            out = Signal(vector.segments)
            self._exchange(mixed, ops.Route(weighting, round_), out)
            mixed = self._of(out).only(shared.players)
        return self._with_private(mixed, shared, vector)

    def _exchange(self, vector: Vector, route: ops.Route, out: Signal) -> None:
        if columns := span(vector.present):
            self._tape.add(ops.Send((), inputs(vector.terms), vector.terms, route, columns=columns))
            self._tape.add(ops.Receive((out,), (), columns=columns))

    def _shared(self, vector: Vector, what: str) -> Vector:
        if self._condition and not self._condition.is_common:
            raise InputError(
                f"{what} needs all agents, so it cannot be in a branch that only some take; "
                "branch on s.random(common=True), s.number or the result of s.reduce"
            )
        return vector.weighted(not segment.private for segment in vector.segments)

    def _with_private(self, exchanged: Vector, shared: Vector, given: Vector) -> Vector:
        names = {segment.name for segment in shared.present}
        return exchanged.only(names) + given.weighted(each.private for each in given.segments)

    def _like_iterate(self, vector: Vector, what: str) -> Vector:
        if vector.segments != self._tape.segments:
            raise InputError(f"{what} needs a vector like the iterate, not one of its own width")
        return vector

    def _result_segments(self, vectors: tuple[Vector, ...], width: int | None) -> Segments:
        own = [vector.segments for vector in vectors]
        if width is None and (not own or self._tape.segments in own):
            return self._tape.segments
        return unnamed(width or max(vector.width for vector in vectors))

    def _total(self, weighted: list[tuple[float, Vector]]) -> Vector:
        nothing = Vector(self._tape, self._tape.segments, {})
        return sum((weight * vector for weight, vector in weighted), nothing)


@compiled
def _step_number(out: np.ndarray, clock: np.ndarray) -> None:
    for row in range(len(out)):
        out[row, 0] = clock[0]
