"""What a sweep returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from dolmpi.report import summary
from dolmpi.runtime.result import Status
from dolmpi.store.reading import Cell, Study
from dolmpi.sweeps import tables


@dataclass(frozen=True, eq=False)
class SweepResult:
    """What `sweep` returns, the same on every rank. Each table is ready for `pandas.DataFrame`.

    Attributes:
        status: "finished" or "interrupted".
        trials: how many were asked of each cell.
        cells: one for each combination of the grid's values.
        folder: the sweep's, if it has one.
        signal: the number of a signal that stopped it, or 0.

    Examples:
        >>> spec = {"problem": dm.Bilinear(), "steps": 200}
        >>> result = dm.sweep(spec, {"algorithm.mu_x": [0.05, 0.2]}, trials=3)
        >>> len(result.results)
        6
    """

    status: Status
    trials: int
    cells: list[Cell] = field(repr=False)
    folder: Path | None = None
    signal: int = field(default=0, repr=False)

    @cached_property
    def results(self) -> list[tables.Row]:
        """A row for each finished trial, as in results.csv."""
        return tables.result_rows(self.cells)

    @cached_property
    def histories(self) -> dict[str, np.ndarray]:
        """Columns with a row for each record of each trial, as in histories.csv."""
        parts = [
            {
                axis: np.full(len(columns["step"]), label, _kind(label))
                for axis, label in own.items()
            }
            | columns
            for own, columns in tables.history_parts(self.cells)
        ]
        names = parts[0] if parts else ()
        return {name: np.concatenate([part[name] for part in parts]) for name in names}

    def ranking(self, metric: str | None = None) -> list[tables.Row]:
        """A row for each cell, best first.

        A row has the cell's values of the axes; its counts of `trials` and of `diverged` ones;
        the `median`, `p10` and `p90` of the metric's last values; and the median `gradient_calls`.

        Args:
            metric: what to rank by; by default the problem's main metric.
        """
        return tables.ranking_rows(self.cells, summary.main_metric(self.cells, metric))

    def figure(
        self,
        metric: str | None = None,
        against: str = "steps",
        by: str | None = None,
        ylim: tuple[float, float] | None = None,
        *,
        xlim: tuple[float, float] | None = None,
        legend: Sequence[str] | None = None,
        xlabel: str | None = None,
        ylabel: str | None = None,
    ) -> list[Path]:
        r"""Save the curves as PNG and PDF, under figures/ in the sweep's folder or the present one.

        In any name or label, `$...$` is mathematics, as matplotlib writes it.

        Args:
            metric: what to draw; by default the problem's main metric.
            against: `steps`, `gradient_calls`, `rounds`, `bytes` or `seconds`.
            by: an axis of the grid. The best cell for each of its values is drawn.
            ylim: the vertical range, which is logarithmic if it spans more than a factor of 30.
            xlim: the horizontal range.
            legend: a name for each curve that is drawn, in the grid's order.
            xlabel: the title of the horizontal axis.
            ylabel: the title of the vertical axis.

        Returns:
            The two files. Ranks other than 0 save nothing, and return none.

        Examples:
            >>> spec = {"problem": dm.Bilinear(), "network": {"agents": 4}, "steps": 200}
            >>> result = dm.sweep(spec, {"algorithm.mu_x": [0.05, 0.1]})
            >>> paths = result.figure(xlim=(0, 100), legend=[r"$\mu$", r"$2\mu$"])
        """
        from dolmpi.report.curves import write_figure
        from dolmpi.supervision.environment import launched_rank

        study = Study(self.folder or Path(), {}, self.cells, {}, is_sweep=True)
        options = metric, against, by, ylim, xlim, legend, xlabel, ylabel
        return [] if launched_rank() else write_figure(study, *options)


def _kind(label: object) -> type | None:
    return object if isinstance(label, str) else None
