"""The steps at which a run is recorded, and those at which it is evaluated."""

import dataclasses
import math
from itertools import count

from dolmpi.algorithms import Algorithm
from dolmpi.algorithms.adaptive.gossip import planned_rounds
from dolmpi.errors import InputError
from dolmpi.network import Network
from dolmpi.network.compression import is_sparse
from dolmpi.problems.base import Block
from dolmpi.spec.spec import MonitorOptions, Settings

MOST_RECORDS = 10_000_000
_USUAL_ROWS = 2500
_SMALL_TABLE = 10_000_000  # rows times unknowns, which take some milliseconds to evaluate
_PACKET_BYTES, _ROWS_A_RECORD, _MONITOR_SHARE = 1500, 3, 0.07
_SPARSE_SHARE = 0.05  # of the entries, which a sparse message is taken to have
_RESOLUTION = 50  # where records thin out, the next is within a 50th of the steps so far


def complete(
    options: MonitorOptions, block: Block, settings: Settings, fewest: float = 0
) -> MonitorOptions:
    """The options with `every` filled in: sparser where records are large or would be many,
    and at least the `fewest` steps.

    It stays open where the run's length is unknown, and records then thin out as it goes.
    """
    every, steps = options.every, settings.most_steps
    if not every:
        if not settings.is_fixed and not options.evaluate_every and block.open_ended and not fewest:
            return options
        least = max(100 if _is_large(block) else 10, steps / _USUAL_ROWS * settings.is_fixed)
        every = max(_round_number(least), 10 * math.ceil(fewest / 10))
        every = math.gcd(every, options.evaluate_every or 0)
        every = (options.evaluate_every or every) if every < fewest else every
    if (settings.steps or 0) // every > MOST_RECORDS:
        raise InputError(f"the history would pass {MOST_RECORDS:,} rows; raise monitor.every")
    if (options.evaluate_every or 0) % every:
        raise InputError(f"monitor.evaluate_every must be a multiple of every, which is {every}")
    return dataclasses.replace(options, every=every)


def least_for_traffic(block: Block, network: Network, algorithm: Algorithm) -> float:
    """The steps between records at which they add little to compressed exchanges. A record and
    its evaluation move a few whole rows for each agent, unless those fit in a packet."""
    if not network.options.compression or block.shared * block.start.itemsize <= _PACKET_BYTES:
        return 0
    links = sum(len(turn.values) - turn.agents for turn in network.turns) / len(network.turns)
    rounds = network.options.gossip_rounds / network.options.local_steps
    rounds *= (
        2 * planned_rounds(network) if algorithm.mu_x is None else 1 + bool(algorithm.tracking)
    )
    rows = rounds * network.codec_bytes * links / network.agents
    rows *= _SPARSE_SHARE if is_sparse(network.options.compression) else 1
    return _ROWS_A_RECORD / _MONITOR_SHARE / rows if rows else 0


class Spacing:
    """It depends on nothing but the step."""

    def __init__(self, block: Block, options: MonitorOptions, tests_tol: bool) -> None:
        self._block, self._options, self._tests_tol = block, options, tests_tol
        self._least = 10 if _is_large(block) else 1
        dataset = getattr(block, "dataset", None)
        entries = dataset.counts.sum() * block.start.shape[1] if dataset else math.inf
        self._checks_early = entries <= _SMALL_TABLE and not options.every
        self._checks = 0, 0  # the last two that were worked out

    def every(self, step: int) -> tuple[int, float]:
        """The steps between the records that follow `step`, and up to which step that holds."""
        if self._options.every:
            return self._options.every, math.inf
        every = self._least
        while (end := _RESOLUTION * (wider := _round_number(every + 1))) <= step:
            every = wider
        return every, end

    def is_recorded(self, step: int) -> bool:
        return step % self.every(step)[0] == 0

    def is_check(self, step: int) -> bool:
        return not step or self.next_check(step - 1) == step

    def next_record(self, step: int) -> int:
        every, _ = self.every(step)
        return (step // every + 1) * every

    def records(self, steps: int) -> int:
        """How many a run of so many steps has."""
        rows, step = 1, 0
        while step < steps:
            every, end = self.every(step)
            rows, step = rows + (int(min(end, steps)) - step) // every, int(min(end, steps))
        return rows

    def next_check(self, step: int) -> float:
        """The first step after `step` at which all ranks pause, to evaluate or to test `tol`."""
        if not self._block.evaluation_cost and not self._tests_tol:
            return math.inf
        if fixed := self._options.evaluate_every:
            return (step // fixed + 1) * fixed
        if step < self._checks[0]:
            self._checks = 0, 0
        while (check := self._checks[1]) <= step:
            self._checks = check, self.next_record(check + math.ceil(self._gap(check)) - 1)
        return self._checks[1]

    def _gap(self, step: int) -> float:
        """Checks take a small share of the time. With `tol`, a run stops within 5% of the step
        that met it, unless a check costs more than those steps."""
        block = self._block
        cost = block.evaluation_cost
        if self._tests_tol:
            passes = max(cost - block.pause_cost, 1)
            return max(step / _RESOLUTION, min(step / 20, 20 * cost), passes)
        if step < 2 * cost and self._checks_early:  # so that a short solve, too, has a curve
            return min(max(2 * step, 1), 2 * cost - step)
        return max(step / 20, min(max(step, 2 * cost), 20 * cost), 1)


def _is_large(block: Block) -> bool:
    return block.site.agents * block.start.shape[1] > 100_000


def _round_number(least: float) -> int:
    numbers = (digit * 10**power for power in count() for digit in (1, 2, 5))
    return next(number for number in numbers if number >= least)
