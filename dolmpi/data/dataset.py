"""From the user's files to each rank's encoded rows."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from dolmpi.comm.world import World
from dolmpi.data.agent_files import hosted_paths, is_per_agent
from dolmpi.data.categories import agree
from dolmpi.data.encoding import Encoding, fit_encoding
from dolmpi.data.labels import Label, default_label, fit_label
from dolmpi.data.options import TableOptions
from dolmpi.data.parts import Parts
from dolmpi.data.shard import Shard, checksum, join, select
from dolmpi.data.split import Splitter
from dolmpi.data.transitions import Layout, TransitionOptions
from dolmpi.errors import InputError
from dolmpi.readers.formats import read_table
from dolmpi.readers.table import Table
from dolmpi.wording import counted

MAX_GROUPS = 10_000
_MOST_NOTES = 20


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

    @property
    def binary(self) -> bool:
        return bool(self.encoding.classes)

    @property
    def positive_share(self) -> float:
        return float(self.positives.sum() / self.counts.sum())

    @cached_property
    def digests(self) -> list[str]:
        """A checksum of each hosted agent's encoded training rows."""
        return [checksum(self.train, agent) for agent in range(len(self.train.bounds) - 1)]


class _Plan(NamedTuple):
    """What all ranks must share to encode rows alike."""

    encoding: Encoding
    group: str | None
    groups: dict[str, str]  # the name of each category key
    notes: list[str]
    layout: Layout | None  # of transitions


def load(
    options: TableOptions,
    world: World,
    agents: int,
    seed: int,
    *,
    target: Literal["binary", "number", "auto"],
    group: str | None = None,
) -> Dataset:
    """Read, encode and share out the data. Every rank calls it, inside `world.together()`."""
    splitter = whole = None
    if is_per_agent(options.data):
        if options.split.lower() != "random":
            raise InputError("split shares out one file, but data gives each agent its own")
        paths = hosted_paths(options.data, world, agents)
        parts = Parts([read_table(path, options.decimal) for path in paths], world)
        plan, targets = _fit(parts, options, target, group)
        train = _encode_own(plan, parts.tables, targets)
    else:
        fitted = None
        if world.rank == 0:
            fitted, whole, splitter = _split_one_file(options, agents, seed, target, group)
        plan = world.scatter([fitted] * world.size if fitted else None)
        train, whole = _deal(whole, world, agents), None
    test = (
        _load_test(options.test, options, plan, world, agents, splitter) if options.test else None
    )
    if arrow := sys.modules.get("pyarrow"):
        arrow.default_memory_pool().release_unused()

    is_positive = (train.target > 0) & bool(plan.encoding.classes)
    positives = np.add.reduceat(is_positive, train.bounds[:-1], dtype=np.int64)
    sizes = np.bincount(train.groups, minlength=len(plan.groups))
    counts, positives, sizes = zip(  # type: ignore[assignment]
        *world.allgather((np.diff(train.bounds), positives, sizes)), strict=True
    )
    return Dataset(
        train,
        test,
        np.concatenate(counts),
        np.concatenate(positives),
        list(plan.groups.values()),
        np.sum(sizes, axis=0),
        plan.encoding,
        plan.notes,
    )


def _keep_labelled(table: Table, label: Label) -> np.ndarray:
    """Remove the rows that have no label, and return the targets of the others."""
    target = label.target(table)
    labelled = ~np.isnan(target)
    if not labelled.any():
        raise InputError(f"{table.source} has no row with a value in {label.name!r}")
    if not labelled.all():
        table.keep(labelled)
    return target[labelled]


def _fit(
    parts: Parts, options: TableOptions, target: str, group: str | None
) -> tuple[_Plan, list[np.ndarray]]:
    layout = None
    if isinstance(options, TransitionOptions):
        layout = parts.gather(lambda table: Layout.of(table, options))[0]
        label = Label(layout.reward)  # as it is: a shifted reward would be another task
    else:
        name = parts.gather(default_label)[0] if options.label is None else str(options.label)
        positive = None if options.positive is None else str(options.positive)
        label = fit_label(parts, name, target, positive, options.scale)
    read = sum(parts.gather(lambda table: table.rows))
    targets = [_keep_labelled(table, label) for table in parts.tables]
    kept = sum(parts.gather(lambda table: table.rows))

    notes: list[str] = []
    _add_notes(notes, parts.gather(lambda table: table.notes))
    if kept < read:
        notes.append(f"left out {read - kept:,} rows without a label")
    encoding = (layout.fit if layout else fit_encoding)(parts, label, options, notes)
    summary = (
        f"read {kept:,} rows from {options.data.name}, as {encoding.features.width:,} features"
    )
    groups = _fit_groups(parts, group, kept) if group else {}
    return _Plan(encoding, group, groups, [summary, label.describe(), *notes], layout), targets


