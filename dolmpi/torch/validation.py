"""The centroid's loss and measures on the data that each agent holds out."""

from collections.abc import Iterable
from contextlib import ExitStack
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch

from dolmpi.errors import InputError, blaming
from dolmpi.problems.site import Site
from dolmpi.torch.batches import AgentData
from dolmpi.torch.containers import copy_to, count_examples
from dolmpi.torch.model import Model, numbers_by_name
from dolmpi.torch.objectives.base import Statistics, objectives_among
from dolmpi.torch.problem import Torch

PREFIX = "validation_"


class Findings(NamedTuple):
    pooled: dict[str, float]  # for the history
    by_site: dict[str, np.ndarray]  # nan where an agent holds nothing out


class _Sums(NamedTuple):
    """Over one agent's examples."""

    examples: int
    values: dict[str, float]
    statistics: list[Statistics]  # of each objective


class Validation:
    def __init__(self, problem: Torch, model: Model, site: Site) -> None:
        """Collective, inside `model.preserved`."""
        self._problem, self._model, self._site = problem, model, site
        self._objectives = objectives_among(model.parameters.members[1])
        self._data = [self._held_out(agent) for agent in site.hosted]
        if not any(site.world.allgather(any(self._data))):
            raise InputError("validation(k) gives no agent a batch")

    def checksums(self) -> list[tuple[int, int] | None]:
        """For each hosted agent."""
        return [data.checksums() if data else None for data in self._data]

    def run(self) -> Findings:
        """Collective, inside `model.evaluating`. Sums run in the agents' order on every rank."""
        own = list(map(self._sums, self._site.hosted, self._data))
        sums = [each for rank in self._site.world.allgather(own) for each in rank]
        held = [each for each in sums if each.examples]
        names, total = list(held[0].values), sum(each.examples for each in held)
        for each in held:
            _check_names(each.values, names)
        pooled, by_site = {}, {PREFIX + "examples": np.array([each.examples for each in sums])}
        for name in names:
            means = [each.values[name] / each.examples for each in held]
            by_site[PREFIX + name] = column = np.full(len(sums), np.nan)
            column[by_site[PREFIX + "examples"] > 0] = means
            pooled[PREFIX + name] = sum(each.values[name] for each in held) / total
            if name != "loss":
                pooled |= {f"{PREFIX}{name}_min": min(means), f"{PREFIX}{name}_max": max(means)}
        if self._objectives:  # their value is no mean over examples, so a site has none of its own
            pooled[PREFIX + "loss"] = self._objectives_value(held, total)
            del by_site[PREFIX + "loss"]
        return Findings(pooled, by_site)

    def _held_out(self, agent: int) -> AgentData | None:
        assert self._problem.validation
        make: Any = cache(self._problem.validation)
        self._model.randomness.seed(agent, "validation")
        with blaming(agent):
            if (loader := make(agent)) is None or not _length(loader):
                return None
            try:
                return AgentData(make, agent, self._model.randomness)
            except InputError as error:
                raise InputError(str(error).replace("loader(k)", "validation(k)")) from None

    def _sums(self, agent: int, data: AgentData | None) -> _Sums:
        examples, values = 0, dict[str, float]()
        statistics: list[Statistics] = [{} for _ in self._objectives]
        with blaming(agent), ExitStack() as stack:
            records = [stack.enter_context(each.recording()) for each in self._objectives]
            for batch in data.open(side=0, epoch=0) if data else ():
                self._model.randomness.seed(agent, "validation", examples)
                count = count_examples(batch) or 1
                loss = self._model.loss(0, batch).item()
                for sums, record in zip(statistics, records, strict=True):
                    for seen in record:
                        _add(sums, {name: own.double().cpu() for name, own in seen.items()}, count)
                found = {"loss": loss} | self._measured(batch)
                _check_names(found, values or found)
                _add(values, found, count)
                examples += count
                for record in records:
                    record.clear()
        return _Sums(examples, values, statistics)

    def _measured(self, batch: Any) -> dict[str, float]:
        if not self._problem.measure:
            return {}
        found = self._problem.measure(copy_to(self._model.parameters.device, batch))
        numbers = numbers_by_name(found, "measure(batch)")
        for name in numbers.keys() & {"loss", "examples"}:
            raise InputError(f"measure(batch) returns {name!r}, which validation has; rename it")
        return numbers

    def _objectives_value(self, held: list[_Sums], total: int) -> float:
        value = 0.0
        for at, objective in enumerate(self._objectives):
            means: Statistics = {}
            for each in held:
                _add(means, each.statistics[at], 1 / total)
            if not means:
                raise InputError(f"the loss does not call {type(objective).__name__} in eval mode")
            with torch.no_grad():
                value += objective.value(copy_to(objective.dual.device, means)).item()
        return value


def _add(sums: dict[str, Any], terms: dict[str, Any], factor: float) -> None:
    for name, term in terms.items():
        sums[name] = sums.get(name, 0) + factor * term


def _check_names(found: Iterable[str], expected: Iterable[str]) -> None:
    for name in set(found) ^ set(expected):
        raise InputError(f"measure(batch) returns {name!r} for some batches only")


def _length(loader: Any) -> int:
    try:
        return len(loader)
    except TypeError:
        raise InputError(
            "validation(k) must return batches that end: a DataLoader with a length, or a list"
        ) from None
