"""The values that a step's operations read and write."""

from __future__ import annotations

from typing import Any, Literal, NamedTuple

from dolmpi.engine.segments import Segments


class Signal:
    """A buffer, one row an agent, that is written once a step. One that `delays` another is the
    other's value a step earlier; the two then share a ring of buffers, and nothing is copied."""

    def __init__(
        self,
        segments: Segments,
        name: str = "",
        *,
        is_common: bool = False,
        constant: float | Literal["agent", "perron"] | None = None,
        by_link: bool = False,
    ) -> None:
        self.segments, self.name, self.width = segments, name, segments[-1].columns.stop
        self.is_common = is_common  # whether all agents are sure to hold the same
        self.constant = constant  # what it holds, if no operation writes it
        self.by_link = by_link  # a row for each message that is heard, in place of each agent
        self.is_kept = constant is not None
        self.delays: Signal | None = None
        self.ring: list[Any] = []

    def origin(self) -> tuple[Signal, int]:
        """The signal that is really written, and how many steps this one lags behind it."""
        if self.delays is None:
            return self, 0
        signal, lag = self.delays.origin()
        return signal, lag + 1

    def at(self, step: int) -> Any:
        signal, lag = self.origin()
        return signal.ring[(step - lag) % len(signal.ring)]


class Term(NamedTuple):
    signal: Signal
    times_step_size: bool


Terms = dict[Term, tuple[float, ...]]  # a weight for each segment
