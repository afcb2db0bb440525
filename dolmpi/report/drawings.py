"""The page's pictures of the network and of the ranks' time, as SVG and HTML."""

import math
from collections.abc import Sequence
from html import escape
from pathlib import Path

import numpy as np

from dolmpi.store.reading import UNREADABLE
from dolmpi.wording import counted

_MOST_NODES, _MOST_EDGES, _MOST_SQUARES, _MOST_BARS = 48, 600, 40, 32


def network_panel(path: Path, caption: str) -> str:
    """Small networks as a graph, and all as their matrix. A schedule shows its mean weights."""
    try:
        with np.load(path) as saved:
            speakers, listeners, names = saved["speakers"], saved["listeners"], saved["names"]
            turns = len(saved["ends"])
            weights = saved["values"] / turns
    except UNREADABLE:
        return ""
    agents, is_link = len(names), speakers != listeners
    side = min(agents, _MOST_SQUARES)
    rows, columns = (ends.astype(np.int64) * side // agents for ends in (speakers, listeners))
    matrix = np.bincount(rows * side + columns, weights, side**2).reshape(side, side)
    pictures = _matrix(matrix / matrix.sum(axis=0), names)
    if agents <= _MOST_NODES:
        dense = np.zeros((agents, agents))
        np.add.at(dense, (speakers, listeners), weights)
        if np.count_nonzero(dense) <= _MOST_EDGES:
            pictures = _graph(dense, names.tolist()) + pictures
    facts = [counted(agents, "agent")]
    if is_link.any():
        heard = np.bincount(listeners[is_link], minlength=agents) / turns
        facts.append(f"each hears {_span(heard)} of the others")
        facts.append(f"link weights {_span(weights[is_link] * turns)}")
    if turns > 1:
        facts.append(f"{turns} graphs take turns, and their mean is drawn")
    title = f"<h3>{escape(caption)}</h3>" if caption else ""
    return f'{title}<p class="quiet">{"; ".join(facts)}.</p><div class="pair">{pictures}</div>'


def rank_bars(seconds: float, waiting: Sequence[float]) -> str:
    """Many ranks are drawn in groups, each as its mean."""
    bars = []
    for ranks in np.array_split(np.arange(len(waiting)), min(len(waiting), _MOST_BARS)):
        waited = min(float(np.mean(waiting[ranks[0] : ranks[-1] + 1])), seconds)
        name = f"rank {ranks[0]}" if len(ranks) == 1 else f"{ranks[0]} to {ranks[-1]}"
        share = 100 * (1 - waited / seconds) if seconds else 100
        bars.append(
            f'<span>{name}</span><div class="bar"><i style="width:{share:.1f}%"></i></div>'
            f"<span>{duration(seconds - waited)}</span><span>{duration(waited)}</span>"
        )
    head = '<b></b><b></b><b class="busy">computing</b><b class="idle">waiting</b>'
    return f'<div class="ranks">{head}{"".join(bars)}</div>'


def duration(seconds: float) -> str:
    for unit, size, least in (("h", 3600, 7200), ("min", 60, 120), ("s", 1, 0.9995)):
        if seconds >= least:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 1e-5 else "0 ms"


def _span(values: np.ndarray) -> str:
    low, high = (
        f"{value:,.0f}" if value > 99 else f"{value:.3g}" for value in (values.min(), values.max())
    )
    return low if low == high else f"{low} to {high}"


def _graph(A: np.ndarray, names: list[str]) -> str:
    agents = len(A)
    radius = min(15, 330 / agents)
    spots = (
        160 + 160j + (agents > 1) * 135 * np.exp(2j * np.pi * (np.arange(agents) / agents - 0.25))
    )
    links = A * (1 - np.eye(agents))
    is_symmetric, heaviest = np.allclose(links, links.T), links.max()
    shapes, fineness = [], min(1, 7 / math.sqrt(np.count_nonzero(A)))
    for speaker, listener in zip(
        *np.nonzero(np.triu(links) if is_symmetric else links), strict=True
    ):
        start, end, weight = spots[speaker], spots[listener], links[speaker, listener]
        along = (end - start) / abs(end - start)
        aside = 3j * along * (not is_symmetric and links[listener, speaker] > 0)
        tip = end - radius * along + aside
        path = f"M{_at(start + aside)}L{_at(tip)}"
        if not is_symmetric:
            path += f"M{_at(tip - along * (7 + 3.5j))}L{_at(tip)}L{_at(tip - along * (7 - 3.5j))}"
        tooltip = escape(f"{names[speaker]} to {names[listener]}: {weight:.3g}")
        width = (0.4 + 1.8 * weight / heaviest) * fineness
        shapes.append(
            f'<path d="{path}" stroke-width="{width:.2f}"><title>{tooltip}</title></path>'
        )
    for agent, (spot, name) in enumerate(zip(spots, names, strict=True)):
        short = escape(name if len(name) <= 3 else name[:2] + "…")
        shapes.append(
            f'<g transform="translate({_at(spot)})"><title>{escape(name)}, own weight '
            f'{A[agent, agent]:.3g}</title><circle r="{radius:.1f}"/>'
            f'<text font-size="{0.8 * radius:.1f}">{short}</text></g>'
        )
    arrows = "" if is_symmetric else " An arrow points at the listener."
    return _figure("graph", shapes, f"A heavier line is a larger weight.{arrows}")


def _matrix(A: np.ndarray, names: np.ndarray) -> str:
    side, largest, is_whole = len(A), A.max(), len(A) == len(names)
    size, shapes = 300 / side, ['<rect class="frame" x="10" y="10" width="300" height="300"/>']
    for row, column in np.argwhere(A).tolist():
        weight, x, y = A[row, column], 10 + column * size, 10 + row * size
        tooltip = f"{names[row]} to {names[column]}: " if is_whole else ""
        shapes.append(
            f'<rect x="{x:.1f}" y="{y:.1f}" width="{size:.1f}" height="{size:.1f}" '
            f'opacity="{0.1 + 0.45 * weight / largest * (1 if side <= 12 else 2):.2f}">'
            f"<title>{escape(tooltip)}{weight:.3g}</title></rect>"
        )
        if side <= 12:
            digits = f"{weight:.2f}".lstrip("0")
            shapes.append(f'<text x="{x + size / 2:.1f}" y="{y + size / 2:.1f}">{digits}</text>')
    caption = "A[l, k] weighs what flows from row l to column k."
    if not is_whole:
        caption += f" A square covers up to {math.ceil(len(names) / side):,} agents each way."
    return _figure("matrix", shapes, caption)


def _figure(kind: str, shapes: list[str], caption: str) -> str:
    return (
        f'<figure><svg class="{kind}" viewBox="0 0 320 320" role="img" '
        f'aria-label="The network as a {kind}">{"".join(shapes)}</svg>'
        f"<figcaption>{caption}</figcaption></figure>"
    )


def _at(spot: complex) -> str:
    return f"{spot.real:.1f} {spot.imag:.1f}"
