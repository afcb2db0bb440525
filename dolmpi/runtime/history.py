"""The metrics of a run, by step."""

import math

import numpy as np

from dolmpi.comm.communicator import COSTS

Columns = dict[str, np.ndarray]


class History:
    """Columns of equal length. A metric is NaN at the steps where it was not measured."""

    def __init__(self) -> None:
        self.parts: list[Columns] = []
        self.latest: dict[str, float] = {}  # each metric's last measured value
        self.followed: set[str] = set()  # the metrics that were measured after step 0
        self.revision = 0  # counts changes other than added rows

    def add(self, rows: Columns) -> None:
        self.parts.append(rows)
        for name, values in rows.items():
            if name != "step" and name not in COSTS:
                measured = values[is_measured := ~np.isnan(values)]
                if rows["step"][is_measured].any():
                    self.followed.add(name)
                last = measured[-1] if len(measured) else self.latest.get(name, math.nan)
                self.latest[name] = float(last)

    def replace(self, columns: Columns) -> None:
        self.parts, self.latest, self.followed = [], {}, set()
        self.revision += 1
        self.add(columns)

    def columns(self, first_part: int = 0) -> Columns:
        parts = self.parts[first_part:]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
