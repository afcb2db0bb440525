"""The spec keys of every problem that learns from a table."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from dolmpi.data.sources import InMemory
from dolmpi.options import Options, option


@dataclass(frozen=True, kw_only=True)
class TableOptions(Options):
    data: Path | Any = option(
        help="a table, such as CSV or Parquet; {agent} gives each its own file"
    )
    test: Path | float | Any = option(
        None, "held-out rows, or the share of each agent's rows to hold out", above=0, below=1
    )
    label: str | int | None = option(None, "the column to predict")
    group: str | int | None = option(None, "a column of groups, each of which gets its own metrics")
    positive: str | bool | int | float | None = option(None, "the label's positive class")
    drop: tuple[str | int, ...] = option((), "columns that are not features")
    categorical: tuple[str | int, ...] = option((), "columns of numbers to treat as categories")
    split: str = option("random", 'how agents share one file: "random", "dirichlet" or a column')
    concentration: float = option(0.5, "of the Dirichlet split; smaller is more skewed", above=0)
    scale: bool = option(True, "standardise the numbers")
    decimal: Literal[".", ","] | None = option(None, "the decimal mark, where a file is ambiguous")
    max_categories: int = option(1000, "the most features from one text column", at_least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.data, Path | InMemory):
            object.__setattr__(self, "data", InMemory(self.data, "data"))
        if not isinstance(self.test, Path | InMemory | float | None):
            object.__setattr__(self, "test", InMemory(self.test, "test"))
