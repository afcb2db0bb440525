"""Streams of batches: whole epochs, from any kind of loader, and the same after a break."""

import itertools
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, strategies
from torch_cases import Pair, data, shard, shuffling, torch

from dolmpi.torch.batches import AgentData, Stream
from dolmpi.torch.containers import copy_to
from dolmpi.torch.randomness import Randomness

TEN = data.TensorDataset(torch.arange(10))


class Endless(data.IterableDataset):
    def __iter__(self):
        return (torch.rand(2) for _ in itertools.count())


LOADERS = {
    "shuffled": shuffling,
    "own generator": lambda k: shuffling(k, generator=torch.Generator()),
    "distributed": lambda k: data.DataLoader(
        shard(k), 2, sampler=data.DistributedSampler(shard(k), 2, 1)
    ),
    "iterable": lambda k: data.DataLoader(Endless(), 2),
    "generator": lambda k: (torch.rand(2) for _ in range(3)),
    "cycle": lambda k: itertools.cycle(shuffling(k)),
}


def source(loader, agent=1):
    return AgentData(loader, agent, Randomness(0, []))


def drawn(stream, count):
    return [stream.draw().tolist() for _ in range(count)]


def check_break(loader, at):
    broken = Stream(source(loader), 1)
    drawn(broken, at)
    resumed = Stream(source(loader), 1, broken.epoch, broken.drawn)
    assert drawn(resumed, 3) == drawn(broken, 3)


@given(strategies.sampled_from(sorted(LOADERS)), strategies.integers(0, 8))
def test_a_stream_can_be_taken_up_anywhere(name, at):
    check_break(LOADERS[name], at)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_also_with_workers():
    check_break(lambda k: shuffling(k, num_workers=1, persistent_workers=True), 4)


def test_numpy_batches_count_in_the_checksum_and_are_copied():
    batches = [np.arange(3.0)[::-1], np.ones(3)]
    before = source(lambda k: batches).checksums()
    copy_to(torch.device("cpu"), {"rows": batches[1]})["rows"][0] = 2
    assert source(lambda k: batches).checksums() == before
    batches[1][0] = 2
    assert source(lambda k: batches).checksums() != before


def test_each_player_and_agent_has_its_own_shuffled_epochs():
    epochs = []
    for agent in (0, 1):
        own = source(lambda k: data.DataLoader(range(12), 6, shuffle=True), agent)
        streams = Stream(own, 0), Stream(own, 1)
        for _ in range(2):
            turns = [[stream.draw() for stream in streams] for _ in range(2)]
            epochs += [tuple(torch.cat(own).tolist()) for own in zip(*turns, strict=True)]
    assert len(set(epochs)) == 8 and all(sorted(epoch) == list(range(12)) for epoch in epochs)


@pytest.mark.parametrize(
    ("loader", "rows"),
    [
        (data.DataLoader(TEN, 4, drop_last=True), 10),
        (data.DataLoader(data.Subset(TEN, [1, 2, 3])), 3),
        (data.DataLoader(TEN, 2, sampler=data.SubsetRandomSampler([1, 2, 3])), 3),
        (data.DataLoader(TEN, 2, sampler=data.DistributedSampler(TEN, 2, 0)), 5),
        (data.DataLoader(TEN, 2, sampler=data.RandomSampler(TEN, num_samples=4)), 10),
        (data.DataLoader(TEN, batch_sampler=[[0, 1], [2, 3, 4]]), 5),
        (data.DataLoader(TEN, None, sampler=data.BatchSampler(range(7), 4, False)), 7),
        ([{"x": torch.zeros(4, 2)}, {"x": torch.zeros(3, 2)}], 7),
        ([(0.5, np.zeros((4, 2))), (0.5, np.zeros((3, 2)))], 7),
        ([pd.DataFrame({"x": [1, 2, 3]})] * 2, 6),
        ([(["a", "b", "c"], [0, 1, 1]), ["d", "e"]], 5),
        ([SimpleNamespace(x=torch.zeros(4, 2)), Pair("a", torch.zeros(3))], 7),
        ([0.5, torch.zeros(())], 2),
        (data.DataLoader(Endless()), None),
    ],
)
def test_rows(loader, rows):
    assert source(lambda k: loader).rows() == rows
