"""What a sweep returns."""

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
        """A row for each cell, best first, by the median of the metric's last values."""
        return tables.ranking_rows(self.cells, summary.main_metric(self.cells, metric))

    def figure(
        self,
        metric: str | None = None,
        against: str = "steps",
        by: str | None = None,
        ylim: tuple[float, float] | None = None,
    ) -> list[Path]:
        """Save the curves under figures/ in the sweep's folder, or else in the present one.

        With `by`, it draws the best cell for each value of that axis.
        """
        from dolmpi.report.curves import write_figure
        from dolmpi.supervision.environment import launched_rank

        study = Study(self.folder or Path(), {}, self.cells, {}, is_sweep=True)
        return [] if launched_rank() else write_figure(study, metric, against, by, ylim)


def _kind(label: object) -> type | None:
    return object if isinstance(label, str) else None
