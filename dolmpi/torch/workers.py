"""A DataLoader's worker processes, made fit for runs that stop and resume.

Terminals and schedulers signal every process of a job, but the run needs batches until it has
saved. So workers start with the stop signals blocked, which lasts through fork and exec, and their
parent ends them through a pipe.
"""

import copy
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from multiprocessing import connection, forkserver, resource_tracker, util
from typing import Any

from torch.utils.data import DataLoader

_STOP_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGUSR1
_START_SECONDS = 30
_TORCH_ITER = DataLoader.__iter__

# Workers die with their fork server. Python's own may be running already, with nothing blocked,
# and it also starts the user's other processes, which must still heed signals.
_FORK_SERVER = forkserver.ForkServer()
_FORK_SERVER.set_forkserver_preload(["torch"])


def iterate(loader: Iterable[Any]) -> Iterator[Any]:
    """`iter(loader)`, also for a subclass of DataLoader that starts its workers by itself."""
    if not isinstance(loader, DataLoader):
        return iter(loader)
    return _start(loader, _TORCH_ITER if type(loader).__iter__ is DataLoader.__iter__ else iter)


@contextmanager
def protected_workers() -> Iterator[None]:
    """Inside, this holds for every DataLoader, such as one in a generator or in `metrics()`."""
    with _replaced(DataLoader, "__iter__", lambda loader: _start(loader, _TORCH_ITER)):
        yield


def _start(loader: DataLoader, make_iterator: Callable[[Any], Iterator[Any]]) -> Iterator[Any]:
    if not loader.num_workers:
        return make_iterator(loader)
    receiver, sender = multiprocessing.Pipe(duplex=False)
    loader = copy.copy(loader)
    initialise = partial(_initialise_worker, receiver, loader.worker_init_fn)
    # Persistent workers would be seeded only once, and serve only one stream.
    vars(loader).update(persistent_workers=False, worker_init_fn=initialise)
    if (loader.multiprocessing_context or multiprocessing).get_start_method() != "fork":
        with _stop_signals_blocked():  # apart, because starting the tracker unblocks two of them
            resource_tracker.ensure_running()
    connect, others = _FORK_SERVER.connect_to_new_process, multiprocessing.active_children()
    with _stop_signals_blocked(), _replaced(forkserver, "connect_to_new_process", connect):
        batches = make_iterator(loader)
    workers = [each for each in multiprocessing.active_children() if each not in others]
    # This runs when the iterator is dropped, or else at exit: before multiprocessing removes the
    # semaphores that a worker which is still starting will look for.
    util.Finalize(batches, _end_workers, (receiver, sender, workers), exitpriority=1)
    return batches


def _end_workers(
    receiver: connection.Connection, sender: connection.Connection, workers: list[Any]
) -> None:
    with receiver, sender:
        sender.send_bytes(b"")
    for worker in workers:
        worker.join(_START_SECONDS)


def _initialise_worker(
    receiver: connection.Connection, worker_init_fn: Callable[[int], None] | None, worker: int
) -> None:
    def exit_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        connection.wait([receiver, parent.sentinel])
        os._exit(0)

    threading.Thread(target=exit_with_parent, daemon=True).start()
    if worker_init_fn:
        worker_init_fn(worker)


@contextmanager
def _stop_signals_blocked() -> Iterator[None]:
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def _replaced(owner: object, name: str, value: object) -> Iterator[None]:
    before = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, before)
