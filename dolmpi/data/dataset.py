"""From the user's files or tables to each rank's encoded rows."""

import sys
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np

from dolmpi.comm.world import World
from dolmpi.data.encoding import Encoding
from dolmpi.data.holdout import held_out
from dolmpi.data.options import TableOptions
from dolmpi.data.parts import Parts
from dolmpi.data.plan import Plan, brief_notes, find_label, fit_plan, keep_labelled
from dolmpi.data.shard import Shard, checksum, join, select
from dolmpi.data.sources import Source, read_tables
from dolmpi.data.split import Splitter
from dolmpi.errors import InputError
from dolmpi.readers.table import Table
from dolmpi.wording import counted


@dataclass(frozen=True)
class Dataset:
    """`train`, `test` and `digests` are this rank's; the rest is the same on every rank."""

    train: Shard
    test: Shard | None
    counts: np.ndarray  # training rows of every agent
    positives: np.ndarray  # how many of them are positive; zeros if the label is a number
    group_names: list[str]
    group_counts: np.ndarray
    encoding: Encoding
    notes: list[str]
    site_names: list[str]  # of the agents, if they were split by a column
    test_rows: int

    @property
    def binary(self) -> bool:
        return len(self.encoding.classes) == 2

    @property
    def positive_share(self) -> float:
        return float(self.positives.sum() / self.counts.sum())

    @cached_property
    def digests(self) -> list[str]:
        """A checksum of each hosted agent's encoded training rows."""
        return [checksum(self.train, agent) for agent in range(len(self.train.bounds) - 1)]


class _Encoded(NamedTuple):
    plan: Plan
    train: Shard
    held_out: Shard | None
    splitter: Splitter | None


def load(
    options: TableOptions,
    world: World,
    agents: int,
    seed: int,
    *,
    target: Literal["binary", "classes", "number", "auto"],
    group: str | None = None,
) -> Dataset:
    """Read, encode and share out the data. Every rank calls it, inside `world.together()`."""
    group = group if options.group is None else str(options.group)
    tables, is_per_agent = read_tables(options.data, world, agents, options.decimal)
    if is_per_agent:
        if options.split.lower() != "random":
            raise InputError("split shares out one table, but data gives each agent its own")
        parts, hosted = Parts(tables, world), world.hosted(agents)
        plan, train, test, splitter = _encode(parts, options, target, group, seed, hosted)
    else:
        fitted = whole = held = splitter = None
        if tables:
            parts = Parts(tables, World())
            fitted, whole, held, splitter = _encode(parts, options, target, group, seed, agents)
        plan = world.scatter([fitted] * world.size if fitted else None)
        train, whole = _deal(whole, world, agents), None
        test = _deal(held, world, agents) if isinstance(options.test, float) else None
    if isinstance(options.test, Source):
        test = _load_test(options.test, options, plan, world, agents, splitter)
    if arrow := sys.modules.get("pyarrow"):
        arrow.default_memory_pool().release_unused()

    is_positive = (train.target > 0) & (len(plan.encoding.classes) == 2)
    positives = np.add.reduceat(is_positive, train.bounds[:-1], dtype=np.int64)
    sizes = np.bincount(train.groups, minlength=len(plan.groups))
    own = np.diff(train.bounds), positives, sizes, len(test.target) if test else 0
    counts, positives, sizes, tested = zip(*world.allgather(own), strict=True)  # type: ignore[assignment]
    return Dataset(
        train,
        test,
        np.concatenate(counts),
        np.concatenate(positives),
        list(plan.groups.values()),
        np.sum(sizes, axis=0),
        plan.encoding,
        plan.notes,
        plan.sites,
        sum(tested),
    )


