"""A DataLoader's worker processes, made fit for runs that stop and resume."""

import copy
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from functools import partial

from torch.utils.data import DataLoader


def with_resumable_workers(loader: DataLoader) -> DataLoader:
    """A copy. Persistent workers would be seeded only once, and serve only one stream."""
    loader = copy.copy(loader)
    begin = partial(_outlive_stop_signals, loader.worker_init_fn)
    vars(loader).update(persistent_workers=False, worker_init_fn=begin)
    return loader


def _outlive_stop_signals(users_own: Callable[[int], None] | None, worker: int) -> None:
    """Terminals and schedulers signal every process, but the run needs batches until it saves."""
    for number in (signal.SIGINT, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    threading.Thread(target=_end_on_parents_term, daemon=True).start()
    if users_own:
        users_own(worker)


def _end_on_parents_term() -> None:
    parent = multiprocessing.parent_process()
    while parent and signal.sigwaitinfo([signal.SIGTERM]).si_pid != parent.pid:
        pass
    os._exit(0)
