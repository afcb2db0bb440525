"""The look that all figures share, and saving them."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib as mpl
from cycler import cycler
from matplotlib.figure import Figure

from dolmpi.errors import InputError

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999"]
STYLE: Any = {
    "axes.prop_cycle": cycler(linestyle=["-", "--", ":", "-."]) * cycler(color=COLOURS),
    "axes.grid": True,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "figure.constrained_layout.use": True,
    "font.size": 9,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "lines.linewidth": 1.3,
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "savefig.dpi": 200,
}


@contextmanager
def saved_figure(stem: Path, width: float = 5.0, height: float = 3.4) -> Iterator[Figure]:
    """A figure of that many inches, which is saved as STEM.png and STEM.pdf once it is drawn."""
    with mpl.rc_context(STYLE):
        figure = Figure((width, height))
        yield figure
        try:
            stem.parent.mkdir(parents=True, exist_ok=True)
            for suffix in ("png", "pdf"):
                figure.savefig(f"{stem}.{suffix}")
        except OSError as error:
            raise InputError(f"cannot save the figure {stem}: {error.strerror}") from None