def _encode(
    parts: Parts,
    options: TableOptions,
    kind: str,
    group: str | None,
    seed: int,
    agents: int | range,
) -> _Encoded:
    """One table that so many agents share, or the tables of this range of them. Each table is let
    go as soon as it is encoded."""
    tables, (label, layout) = parts.tables, find_label(parts, options, kind)
    read, targets = parts.rows(), [keep_labelled(table, label) for table in tables]
    notes, kept = brief_notes(parts.gather(lambda table: table.notes)), parts.rows()
    if kept < read:
        notes.append(f"left out {read - kept:,} rows without a label")
    if isinstance(agents, int):
        splitter = Splitter(options, agents, seed, tables[0], targets[0], label.outputs)
        owners, seeds, count = [splitter.owners(tables[0], targets[0])], [[seed]], agents
    else:
        splitter, seeds, count = None, [[seed, agent] for agent in agents], 1
        owners = [np.zeros(len(own), int) for own in targets]

    share = options.test if isinstance(options.test, float) else 0
    training = Parts([table.copy() for table in tables], parts.world) if share else parts
    for at, table in enumerate(training.tables if share else ()):
        strata = [targets[at]] * bool(label.classes)
        strata += [table[group].categories.codes] if group else []
        is_held = held_out(share, seeds[at], owners[at], *strata)
        owners[at] += count * is_held  # as if further agents owned them
        table.keep(~is_held)
    if (held := kept - training.rows()) == 0 and share:
        raise InputError(f"test = {share:g} holds out none of the {kept:,} rows; they are too few")
    plan = fit_plan(training, options, label, layout, group, notes)
    del training

    features = plan.encoding.features.width
    summary = f"read {kept:,} rows from {options.data.name}, as {features:,} features"
    notes[:0] = summary, label.describe()
    if splitter:
        notes.append(f"split among {counted(count, 'agent')} {splitter.description}")
        plan.sites.extend(splitter.names)
    if share:
        notes.append(f"held out {held:,} test rows, {100 * share:g}% of each agent's")
    slots = 2 * count if share else count
    shards = [plan.encode(tables.pop(0), *own, slots) for own in zip(targets, owners, strict=True)]
    if not share:
        return _Encoded(plan, _joined(shards), None, splitter)
    train, test = (
        _joined([select(shard, range(first, first + count)) for shard in shards])
        for first in (0, count)
    )
    return _Encoded(plan, train, test, splitter)


def _joined(shards: list[Shard]) -> Shard:
    return shards[0] if len(shards) == 1 else join(shards)


def _deal(whole: Shard | None, world: World, agents: int) -> Shard:
    """Give each rank its agents' rows from rank 0, one message at a time to bound the memory."""
    if whole and world.size == 1:
        return whole
    own = join([select(whole, world.hosted(agents))]) if whole else None
    for rank in range(1, world.size):
        parcels: list[Shard | None] = [None] * world.size
        if whole:
            parcels[rank] = select(whole, world.hosted(agents, rank))
        own = world.scatter(parcels if whole else None) or own
    assert own is not None
    return own


def _load_test(
    source: Source,
    options: TableOptions,
    plan: Plan,
    world: World,
    agents: int,
    splitter: Splitter | None,
) -> Shard:
    headings = plan.encoding.headings
    tables, is_per_agent = read_tables(source, world, agents, options.decimal, headings)
    notes = [table.notes for table in tables]  # encoding adds to them
    tables = [_like_training(table, plan) for table in tables]
    read = sum(table.rows for table in tables)
    for table in tables:
        table.is_new = True
        if plan.group and not (known := table[plan.group].codes(list(plan.groups)) >= 0).all():
            table.keep(known)
    targets = [keep_labelled(table, plan.encoding.label) for table in tables]
    read, kept = np.sum(world.allgather((read, sum(map(len, targets)))), axis=0)
    why = "without a label" + (" or in a new group" if plan.group else "")
    rest = f", leaving out {read - kept:,} {why}" if kept < read else ""
    plan.notes.append(f"read {kept:,} test rows from {source.name}{rest}")

    if is_per_agent:
        shard = _joined([plan.encode(tables.pop(0), y, np.zeros(len(y), int), 1) for y in targets])
    else:
        whole = None
        if tables:
            table, target = tables.pop(), targets[0]
            owners = splitter.owners(table, target) if splitter else np.arange(table.rows) % agents
            whole = plan.encode(table, target, owners, agents)
        shard = _deal(whole, world, agents)
    plan.notes.extend(brief_notes(chain.from_iterable(world.allgather(notes))))
    return shard


def _like_training(table: Table, plan: Plan) -> Table:
    name = plan.encoding.label.name
    if table.label and not table.find(name):
        table = table.renamed([name if own == table.label else own for own in table.columns])
    return table if plan.layout else plan.encoding.conform(table)
