"""Who computes a rank's gradients, and when they count as ready."""

import math
import statistics
import sys
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

import numpy as np

from dolmpi.asynchrony.delays import Delays
from dolmpi.problems.site import Site

Job = Callable[[], None]

_SLOW, _JITTER_SECONDS = 2, 1e-3  # a gradient is late after twice the usual time, and this
_SWITCH_SECONDS = 1e-4  # how long a gradient in Python may keep the GIL from the steps


class Worker:
    """This one is never late. `due` has the count at which each hosted agent's job is ready."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self.due = np.zeros(len(site.hosted), np.int64)
        self.seconds, self.jobs = 0.0, 0  # in this process, if the clock counts

    def idle(self, is_busy: np.ndarray) -> np.ndarray:
        """The agents that can begin a job."""
        return ~is_busy

    def begin(self, job: Job, rows: np.ndarray, counts: np.ndarray) -> None:
        self.timed(job)

    def timed(self, job: Job) -> None:
        began = time.perf_counter()
        job()
        self.seconds, self.jobs = self.seconds + time.perf_counter() - began, self.jobs + 1

    def ready(self, counts: np.ndarray, is_needed: np.ndarray, is_patient: bool) -> np.ndarray:
        """The agents whose jobs are done. It waits for those that are needed, and, if it is
        patient, a while for the others."""
        return (self.due <= counts) | is_needed

    def is_slow(self) -> np.ndarray:
        """Collective: by hosted agent, whether its gradients take far longer than is usual."""
        return np.zeros(len(self.due), bool)

    def join(self) -> None:
        """Wait until no job is using the problem."""

    def close(self) -> None:
        pass


class SimulatedWorker(Worker):
    def __init__(self, site: Site, delays: Delays) -> None:
        super().__init__(site)
        self._delays, self._agents = delays, np.array(site.hosted)

    def begin(self, job: Job, rows: np.ndarray, counts: np.ndarray) -> None:
        job()
        self.due[rows] = counts[rows] + self._delays.of_gradients(self._agents[rows], counts[rows])

    def is_slow(self) -> np.ndarray:
        return self._delays.is_slow(self._agents)


class ThreadWorker(Worker):
    """One thread for all of a rank's agents, whose functions thus never run side by side."""

    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._pool = ThreadPoolExecutor(1, "dolmpi-gradients")
        self._future: Future | None = None
        self._latest: deque[float] = deque(maxlen=5)  # jobs' seconds
        self._usual, self._was_on_time = math.inf, True
        self._switch_seconds = sys.getswitchinterval()
        sys.setswitchinterval(_SWITCH_SECONDS)

    def idle(self, is_busy: np.ndarray) -> np.ndarray:
        return np.full(len(is_busy), not is_busy.any())

    def begin(self, job: Job, rows: np.ndarray, counts: np.ndarray) -> None:
        self._future = self._pool.submit(self._work, job, np.geterr())

    def ready(self, counts: np.ndarray, is_needed: np.ndarray, is_patient: bool) -> np.ndarray:
        if future := self._future:
            if is_patient:
                # One that is known to be slow keeps only half the pace, so that nobody waits.
                seconds = self._deadline() if self._was_on_time else self._usual / 2
                wait([future], None if seconds == math.inf else seconds)
                self._was_on_time = False
            if future.done() or is_needed.any():
                self._future = None
                future.result()
                self._was_on_time = self._latest[-1] <= self._deadline()
        return np.full(len(counts), self._future is None)

    def is_slow(self) -> np.ndarray:
        own = statistics.median_low(self._latest or [math.inf])
        self._usual = statistics.median_low(self._site.world.allgather(own))
        return np.full(len(self.due), own > self._deadline())

    def join(self) -> None:
        wait([self._future] if self._future else [])

    def close(self) -> None:
        self._pool.shutdown()
        sys.setswitchinterval(self._switch_seconds)

    def _deadline(self) -> float:
        return _SLOW * self._usual + _JITTER_SECONDS

    def _work(self, job: Job, errors: Any) -> None:
        before = self.seconds
        with np.errstate(**errors):
            self.timed(job)
        self._latest.append(self.seconds - before)
