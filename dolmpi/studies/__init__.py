"""The papers' experiments. Each module has `reproduce(world, folder)`, which gives its findings."""

from collections.abc import Sequence
from typing import NamedTuple


class Findings(NamedTuple):
    rows: Sequence[dict[str, object]]  # of a table
    figures: Sequence[str]  # names in the folder, each saved as .png and .pdf
