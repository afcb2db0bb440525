"""What all ranks must share to encode rows alike: learning it from tables, and applying it."""

from collections.abc import Iterable
from itertools import chain
from typing import NamedTuple

import numpy as np

from dolmpi.data.categories import agree
from dolmpi.data.encoding import Encoding, fit_encoding
from dolmpi.data.labels import Label, default_label, fit_label
from dolmpi.data.options import TableOptions
from dolmpi.data.parts import Parts
from dolmpi.data.shard import Shard
from dolmpi.data.transitions import Layout, TransitionOptions
from dolmpi.errors import InputError
from dolmpi.readers.table import Table
from dolmpi.wording import counted

MAX_GROUPS = 10_000
_MOST_NOTES = 20


class Plan(NamedTuple):
    encoding: Encoding
    group: str | None
    groups: dict[str, str]  # the name of each category key
    notes: list[str]
    layout: Layout | None  # of transitions
    sites: list[str]  # the agents' names, if a column gives them

    def encode(self, table: Table, target: np.ndarray, owners: np.ndarray, agents: int) -> Shard:
        """The table's rows, sorted by their agent and otherwise in the file's order."""
        order = np.argsort(owners.astype(np.min_scalar_type(agents)), kind="stable")
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        groups = (
            table[self.group].codes(list(self.groups))[order] if self.group else order[:0].copy()
        )
        bounds = np.append(0, np.bincount(owners, minlength=agents).cumsum())
        if self.layout:
            features = self.layout.encode(self.encoding, table, places)
        else:
            features = self.encoding.features.encode(table, places)
        return Shard(features, target[order], groups, bounds)


def find_label(parts: Parts, options: TableOptions, target: str) -> tuple[Label, Layout | None]:
    if isinstance(options, TransitionOptions):
        layout = parts.gather(lambda table: Layout.of(table, options))[0]
        return Label(layout.reward), layout  # as it is: a shifted reward would be another task
    name = options.label
    if name is None:
        name = parts.gather(lambda table: table.label or default_label(table))[0]
    positive = None if options.positive is None else str(options.positive)
    return fit_label(parts, str(name), target, positive, options.scale), None


def keep_labelled(table: Table, label: Label) -> np.ndarray:
    """Remove the rows that have no label, and return the targets of the others."""
    target = label.target(table)
    labelled = ~np.isnan(target)
    if not labelled.any():
        raise InputError(f"{table.source} has no row with a value in {label.name!r}")
    if not labelled.all():
        table.keep(labelled)
    return target[labelled]


def fit_plan(
    parts: Parts,
    options: TableOptions,
    label: Label,
    layout: Layout | None,
    group: str | None,
    notes: list[str],
) -> Plan:
    """From the training rows. It adds to the notes."""
    encoding = (layout.fit if layout else fit_encoding)(parts, label, options, notes)
    groups = _fit_groups(parts, group) if group else {}
    return Plan(encoding, group, groups, notes, layout, [])


def _fit_groups(parts: Parts, column: str) -> dict[str, str]:
    keys, names, counts = agree(parts, column, MAX_GROUPS + 1)
    if len(keys) > MAX_GROUPS:
        raise InputError(f"the group column {column!r} has more than {MAX_GROUPS:,} values")
    has_gaps = sum(counts) < parts.rows()
    return dict(zip(keys, names, strict=True)) | ({"": "(missing)"} if has_gaps else {})


def brief_notes(by_file: Iterable[list[str]]) -> list[str]:
    """Each once, and few enough to be read, however many files there are."""
    found = list(dict.fromkeys(chain.from_iterable(by_file)))
    more = len(found) - _MOST_NOTES
    return found[:_MOST_NOTES] + [f"and {counted(more, 'more such note')}"] * (more > 0)
