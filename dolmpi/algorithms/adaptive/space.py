"""The agents' iterates as a controller sees them: segments, sets, fields and sums over agents."""

from dataclasses import replace

import numpy as np

from dolmpi.algorithms.adaptive.secants import inner_products
from dolmpi.algorithms.controller import Controls
from dolmpi.engine.machine import EXACT, new_clock
from dolmpi.engine.norms import squared_norms
from dolmpi.engine.segments import Segment, StepSizeOf
from dolmpi.errors import InputError
from dolmpi.problems.base import Block


class Space:
    """Arrays of iterates have a row for each hosted agent, and logarithms on entropic simplices."""

    def __init__(self, controls: Controls) -> None:
        self._controls, self._block = controls, (block := controls.block)
        site, segments = block.site, block.segments
        self.columns = block.columns()
        self.sizes = np.array([len(each.columns) for each in segments])
        self.is_private = np.array([each.private for each in segments])
        self.epsilon = float(np.finfo(block.start.dtype).eps)
        self._signs = self.spread(np.array([each.sign for each in segments]))
        self.is_minimisation = bool((self._signs > 0).all()) and not block.may_rotate
        self._perron = site.own(site.perron)[:, None]
        self._gains = site.own(block.weights)[:, None] / self._perron
        directions = np.random.default_rng(0).standard_normal((1, 2, len(self._signs)))
        self._directions = directions.repeat(len(block.start), axis=0)
        self._given, self._nearest = block.start.copy(), block.start.copy()
        rows, at_rest = (
            (self._given, self._nearest),
            StepSizeOf(np.zeros((1, 1)), new_clock(), 0, 0.0),
        )
        self._projections = [
            op
            for each in segments
            if each.prox
            for op in each.prox.prox(*rows, each.columns, at_rest)
        ]

    def spread(self, by_segment: np.ndarray) -> np.ndarray:
        """A value for each column."""
        return np.repeat(by_segment, self.sizes)

    def squares(self, rows: np.ndarray) -> np.ndarray:
        """Each agent's squared norm in each segment."""
        return np.stack([squared_norms(rows[:, part]) for part in self.columns], axis=1)

    def sketches(self, rows: np.ndarray) -> np.ndarray:
        """Each row along two random directions. Sums of these tell the norm of the rows' sum."""
        return inner_products(rows[:, None], self._directions, 2)[:, 0]

    def means(self, *arrays: np.ndarray) -> list[np.ndarray]:
        """Collective: each small array's mean over the agents, by Perron weight, in one go."""
        rows = [array.reshape(len(array), -1) for array in arrays]
        total = self._controls.reduce(self._perron * np.hstack(rows))
        parts = np.split(total, np.cumsum([row.shape[1] for row in rows[:-1]]))
        return [part.reshape(array.shape[1:]) for part, array in zip(parts, arrays, strict=True)]

    def largest(self, rows: np.ndarray) -> np.ndarray:
        """Collective: the maximum over the agents."""
        return self._controls.reduce(rows, np.maximum)

    def project(self, rows: np.ndarray) -> np.ndarray:
        """The nearest iterates that the sets allow and the run's number type can hold."""
        self._given[:] = self._nearest[:] = rows
        for op in self._projections:
            op()
        return self._nearest.astype(float)

    def points(self, rows: np.ndarray) -> np.ndarray:
        """The iterates as the problem takes them."""
        return self._on_entropic(np.exp, rows.astype(self._block.start.dtype))

    def iterates(self, points: np.ndarray) -> np.ndarray:
        return self._on_entropic(np.log, points.astype(float))

    def fields(self, rows: np.ndarray) -> np.ndarray:
        """Each agent's field as a step has it, billed as a gradient call each."""
        return self._fields(rows, EXACT, 0)

    def change(self, rows: np.ndarray, fields: np.ndarray, there: np.ndarray) -> np.ndarray:
        """Of the `fields` at `rows`, on the way to `there`."""
        return self.fields(there) - fields

    def _fields(self, rows: np.ndarray, sampling: int, key: int) -> np.ndarray:
        gradients = self._controls.gradients(self.points(rows), sampling, key)
        return gradients * self._gains * self._signs

    def refuse_unless_finite(self, fields: np.ndarray) -> None:
        """Collective."""
        site = self._block.site
        own = np.array(site.hosted)[~np.isfinite(fields).all(axis=1)]
        if len(agents := np.concatenate(site.world.allgather(own))):
            raise InputError(f"agent {agents[0]}'s gradient is not finite at the start")

    def _on_entropic(self, function: np.ufunc, rows: np.ndarray) -> np.ndarray:
        for part in (each.part for each in self._block.segments if each.in_log_space):
            function(rows[:, part], out=rows[:, part])
        return rows


def prefer_euclidean(block: Block) -> None:
    """Collective: make entropic simplices Euclidean, unless gradients blow up at their edges.

    A solution on an edge is infinitely far away in logarithms, and so is never reached there.
    """
    entropic = [each for each in block.segments if each.in_log_space]
    if entropic and (block.affine or _is_bounded_at_edges(block, entropic)):
        block.segments = tuple(
            each._replace(prox=replace(each.prox, entropic=False)) if each.in_log_space else each  # type: ignore[type-var]
            for each in block.segments
        )


def _is_bounded_at_edges(block: Block, entropic: list[Segment]) -> bool:
    def near(parity: int, distance: float) -> np.ndarray:
        points = block.start.copy()
        for segment in entropic:
            points[:, segment.part][:, parity::2] = distance
            points[:, segment.part] = segment.prox.start(points[:, segment.part])  # type: ignore[union-attr]
        block.extra_passes += 1
        return block.answer(block.query(points))

    with np.errstate(all="ignore"):
        pairs = [(near(parity, 1e-16), near(parity, 1e-30)) for parity in (0, 1)]
        kept = [
            squared_norms(closer - close) <= 1e-10 * squared_norms(close) for close, closer in pairs
        ]
    return all(block.site.world.allgather(bool(np.all(kept))))
