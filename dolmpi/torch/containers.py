"""Batches as trees: tensors and arrays inside containers, which keep their types."""

import copy
import dataclasses
from collections import UserList
from collections.abc import Callable, Mapping
from types import MappingProxyType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import PackedSequence
from torch.utils._pytree import tree_map

ARRAYS = torch.Tensor, np.ndarray, PackedSequence
_CONTAINERS = Mapping, list, tuple, UserList, SimpleNamespace


def copy_to(device: torch.device, batch: Any) -> Any:
    """A copy, so that a loss that changes its batch in place cannot affect the next call."""

    def moved(array: Any) -> Any:
        if isinstance(array, PackedSequence):  # its sizes must stay on the CPU
            return array._replace(data=array.data.clone()).to(device)  # type: ignore[arg-type]
        return array.copy() if isinstance(array, np.ndarray) else array.to(device, copy=True)

    return _Mapper(moved).map(batch)


def arrays_in(batch: Any) -> list[Any]:
    found: list[Any] = []
    _Mapper(lambda array: found.append(array) or array).map(batch)  # type: ignore[func-returns-value]
    return found


def count_examples(batch: Any) -> int:
    """The length of a batch's first tensor, array, data frame or plain list; 0 if it has none."""
    if isinstance(batch, Mapping):
        batch = tuple(batch.values())
    elif isinstance(batch, SimpleNamespace) or _is_dataclass(batch):
        batch = tuple(_attributes(batch).values())
    if hasattr(batch, "shape"):
        return next(iter(batch.shape), 0)
    if not isinstance(batch, list | tuple | UserList):
        return 0
    otherwise = 0 if isinstance(batch, tuple) else len(batch)
    return next(filter(None, map(count_examples, batch)), otherwise)


class _Mapper:
    """Copies a tree, with `function` of each array."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function
        self._copies: dict[int, tuple[Any, Any]] = {}  # each container and its copy, by id

    def map(self, node: Any) -> Any:
        if isinstance(node, ARRAYS):
            return self._function(node)
        if type(node) in (list, tuple):  # the usual batch; torch's walk is slower
            return type(node)(map(self.map, node))
        return tree_map(self._map_leaf, node, is_leaf=lambda part: isinstance(part, ARRAYS))

    def _map_leaf(self, node: Any) -> Any:
        """A leaf of torch's walk, which knows only exact types."""
        if isinstance(node, ARRAYS):
            return self._function(node)
        if not (isinstance(node, _CONTAINERS) or _is_dataclass(node)) or type(node) is torch.Size:
            return node
        if id(node) in self._copies:
            return self._copies[id(node)][1]
        kind, clone = type(node), node
        if isinstance(node, tuple):
            clone = tuple.__new__(kind, map(self.map, node))
        elif kind is not MappingProxyType:
            clone = copy.copy(node)
        if clone is node:  # immutable
            return kind(self.map(dict(node))) if isinstance(node, Mapping) else node
        self._copies[id(node)] = node, clone
        self._fill(clone, node)
        return clone

    def _fill(self, clone: Any, node: Any) -> None:
        """With the base types' methods, since a subclass may forbid changes."""
        if isinstance(node, dict):
            dict.update(clone, self.map(dict(dict.items(node))))
        elif isinstance(node, list):
            list.__setitem__(clone, slice(None), map(self.map, node))
        if getattr(node, "__dict__", None) is node:  # its items are its attributes
            object.__setattr__(clone, "__dict__", clone)
            return
        for name, value in _attributes(node).items():  # a UserDict's items are among them
            object.__setattr__(clone, name, self.map(value))


def _is_dataclass(node: Any) -> bool:
    return dataclasses.is_dataclass(type(node))


def _attributes(node: Any) -> dict[str, Any]:
    """Those in its `__dict__` and in its slots."""
    state: Any = object.__getstate__(node)
    parts = state if isinstance(state, tuple) else (state,)
    return {name: value for part in parts if part for name, value in part.items()}
