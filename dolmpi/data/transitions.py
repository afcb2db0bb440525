"""Logged transitions: a state and the next one in each row, which share one encoding."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dolmpi.data.encoding import Encoding, as_matrix, fit_encoding
from dolmpi.data.labels import Label
from dolmpi.data.options import TableOptions
from dolmpi.data.parts import Parts
from dolmpi.data.rows import Rows
from dolmpi.errors import InputError
from dolmpi.options import option
from dolmpi.readers.cells import Column, OpaqueColumn
from dolmpi.readers.table import Table
from dolmpi.wording import listed

_NEXT_NAMES = ("next_{}", "next{}", "next.{}", "{}_next", "{}'", "{}_prime", "new_{}")
_REWARD_NAMES = ("reward", "rewards", "r")
_TERMINAL_NAMES = ("terminal", "terminals", "terminated", "is_terminal", "done", "dones")


@dataclass(frozen=True, kw_only=True)
class TransitionOptions(TableOptions):
    state: tuple[str | int, ...] = option((), "the state's columns; else those with a next_ twin")
    next_state: tuple[str | int, ...] = option((), "the next state's columns, in the same order")
    terminal: str | int | None = option(None, "the column that is true where an episode ends")
    ratio: str | int | None = option(None, "the column of importance ratios, for off-policy logs")


@dataclass(frozen=True)
class Layout:
    """Which columns hold what."""

    pairs: dict[str, str]  # each state column, and the next state's
    reward: str
    terminal: str | None
    ratio: str | None

    @classmethod
    def of(cls, table: Table, options: TransitionOptions) -> "Layout":
        if options.positive is not None:
            raise InputError("positive picks a class, but the label here is a reward")
        reward = _named(table, options.label, _REWARD_NAMES)
        if reward is None:
            raise InputError(
                f'say which column of {table.source} holds the reward, with label = "COLUMN": '
                f"{listed(table.columns, 30)}"
            )
        terminal = _named(table, options.terminal, _TERMINAL_NAMES)
        ratio = _named(table, options.ratio)
        others = {reward, terminal, ratio, *(_named(table, name) for name in options.drop)}
        return cls(_pairs(table, options, others), reward, terminal, ratio)

    def fit(self, parts: Parts, label: Label, options: TableOptions, notes: list[str]) -> Encoding:
        """One encoding, from the states and the next states together."""
        both = Parts([self._stacked(table) for table in parts.tables], parts.world)
        categorical = options.categorical
        if len(self.pairs) == 1 and all(both.gather(lambda t: _is_discrete(t, options))):
            categorical += tuple(self.pairs)
        notes.append(f"state: {listed(self.pairs)}; next state: {listed(self.pairs.values())}")
        notes.append(f"episodes end by {self.terminal or 'an empty next state'}")
        used = {*self.pairs, *self.pairs.values(), self.reward, self.terminal, self.ratio}
        columns = parts.gather(lambda table: list(table.columns))[0]
        if unused := [name for name in columns if name not in used]:
            notes.append(f"not part of the state: {listed(unused)}")
        return fit_encoding(both, label, replace(options, drop=(), categorical=categorical), notes)

    def encode(self, encoding: Encoding, table: Table, places: np.ndarray) -> Rows:
        """Rows of the state's features, the next state's, 0 or 1 for going on, and the ratio."""
        from scipy import sparse

        following = {state: table[name] for state, name in self.pairs.items()}
        tables = table, replace(table, columns=following)
        matrices = [as_matrix(encoding.features.encode(own, places)) for own in tables]
        extras = np.ones((table.rows, 2))
        if self.terminal:
            ends = _checked(table, self.terminal, "true or false", blank=0.0)
            if not np.isin(ends, (0, 1)).all():
                raise InputError(f"{table.source}: {self.terminal!r} must be true or false")
            extras[places, 0] = 1 - ends
        else:
            extras[places, 0] = np.any([_is_filled(column) for column in following.values()], 0)
        if self.ratio:
            extras[places, 1] = _checked(table, self.ratio, "a number, at least 0", blank=np.nan)
        if encoding.features.sparse:
            return Rows.of(sparse.hstack([*matrices, sparse.csr_array(extras)]))
        return Rows.of(np.hstack([*matrices, extras]))

    def _stacked(self, table: Table) -> Table:
        columns = {state: _joined(table[state], table[name]) for state, name in self.pairs.items()}
        return Table(table.source, 2 * table.rows, columns, subheadings=table.subheadings)


def _named(table: Table, given: Any, usual: tuple[str, ...] = ()) -> Any:
    """The table's spelling of the given column, or else of the first usual one that it has."""
    if given is None:
        return next(filter(None, map(table.find, usual)), None)
    table[str(given)]  # refuses an unknown name
    return table.find(str(given))


def _pairs(table: Table, options: TransitionOptions, others: set[Any]) -> dict[str, str]:
    states = [_named(table, name) for name in options.state]
    if options.next_state:
        if len(states) != len(options.next_state):
            raise InputError("state and next_state must list equally many columns")
        following = (_named(table, name) for name in options.next_state)
        return dict(zip(states, following, strict=True))
    # SARSA logs have a next action, but the value of a state does not depend on it.
    others |= {_named(table, None, ("action", "actions"))}
    twins = {
        name: _named(table, None, tuple(form.format(name) for form in _NEXT_NAMES))
        for name in states or [name for name in table.columns if name not in others]
    }
    if not any(twins.values()) or (states and not all(twins.values())):
        raise InputError(
            f"cannot tell which columns of {table.source} hold the next state; name them like "
            f"next_x beside x, or list both in state and next_state: {listed(table.columns, 30)}"
        )
    return {name: twin for name, twin in twins.items() if twin}


def _is_discrete(states: Table, options: TableOptions) -> bool:
    """Whether the one column numbers the states, so that its size means nothing."""
    (column,) = states.columns.values()
    values = column.numbers()
    distinct = np.unique(values[np.isfinite(values)])
    return len(distinct) <= options.max_categories and bool((distinct % 1 == 0).all())


def _is_filled(column: Column) -> np.ndarray:
    return np.isfinite(column.values) if column.texts is None else column.categories.codes >= 0


def _checked(table: Table, name: str, wanted: str, blank: float) -> np.ndarray:
    values = np.asarray(table[name].numbers(), np.float64)
    filled = np.where(np.isnan(values), blank, values)
    if table[name].unreadable(values) or not (np.isfinite(filled) & (filled >= 0)).all():
        raise InputError(f"{table.source}: {name!r} must be {wanted}")
    return filled


def _joined(first: Column, second: Column) -> Column:
    if isinstance(second, OpaqueColumn):
        return second
    if first.texts is None and second.texts is None:
        return replace(first, values=np.concatenate([first.values, second.values]))
    places: dict[str, int] = {}
    codes = []
    for column in (first, second):
        texts, rows = column.texts, column.values
        if texts is None:
            distinct, rows = np.unique(rows, return_inverse=True)
            texts = [str(value).replace(".", column.decimal or ".") for value in distinct]
        codes.append(np.array([places.setdefault(text, len(places)) for text in texts])[rows])
    return replace(first, values=np.concatenate(codes), texts=list(places))
