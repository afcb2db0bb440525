"""Keeping an asynchronous run as stable as a synchronous one."""

import copy
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from dolmpi.algorithms.adaptive import saving
from dolmpi.algorithms.adaptive.saving import ByAgent
from dolmpi.algorithms.controller import Common, Controller, Controls, Rows, Verdict

_WINDOW = 32  # steps
_GROWTH = 5**2  # of a window's squared move, over the least so far
_PATIENCE = 40  # windows without a new least, if gradients are exact
_CUT = 4


@dataclass
class _Watch:
    iterates: ByAgent  # at the window's beginning
    recent: np.ndarray  # the last windows' squared moves, as one alone may be short by chance
    least: float = math.inf
    windows: int = 0  # since then


class Guard:
    """Adds pauses to a controller, at which ranks learn how long a gradient usually takes. If it
    `watches`, it also cuts the staleness whenever the moves grow or stop shrinking, and so a run
    that lateness unsettles ends in lock-step. Late messages can do that quickly, so there it takes
    the window back as well."""

    def __init__(self, controller: Controller, controls: Controls, watches: bool) -> None:
        self._controller, self._controls, self._watches = controller, controls, watches
        self.step_sizes = controller.step_sizes
        block: Any = controls.block
        self._source, self._late = block.source, block.late
        self._watch = _Watch(controls.program.state()["z"].copy(), np.zeros(3))
        self._safe = copy.deepcopy(self._live())

    def next_pause(self, step: int) -> float:
        return min(self._controller.next_pause(step), _next_pause(step))

    def pause(self, step: int) -> Verdict | None:
        if step == _next_pause(step - 1):
            self._source.worker.is_slow()
            if self._watches and step % _WINDOW == 0 and self._source.staleness[0]:
                self._end_window()
            elif step == 1:
                self._safe = copy.deepcopy(self._live())
        is_its_own = self._controller.next_pause(step - 1) == step
        return self._controller.pause(step) if is_its_own else None

    def state(self) -> tuple[Rows, Common]:
        (rows, common), own = self._controller.state(), saving.saved({"guard": self._watch})
        return rows | own[0] | self._safe, common | own[1]

    def restore(self, rows: Rows, common: Common) -> None:
        self._safe = {name: rows.pop(name) for name in self._safe if name in rows}
        own = [
            {key: each.pop(key) for key in list(each) if "guard." in key} for each in (rows, common)
        ]
        saving.load({"guard": self._watch}, *own)
        self._controller.restore(rows, common)

    @np.errstate(all="ignore")
    def _end_window(self) -> None:
        controls, watch = self._controls, self._watch
        z = controls.program.state()["z"].copy()
        squares = [(each.astype(float) ** 2).sum(axis=1) for each in (z - watch.iterates, z)]
        move, size = controls.reduce(np.stack(squares, axis=1))
        rounding = (1e3 * float(np.finfo(z.dtype).eps)) ** 2 * size
        watch.iterates, watch.recent = z, np.append(watch.recent[1:], move)
        level = float(watch.recent.max(initial=rounding))
        watch.windows = (watch.windows + 1) * bool(watch.least <= level > rounding)
        watch.least = min(watch.least, level)
        is_stuck = watch.windows > _PATIENCE and not controls.block.noisy
        has_grown, live = not level <= max(_GROWTH * watch.least, rounding), self._live()
        if has_grown and live.keys() == self._safe.keys() and live:
            for name, rows in live.items():
                rows[:] = self._safe[name]
            watch.iterates, watch.recent = live["safe/z"].copy(), np.zeros(len(watch.recent))
            level = math.inf
        if has_grown or is_stuck:
            self._source.staleness //= _CUT
            watch.least, watch.windows = level, 0
        self._safe = copy.deepcopy(live)

    def _live(self) -> Rows:
        """Collective: all that going back would overwrite."""
        if not self._late:
            return {}
        travelling = {name: own for name, own in self._late.rows().items() if name != "tally"}
        rows = self._controls.program.state() | travelling
        return {f"safe/{name}": own for name, own in rows.items()}


def _next_pause(step: int) -> int:
    """At powers of two, and then at each window's end."""
    return 1 << max(step, 0).bit_length() if step < _WINDOW else (step // _WINDOW + 1) * _WINDOW
