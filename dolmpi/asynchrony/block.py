"""A problem's block as an asynchronous run sees it."""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any

import numpy as np

from dolmpi.asynchrony.delays import Delays
from dolmpi.asynchrony.gossip import LateCommunicator
from dolmpi.asynchrony.gradients import SkippedGradients, StaleGradients
from dolmpi.asynchrony.workers import SimulatedWorker, ThreadWorker, Worker
from dolmpi.engine.jit.calls import Op
from dolmpi.engine.machine import Machine, Query
from dolmpi.engine.prefixes import prefixed, unprefixed
from dolmpi.network import Network
from dolmpi.problems.base import Block

# These read no data that a gradient in the background may be using. All other methods wait for it.
# A block whose `precondition` does anything has no gradients in the background.
_INDEPENDENT = {"columns", "query", "split", "track", "consider", "precondition"}


class AsynchronousBlock:
    """It has the block's own attributes, and gives steps stand-ins for late gradients."""

    affine, joint = False, True  # a job is always for whole gradients, at the points themselves
    source: StaleGradients | SkippedGradients

    def __init__(self, block: Block, network: Network) -> None:
        vars(self).update(inner=block, _options=network.options, late=None)
        if self._options.simulates_delays or block.open_ended:
            vars(self)["device"] = None  # stand-ins are in host memory
        if block.evaluation_cost and block.open_ended:  # an evaluation waits for every agent
            least = block.pause_cost + 2 * self._options.most_staleness
            vars(self)["evaluation_cost"] = max(block.evaluation_cost, least)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.inner, name)
        if not callable(found) or name in _INDEPENDENT or "source" not in vars(self):
            return found

        @wraps(found)
        def joined(*args: Any, **keywords: Any) -> Any:
            self.source.worker.join()
            return found(*args, **keywords)

        return joined

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.inner, name, value)

    def attach(self, machine: Machine) -> None:
        communicator: Any = machine.combiner
        block, options, costs = self.inner, self._options, communicator.costs
        site, staleness = block.site, options.most_staleness
        late = communicator if isinstance(communicator, LateCommunicator) else None
        limit = late.staleness if late else np.full(len(site.hosted), staleness)
        source: Any
        if options.simulates_delays:
            worker: Worker = SimulatedWorker(site, Delays(options, site.seed))
            source = StaleGradients(block, worker, limit, machine, costs)
        elif block.open_ended:
            worker = ThreadWorker(site) if site.world.size > 1 else Worker(site)
            source = StaleGradients(block, worker, limit, machine, costs)
        else:
            source = SkippedGradients(block, late.is_behind if late else bool, staleness, costs)
        vars(self).update(source=source, late=late)

    def gradients(self, queries: Sequence[Query]) -> list[Op]:
        return self.source.ops(queries)

    def adapt(self, rows: Any, directions: Any, step_sizes: Callable[[], list[float]]) -> list[Op]:
        return self.source.adapt(rows, directions, step_sizes)

    def state(self) -> dict[str, np.ndarray]:
        """Collective. Messages on their way are first received."""
        state = self.inner.state()
        own = prefixed("stale.", self.source.state() if "source" in vars(self) else {})
        own |= prefixed("late.", self.late.rows() if self.late else {})
        return state | {name: rows.copy() for name, rows in own.items()}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        """Collective."""
        self.source.restore(unprefixed("stale.", state))
        if self.late:
            self.late.restore_rows(unprefixed("late.", state))
        own = (name for name in state if not name.startswith(("stale.", "late.")))
        self.inner.restore({name: state[name] for name in own})

    def stragglers(self) -> dict[str, np.ndarray]:
        """Collective: see `Result.stragglers`."""
        tally, worker = self.source.tally, self.source.worker
        own = np.full((len(tally), 1), worker.seconds / max(worker.jobs, 1) / len(tally))
        messages = self.late.rows()["tally"] if self.late else np.zeros((len(tally), 2))
        everyone = np.concatenate(
            self.inner.site.world.allgather(np.hstack([tally, messages, own]))
        )
        fresh, stale, oldest, steps, due, late, seconds = everyone.T
        return {
            "gradients": fresh.astype(int),
            "stale_steps": stale / np.maximum(steps, 1),
            "oldest": oldest.astype(int),
            "late_messages": late / np.maximum(due, 1),
            **({} if self._options.simulates_delays else {"seconds_a_gradient": seconds}),
        }

    def close(self) -> None:
        if "source" in vars(self):
            self.source.worker.close()
        self.inner.close()
