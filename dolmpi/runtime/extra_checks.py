"""Tests of `tol` between the sparse checks of a compressed run, so that it stops soon after it
could. One that fails leaves no trace, so a resumed run has the history of an unbroken one."""

import math
from collections.abc import Callable
from itertools import islice

from dolmpi.problems.base import Block
from dolmpi.runtime.monitor import Monitor
from dolmpi.runtime.result import Ending
from dolmpi.spec.spec import Spec

_TRIES = 4  # at most, between two checks


class ExtraChecks:
    """The methods are collective."""

    def __init__(self, monitor: Monitor, block: Block, spec: Spec) -> None:
        self._monitor, self._block, self._tol = monitor, block, spec.settings.tol
        self._is_wanted = bool(spec.network.options.compression and self._tol and not block.noisy)
        self._plan: tuple[object, range] = None, range(0)  # with the check that it leads up to

    def next_after(self, step: int) -> float:
        """From where the residual would meet `tol` if it fell as it did between the last checks."""
        if not self._is_wanted:
            return math.inf
        spacing, world = self._monitor.spacing, self._block.site.world
        if self._plan[0] != (check := spacing.next_check(step)):
            self._plan = check, world.broadcast(None if world.rank else self._forecast(int(check)))
        return next((own for own in self._plan[1] if own > step), math.inf)

    def make(self, step: int, evaluate: Callable[[], Ending | None]) -> Ending | None:
        """Only rank 0's ending counts."""
        monitor, history = self._monitor, self._monitor.history
        if monitor.spacing.is_recorded(step):
            return None
        parts, latest, checked_at = len(history.parts), dict(history.latest), monitor.checked_at
        if not (ending := self._block.site.world.broadcast(evaluate())):
            del history.parts[parts:]
            history.latest, monitor.checked_at = latest, checked_at
        return ending

    def _forecast(self, check: int) -> range:
        parts, name = self._monitor.history.parts[::-1], self._block.residual
        rows = (
            row for own in parts for row in zip(own["step"][::-1], own[name][::-1], strict=True)
        )
        known = list(islice((row for row in rows if math.isfinite(row[1])), 2))
        if len(known) < 2 or not self._tol or not self._tol < known[0][1] < known[1][1] * 0.99:
            return range(0)
        (last, now), (first, before) = known
        steps = (last - first) * math.log(now / self._tol) / math.log(before / now)
        return range(int(last + 1.05 * steps) + 1, check, int(check - last) // _TRIES + 1)
