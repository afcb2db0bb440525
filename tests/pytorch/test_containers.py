"""Batches reach the device in their own types. torch's `meta` device stands for a GPU."""

import collections
import dataclasses
import types
from typing import NamedTuple

import pytest
from hypothesis import given, strategies
from torch_cases import Pair, alone, nn, shard, solve, torch

from dolmpi.torch.containers import copy_to

CPU, META = torch.device("cpu"), torch.device("meta")


class Named(NamedTuple):
    x: object


@dataclasses.dataclass(slots=True)
class Slotted:
    given: dataclasses.InitVar[object]
    x: object = dataclasses.field(init=False)

    def __post_init__(self, given):
        self.x = given


class Encoding(collections.UserDict):
    """As tokenizers give them."""

    def __init__(self, x, offsets):
        super().__init__(x=x)
        self.offsets = offsets

    def __getattr__(self, name):
        try:
            return vars(self)["data"][name]
        except KeyError:
            raise AttributeError(name) from None


class Dotted(dict):
    __getattr__ = dict.__getitem__


class OwnNamespace(dict):
    def __init__(self, x):
        super().__init__(x=x)
        self.__dict__ = self


class Mirrored(collections.OrderedDict):
    def __setitem__(self, key, value):
        super().__setitem__(key, value)
        setattr(self, key, value)


class Frozen(dict):
    def __copy__(self):
        return self


class ReadOnly(collections.abc.Mapping):
    def __init__(self, x):
        self._items = {"x": x}

    def __getitem__(self, key):
        return self._items[key]

    def __iter__(self):
        return iter(self._items)

    def __len__(self):
        return 1


class Row(list):
    pass


class Record(tuple):
    pass


def by_key(batch):
    return batch["x"]


def by_name(batch):
    return batch.x


def first(batch):
    return next(iter(batch))


# How to put a value into each container, and the ways to get it out.
CONTAINERS = [
    (lambda x: [x, "text"], first),
    (lambda x: (x, None), first),
    (lambda x: {"x": x, "shape": torch.Size([2])}, by_key),
    (lambda x: collections.defaultdict(list, x=x), by_key),
    (lambda x: collections.deque([x]), first),
    (lambda x: collections.UserList([x]), first),
    (lambda x: types.MappingProxyType({"x": x}), by_key),
    (lambda x: types.SimpleNamespace(x=x), by_name),
    (lambda x: Pair(x, 1), lambda batch: batch.inputs),
    (lambda x: Encoding(x, [(0, 1)]), by_key, by_name),
    (lambda x: Dotted(x=x), by_key, by_name),
    (lambda x: Mirrored(x=x), by_key, by_name),
    (lambda x: Frozen(x=x), by_key),
    (lambda x: Row([x]), first),
    (lambda x: Record([x]), first),
    (OwnNamespace, by_key, by_name),
    (ReadOnly, by_key),
    (Named, by_name),
    (Slotted, by_name),
]


def check_moved(nesting):
    batch = torch.ones(2)
    for wrap, *_ in reversed(nesting):
        batch = wrap(batch)
    pairs = [(batch, copy_to(META, batch))]
    for _, *ways in nesting:
        assert all(type(moved) is type(original) for original, moved in pairs)
        pairs = [(way(original), way(moved)) for original, moved in pairs for way in ways]
    assert all(original.is_cpu and moved.is_meta for original, moved in pairs)


def test_each_container():
    for container in CONTAINERS:
        check_moved([container])


@given(strategies.lists(strategies.sampled_from(CONTAINERS), min_size=2, max_size=4))
def test_any_nesting(nesting):
    check_moved(nesting)


def test_all_else_is_kept():
    tokenizer, packed = object(), nn.utils.rnn.pack_sequence([torch.ones(2), torch.ones(1)])
    batch = types.SimpleNamespace(words=Encoding(packed, [(0, 1)]), tokenizer=tokenizer)
    batch.root = batch
    moved = copy_to(META, batch)
    assert moved.root is moved and moved.tokenizer is tokenizer and moved.words.offsets == [(0, 1)]
    assert moved.words.x.data.is_meta and moved.words.x.batch_sizes.tolist() == [2, 1]
    copy_to(CPU, batch).words.x.data.zero_()
    assert packed.data.all()


@pytest.mark.parametrize("wrap", [Slotted, lambda x: Encoding(x, None)])
def test_a_loss_may_change_its_batch(wrap):
    point = nn.Parameter(torch.zeros(2))
    problem = alone(
        point, lambda batch: (point - batch.x.mul_(2)).square().mean(), lambda k: [wrap(shard(k))]
    )
    solve(problem, agents=1, steps=1)
    torch.testing.assert_close(point.detach(), 0.02 * 2 * shard(0).mean(0))
