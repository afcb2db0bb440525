"""What all algorithms share: step sizes, and the estimator and corrections that they compose."""

from dataclasses import KW_ONLY, Field, dataclass, replace
from typing import Any, ClassVar

from dolmpi.algorithms.adaptive.watcher import Watcher
from dolmpi.algorithms.controller import Controller, Controls, FixedSchedule
from dolmpi.algorithms.schedules import Schedule
from dolmpi.engine.recording import record
from dolmpi.engine.segments import Segment
from dolmpi.engine.step import Step
from dolmpi.engine.tape import Setting
from dolmpi.engine.vector import Players, Vector
from dolmpi.errors import InputError
from dolmpi.network import Network
from dolmpi.options import option
from dolmpi.sets import ConstraintSet

_COMPOSED: tuple[tuple[str, Any, str], ...] = (
    ("tracking", False, "descend"),
    ("exact_diffusion", False, "descend"),
    ("storm", None, "estimate"),
)


@dataclass(frozen=True)
class Algorithm(Schedule):
    """The base of all algorithms. Subclass it as a frozen dataclass, and write `step`.

    Further fields become keys of a spec's [algorithm]. The recursions in this reference write z for
    (x, y), F for the field (grad x, -grad y), and W for A.T, which mixes the neighbours' rows.

    Examples:
        >>> class Plain(dm.Algorithm):
        ...     def step(self, s, z):
        ...         return self.descend(s, z, self.estimate(s, z))
        >>> dm.solve(dm.NonconvexPL(), Plain(0.02), steps=500).metrics["mse"] < 0.01
        True
    """

    kind: ClassVar[str]

    _: KW_ONLY
    tracking: bool | None = option(None, "track the pooled direction, which removes the bias")
    exact_diffusion: bool | None = option(None, "remove the bias with no second message")
    correction_rate: float | None = option(
        None, "how fast exact diffusion learns; else by the network", above=0, at_most=1
    )
    storm: float | None = option(
        None, "variance reduction: the fresh gradient's weight beta", above=0, at_most=1
    )

    def __post_init__(self) -> None:
        if any(isinstance(value, Field) for value in vars(type(self)).values()):
            raise InputError(
                f"{type(self).__name__} has options, so it needs @dataclass(frozen=True) above it, "
                "and a type for each option"
            )
        super().__post_init__()

    def step(self, s: Step, z: Vector) -> Vector:
        """The agents' next iterates, from their present ones."""
        raise InputError(f"{type(self).__name__} needs a method step(self, s, z)")

    def record(self, s: Step, z: Vector) -> Vector:
        """`step`, refusing a key that it ignores. Each of these keys needs a memory."""
        following = self.step(s, z)
        for key, off, means in _COMPOSED:
            if getattr(self, key) and (s.noisy or key != "storm"):
                plain = s.blank()
                replace(self, **{key: off}).step(plain, plain.memory("z"))
                if plain.memories.keys() == s.memories.keys():
                    name = type(self).__name__
                    raise InputError(f"{name} ignores {key}: its step never calls self.{means}")
        return following

    @property
    def is_steered(self) -> bool:
        """Whether its controller judges the run, from divergence to the default test."""
        return self.schedule == "adaptive"

    def describe(self, noisy: bool = True) -> str:
        """The operations of one step on a problem in x and y, a line each.

        Examples:
            >>> print(dm.DGDA().describe())
            v1 = gradient(z)
            send z + (-1, 1) mu v1, to combine
            v2 = receive()
            keep z = v2
        """
        segments = Segment("x", range(1), (1,)), Segment("y", range(1, 2), (1,), sign=-1)
        return str(record(self.record, Setting(segments, noisy)))

    @property
    def may_adapt(self) -> bool:
        """Whether all is left open that the default solver sets."""
        return False

    def controller(self, controls: Controls) -> Controller:
        """Collective: what sets the step sizes as the run goes."""
        schedule = FixedSchedule(self, controls.network, controls.block.segments)
        return Watcher(schedule, controls) if self.is_steered else schedule

    def estimate(self, s: Step, z: Vector, players: Players = "xy") -> Vector:
        """The field at z: one sample's, or with `storm` (Cutkosky and Orabona, 2019)

        g = F(z; sample) + (1 - beta) (g_old - F(z_old; sample)),  at first g = F(z; sample).
        """
        if self.storm is None or not s.noisy:
            return s.field(z, players=players)
        decay = 1 - self.storm
        news = s.field((1, z), (-decay, s.previous("estimated_at", z)), players=players)
        old = s.memory("estimate", start=news / self.storm)
        return s.keep(old, (news + decay * old).only(players))

    def descend(self, s: Step, z: Vector, direction: Vector) -> Vector:
        """Adapt, combine and project: project(W (z - mu g)), with W = A.T.

        Tracking first replaces g by v = W (v_old + g - g_old). Exact diffusion (Yuan, Ying, Zhao
        and Sayed, 2019) replaces W phi by u = (I + W) (phi + u_old - phi_old) / 2.
        A `correction_rate` below 1 slows the change of u_old - phi_old, which makes it stable with
        local steps (Alghunaim, 2023), and on networks that are directed or change.
        """
        if self.tracking:
            direction = self.track(s, direction)
        adapted = z - s.mu * direction
        if not self.exact_diffusion:
            return s.project(s.combine(adapted))
        correction = s.memory("correction")
        corrected = (adapted + correction).only(direction.players)
        combined = (corrected + s.combine(corrected)) / 2
        rate = self.correction_rate or 1.0
        s.keep(
            correction,
            rate * (combined - adapted) + (1 - rate) * correction.only(corrected.players),
        )
        return s.project(combined)

    def track(self, s: Step, direction: Vector) -> Vector:
        """Each agent's running estimate of the centroid of `direction`."""
        lead = s.memory("tracker_lead")  # v_old - g_old
        tracker = s.combine((direction + lead).only(direction.players), conserving=True)
        s.keep(lead, tracker - direction)
        return tracker

    def check_codec(self, network: Network) -> None:
        """Refuse a compression, by its measured error, that no damping would make work."""

    def runs_on(self, network: Network, sets: tuple[ConstraintSet | None, ...]) -> Network:
        """The network to combine over. Refuses a pairing that cannot work."""
        if self.tracking and self.exact_diffusion:
            raise InputError("tracking and exact_diffusion remove the same bias: choose one")
        if self.exact_diffusion and network.is_random and not network.is_balanced:
            raise InputError(
                "exact_diffusion cannot work where links fail and A is unbalanced, as on most "
                "directed graphs; use tracking"
            )
        return network