def _fit_groups(parts: Parts, column: str, rows: int) -> dict[str, str]:
    keys, names, counts = agree(parts, column, MAX_GROUPS + 1)
    if len(keys) > MAX_GROUPS:
        raise InputError(f"the group column {column!r} has more than {MAX_GROUPS:,} values")
    return dict(zip(keys, names, strict=True)) | ({"": "(missing)"} if sum(counts) < rows else {})


def _encode(
    plan: _Plan, table: Table, target: np.ndarray, owners: np.ndarray, agents: int
) -> Shard:
    """The table's rows, sorted by their agent and otherwise in the file's order."""
    order = np.argsort(owners.astype(np.min_scalar_type(agents)), kind="stable")
    places = np.empty_like(order)
    places[order] = np.arange(len(order))
    groups = table[plan.group].codes(list(plan.groups))[order] if plan.group else order[:0].copy()
    bounds = np.append(0, np.bincount(owners, minlength=agents).cumsum())
    if plan.layout:
        features = plan.layout.encode(plan.encoding, table, places)
    else:
        features = plan.encoding.features.encode(table, places)
    return Shard(features, target[order], groups, bounds)


def _encode_own(plan: _Plan, tables: list[Table], targets: list[np.ndarray]) -> Shard:
    """Empties `tables`, each as soon as it is encoded."""
    shards = [_encode(plan, tables.pop(0), own, np.zeros(len(own), int), 1) for own in targets]
    return shards[0] if len(shards) == 1 else join(shards)


def _split_one_file(
    options: TableOptions, agents: int, seed: int, kind: str, group: str | None
) -> tuple[_Plan, Shard, Splitter]:
    table = read_table(options.data, options.decimal)
    plan, (target,) = _fit(Parts([table], World()), options, kind, group)
    splitter = Splitter(options, agents, seed, table, target)
    plan.notes.append(f"split among {counted(agents, 'agent')} {splitter.description}")
    return plan, _encode(plan, table, target, splitter.owners(table, target), agents), splitter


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
    path: Path,
    options: TableOptions,
    plan: _Plan,
    world: World,
    agents: int,
    splitter: Splitter | None,
) -> Shard:
    paths = hosted_paths(path, world, agents) if is_per_agent(path) else [path] * (world.rank == 0)
    tables = [read_table(own, options.decimal, plan.encoding.headings) for own in paths]
    notes = [table.notes for table in tables]  # encoding adds to them
    tables = [table if plan.layout else plan.encoding.conform(table) for table in tables]
    read = sum(table.rows for table in tables)
    for table in tables:
        table.is_new = True
        if plan.group and not (known := table[plan.group].codes(list(plan.groups)) >= 0).all():
            table.keep(known)
    targets = [_keep_labelled(table, plan.encoding.label) for table in tables]
    read, kept = np.sum(world.allgather((read, sum(map(len, targets)))), axis=0)
    why = "without a label" + (" or in a new group" if plan.group else "")
    rest = f", leaving out {read - kept:,} {why}" if kept < read else ""
    plan.notes.append(f"read {kept:,} test rows from {path.name}{rest}")

    if is_per_agent(path):
        shard = _encode_own(plan, tables, targets)
    else:
        whole = None
        if tables:
            table, target = tables.pop(), targets[0]
            owners = splitter.owners(table, target) if splitter else np.arange(table.rows) % agents
            whole = _encode(plan, table, target, owners, agents)
        shard = _deal(whole, world, agents)
    _add_notes(plan.notes, chain.from_iterable(world.allgather(notes)))
    return shard


def _add_notes(notes: list[str], by_file: Iterable[list[str]]) -> None:
    """Each once, and few enough to be read, however many files there are."""
    found = list(dict.fromkeys(chain.from_iterable(by_file)))
    notes += found[:_MOST_NOTES]
    if len(found) > _MOST_NOTES:
        notes.append(f"and {counted(len(found) - _MOST_NOTES, 'more such note')}")
