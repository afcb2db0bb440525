"""Which agent gets each row of one file."""

import heapq

import numpy as np

from dolmpi.data.options import TableOptions
from dolmpi.errors import InputError
from dolmpi.readers.table import Table
from dolmpi.wording import listed

_STREAM = 0x5917  # keeps the split apart from the agents' own random numbers
_QUANTILE_CLASSES = 5


class Splitter:
    """Fitted to the training rows; it then shares out the test rows by the same rule."""

    def __init__(
        self,
        options: TableOptions,
        agents: int,
        seed: int,
        table: Table,
        target: np.ndarray,
        classes: int = 1,
    ) -> None:
        self.agents = agents
        self.rng = np.random.default_rng([_STREAM, seed])
        self.rule = options.split.lower()
        self.names: list[str] = []  # of the agents, after their values of a column
        if table.rows < agents:
            raise InputError(
                f"{table.source} has {table.rows} labelled rows, too few for {agents} agents"
            )
        if self.rule == "dirichlet":
            values = np.unique(target)
            cuts = np.quantile(target, np.linspace(0, 1, _QUANTILE_CLASSES + 1)[1:-1])
            self.edges = values[:-1] if len(values) <= max(_QUANTILE_CLASSES, classes) else cuts
            alpha = np.full(agents, options.concentration)
            self.shares = self.rng.dirichlet(alpha, len(self.edges) + 1)
            self.description = f"by Dirichlet label skew, concentration {options.concentration:g}"
        elif self.rule == "random":
            self.description = "at random"
        else:
            self._assign_values(table, options.split)

    def _assign_values(self, table: Table, column: str) -> None:
        """Each value goes whole to one agent: in order, or else largest first to the emptiest."""
        if table.find(column) is None:
            raise InputError(
                f'split must be "random", "dirichlet" or a column of {table.source} '
                f"({listed(table.columns, 20)}), not {column!r}"
            )
        self.column, self.description = column, f"by {column}"
        found = table[column].categories
        self.keys = sorted(found.keys, key=lambda key: (len(key) if key.isdigit() else 99, key))
        names = dict(zip(found.keys, found.names, strict=True))
        if len(self.keys) < self.agents:
            raise InputError(
                f"split by {column!r} gives {len(self.keys)} parts ({listed(names.values())}), "
                f"so some of the {self.agents} agents would have no rows"
            )
        self.owner = np.arange(len(self.keys))
        if len(self.keys) == self.agents:
            self.names = [names[key] for key in self.keys]
            self.description += f" ({listed(self.names)})"
            return
        sizes = np.bincount(table[column].codes(self.keys) + 1)[1:]
        loads = [(0, agent) for agent in range(self.agents)]
        for value in np.argsort(-sizes, kind="stable"):
            load, self.owner[value] = loads[0]
            heapq.heapreplace(loads, (load + int(sizes[value]), loads[0][1]))
        held: list[list[str]] = [[] for _ in range(self.agents)]
        for key, agent in zip(self.keys, self.owner, strict=True):
            held[agent].append(names[key])
        self.names = [listed(own, 3) for own in held]

    def owners(self, table: Table, target: np.ndarray) -> np.ndarray:
        """Each row's agent. A row that the rule does not cover goes to one at random."""
        owners = self.rng.permutation(np.arange(table.rows) % self.agents)
        if self.rule == "dirichlet":
            classes = np.searchsorted(self.edges, target)
            for at, shares in enumerate(self.shares):
                rows = self.rng.permutation(np.flatnonzero(classes == at))
                cuts = np.round(np.cumsum(shares)[:-1] * len(rows))
                owners[rows] = np.searchsorted(cuts, np.arange(len(rows)), side="right")
            self._feed_the_empty(owners)
        elif self.rule != "random" and table.find(self.column):
            codes = table[self.column].codes(self.keys)
            owners = np.where(codes >= 0, self.owner[codes], owners)
        return owners

    def _feed_the_empty(self, owners: np.ndarray) -> None:
        counts = np.bincount(owners, minlength=self.agents)
        for agent in np.flatnonzero(counts == 0):
            richest = counts.argmax()
            if counts[richest] > 1:
                owners[self.rng.choice(np.flatnonzero(owners == richest))] = agent
                counts[richest] -= 1
