import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

from dolmpi.comm.world import World
from dolmpi.data.dataset import load
from dolmpi.data.options import TableOptions


class ThreadWorld(World):
    """Ranks as threads. Messages are pickled, as MPI's are, and kept in `sent`."""

    def __init__(self, rank, slots, barrier, sent):
        self.rank, self.size = rank, len(slots)
        self.slots, self.barrier, self.sent = slots, barrier, sent

    def allgather(self, value):
        self.slots[self.rank] = pickle.dumps(value)
        self.sent.append(self.slots[self.rank])
        self.barrier.wait()
        messages = list(self.slots)
        self.barrier.wait()
        return [pickle.loads(message) for message in messages]

    def scatter(self, values):
        assert (values is None) == (self.rank > 0)
        return self.allgather(values)[0][self.rank]


def load_on_ranks(ranks, data, agents=4, target="auto", group=None, seed=0, sent=None, **keys):
    slots, barrier = [None] * ranks, threading.Barrier(ranks, timeout=60)

    def run(rank):
        world = ThreadWorld(rank, slots, barrier, [] if sent is None else sent)
        try:
            options = TableOptions(data=data, **keys)
            return load(options, world, agents, seed, target=target, group=group)
        except threading.BrokenBarrierError:
            return None  # another rank raises the cause
        except Exception:
            barrier.abort()
            raise

    with ThreadPoolExecutor(ranks) as pool:
        return list(pool.map(run, range(ranks)))


@pytest.fixture(scope="session")
def on_ranks():
    return load_on_ranks


@pytest.fixture(scope="session")
def loaded():
    return lambda data, agents=1, **keys: load_on_ranks(1, data, agents, **keys)[0]


@pytest.fixture
def from_text(tmp_path, loaded):
    def read(text, **keys):
        (tmp_path / "table.csv").write_text(text, encoding="utf-8")
        return loaded(tmp_path / "table.csv", **keys)

    return read


@pytest.fixture
def people():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "age": rng.integers(18, 80, 60),
            "net income": rng.normal(5000, 900, 60).round(2),
            "city": rng.choice(["Oslo", "New York", "Lima"], 60),
            "bought": rng.choice(["yes", "no"], 60),
        }
    )
    frame.loc[[3, 17], "net income"] = np.nan
    return frame
