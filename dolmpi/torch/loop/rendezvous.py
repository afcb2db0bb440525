"""Keeping the ranks' loops together, although each rank's script decides when it steps.

Before a step, ranks compare a few numbers. A rank that has gone on to something else, such as the
centroid or its script's end, keeps answering until the others have come too, so none waits for a
message that is never sent. All of a process's optimizers share one rendezvous, as a rank may be
at any of them. In an asynchronous run a rank reads each comparison some steps later.
"""

import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from itertools import count
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from dolmpi.errors import InputError
from dolmpi.log import log
from dolmpi.supervision.joining import join

_ENDED = "has ended", -1
_ABSENT, _BATCHES = -(2**62), -1


class Member(Protocol):
    def pooled(self) -> Any:
        """Collective: its centroid."""

    def close(self) -> None: ...


class Facts(NamedTuple):
    """What a rank knows of the step that it is about to take."""

    optimizer: int
    has_closure: int = 0
    learning_rates: int = 0  # a checksum
    has_overflowed: int = 0
    has_unused: int = 0  # parameters without a gradient
    has_new: int = 0  # trainable parameters
    has_more: int = 0  # batches
    is_ahead: int = 0  # of the comparison
    progress: int = 0  # see `Pace`


class Rendezvous:
    _open: ClassVar[dict[int, "Rendezvous"]] = {}

    @classmethod
    def of(cls, comm: Any) -> "Rendezvous":
        """Collective, the first time. It lasts until the script ends."""
        if id(comm) not in cls._open:
            cls._open[id(comm)] = cls(comm)
        return cls._open[id(comm)]

    def __init__(self, comm: Any) -> None:
        self._comm, self._connection = comm, ExitStack()
        self.world = self._connection.enter_context(join(comm))
        self._connection.enter_context(self.world.or_abort())
        self._members: dict[int, tuple[Member, weakref.ref]] = {}
        self._numbers, self._has_warned = count(), False
        self._unread: deque[Callable[[], np.ndarray]] = deque()  # comparisons
        self._has_waiter = False
        self.progress = 0  # the greatest, as last read
        self.world.at_exit(self._leave)

    def add(self, member: Member, owner: object) -> int:
        """Collective: the member's number. Those whose owners are gone on all ranks are closed."""
        gone = {number for number, (_, known) in self._members.items() if known() is None}
        for number in sorted(set.intersection(*self.world.allgather(gone))):
            self.remove(number)
        self._members[number := next(self._numbers)] = member, weakref.ref(owner)
        return number

    def remove(self, number: int) -> None:
        self._members.pop(number)[0].close()

    def step(self, own: Facts, lag: int = 0) -> tuple[Facts, Facts] | None:
        """The least and the greatest of all ranks' facts; or None, if a rank takes no step.

        With a `lag`, it waits only for the comparison that many before, and gives its own facts.
        """
        lag *= not self._has_waiter
        own = own._replace(is_ahead=bool(lag) and own.optimizer != _BATCHES)
        values = np.array([_ABSENT, *own, *(-value for value in own)], np.int64)
        self._unread.append(self.world.start_maximum(values))
        agreed = self._read(lag)
        return (own, own) if lag else agreed

    def most_batches(self, left: int, lag: int = 0) -> int:
        """The most that any rank knows it has left; or 0, if one has left its loop."""
        agreed = self.step(Facts(_BATCHES, has_more=left), lag)
        return agreed[1].has_more if agreed else 0

    def meet(self, purpose: str, number: int = -1) -> None:
        """Wait until no rank steps. All must have come for this purpose, or have ended."""
        wishes = self._wait((purpose, number))
        for rank, wish in enumerate(wishes):
            if wish != (purpose, number) and not (wish == _ENDED and purpose == "calls centroid"):
                raise InputError(
                    f"rank {self.world.rank} {purpose}, while rank {rank} {wish[0]}"
                    f"{' on another optimizer' * (wish[0] == purpose)}; every rank must do the same"
                )

    def _leave(self) -> None:
        """As the script ends. Until all have, this rank still gives its part of a centroid."""
        while wishes := set(self._wait(_ENDED)) - {_ENDED}:
            if len(wishes) == 1 and (wish := wishes.pop())[0] == "calls centroid":
                self._members[wish[1]][0].pooled()
        for number in list(self._members):
            self.remove(number)
        del self._open[id(self._comm)]
        self._connection.close()

    def _read(self, lag: int) -> tuple[Facts, Facts] | None:
        """All comparisons but the last so many. Gives the last one's facts, as `step` does."""
        agreed, count = None, len(Facts._fields)
        while len(self._unread) > lag:
            waiting, *found = self._unread.popleft()().tolist()
            self._has_waiter, agreed = waiting != _ABSENT, None
            if not self._has_waiter:
                agreed = Facts(*(-value for value in found[count:])), Facts(*found[:count])
                _refuse_disorder(*agreed)
                self.progress = agreed[1].progress or self.progress
        return agreed

    def _wait(self, wish: tuple[str, int]) -> list[tuple[str, int]]:
        rank, nothing = self.world.rank, [_ABSENT] * 2 * len(Facts._fields)
        self._read(lag=0)
        is_first, self._has_waiter = True, False
        while (found := self._compare(rank, nothing))[1] != _ABSENT:
            if is_first and found[0] == rank and not self._has_warned:
                log.warning(
                    f"rank {rank} {wish[0]} while others still step. Their steps are skipped, as "
                    "the model would forget its data. If loaders differ in length, loop over "
                    "optimizer.batches(loader)"
                )
            is_first = False
        waited, wishes = zip(*self.world.allgather((not is_first, wish)), strict=True)
        self._has_warned |= any(waited)
        return list(wishes)

    def _compare(self, waiting: int, values: Sequence[int]) -> list[int]:
        return self.world.maximum(np.array([waiting, *values], np.int64)).tolist()


def _refuse_disorder(least: Facts, most: Facts) -> None:
    if least.optimizer == _BATCHES != most.optimizer:
        raise InputError("every rank must loop over optimizer.batches(), and step as often")
    if (least.optimizer, least.has_closure) != (most.optimizer, most.has_closure):
        raise InputError("ranks must step their optimizers in one order, and alike")
    if least.is_ahead != most.is_ahead:
        raise InputError("all ranks must load a state, or add parameters, before the same step")
