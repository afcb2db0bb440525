"""The page's pictures of the network and of the ranks' time, as SVG and HTML."""

import math
from collections.abc import Sequence
from html import escape
from itertools import takewhile
from pathlib import Path
from string import ascii_letters, digits

import numpy as np

from dolmpi.store.reading import UNREADABLE
from dolmpi.wording import counted

_MOST_NODES, _MOST_EDGES, _MOST_SQUARES, _MOST_BARS = 48, 600, 40, 32
_MOST_SPACIOUS = 12  # agents that leave room for level names, and for digits in the matrix
_LONGEST_NAME, _LETTER_WIDTH = 18, 7.2


def network_panel(path: Path, caption: str, missing: Sequence[int] = ()) -> str:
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
    pictures = _matrix(matrix / matrix.sum(axis=0), names.tolist())
    if agents <= _MOST_NODES:
        dense = np.zeros((agents, agents))
        np.add.at(dense, (speakers, listeners), weights)
        if np.count_nonzero(dense) <= _MOST_EDGES:
            pictures = _graph(dense, names.tolist(), missing) + pictures
    facts = [counted(agents, "agent")]
    if is_link.any():
        heard = np.bincount(listeners[is_link], minlength=agents) / turns
        facts.append(f"each hears {_span(heard)} of the others")
        facts.append(f"link weights {_span(weights[is_link] * turns)}")
    if turns > 1:
        facts.append(f"{turns} graphs take turns, and their mean is drawn")
    if missing:
        facts.append("drawn as it was given, with the agents that are missing")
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


def short_names(names: list[str]) -> list[str]:
    """Names that fit a picture and still differ. Long ones lose the first words that all share,
    and then their middle; if two then read alike, all gain their number."""
    if max(map(len, names)) > _LONGEST_NAME and len(names) > 1:
        letters = zip(*(name[:-1] for name in names), strict=False)
        shared = "".join(own[0] for own in takewhile(lambda own: len(set(own)) == 1, letters))
        shared = shared.rstrip(ascii_letters + digits)
        names = [name.removeprefix(shared) for name in names]
    half = _LONGEST_NAME // 2
    cut = [own if len(own) <= _LONGEST_NAME else f"{own[:half]}…{own[1 - half :]}" for own in names]
    return cut if len(set(cut)) == len(cut) else [f"{at} {own}" for at, own in enumerate(cut)]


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


def _graph(A: np.ndarray, names: list[str], missing: Sequence[int]) -> str:
    agents = len(A)
    labels = short_names(names)
    longest = max(map(len, labels))
    is_inside, is_level = longest <= 3, agents <= _MOST_SPACIOUS
    ring, radius = (135, min(15, 330 / agents)) if is_inside else (100, min(7, 200 / agents))
    outwards = np.exp(2j * np.pi * (np.arange(agents) / agents - 0.25))
    spots = 160 + 160j + (agents > 1) * ring * outwards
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
    for agent, name in enumerate(names):
        place = f'font-size="{0.8 * radius:.1f}"'
        place = place if is_inside else _outside(outwards[agent], radius, is_level)
        kind = ' class="missing"' * (agent in missing)
        shapes.append(
            f'<g{kind} transform="translate({_at(spots[agent])})"><title>{escape(name)}, '
            f'own weight {A[agent, agent]:.3g}</title><circle r="{radius:.1f}"/>'
            f"<text {place}>{escape(labels[agent])}</text></g>"
        )
    side = max(ring + radius + 12 + _LETTER_WIDTH * longest - 160, 0) * (not is_inside)
    above = 0 if is_level else side
    box = -side, -above, 320 + 2 * side, 320 + 2 * above
    arrows = "" if is_symmetric else " An arrow points at the listener."
    return _figure("graph", box, shapes, f"A heavier line is a larger weight.{arrows}")


def _outside(outwards: complex, radius: float, is_level: bool) -> str:
    """The attributes of a name that stands outside the ring, level or along its radius."""
    is_left = outwards.real < -0.01
    anchor = "end" if is_left else "middle" if is_level and outwards.real < 0.01 else "start"
    shift = outwards * (radius + (10 if is_level else 4))
    turn = 0 if is_level else np.angle(outwards, deg=True) + 180 * is_left
    return f'class="{anchor}" transform="translate({_at(shift)}) rotate({turn:.0f})"'


def _matrix(A: np.ndarray, names: list[str]) -> str:
    side, largest, is_whole = len(A), A.max(), len(A) == len(names)
    size, shapes = 300 / side, ['<rect class="frame" x="10" y="10" width="300" height="300"/>']
    for row, column in np.argwhere(A).tolist():
        weight, x, y = A[row, column], 10 + column * size, 10 + row * size
        tooltip = f"{names[row]} to {names[column]}: " if is_whole else ""
        shapes.append(
            f'<rect x="{x:.1f}" y="{y:.1f}" width="{size:.1f}" height="{size:.1f}" '
            f'opacity="{0.1 + 0.45 * weight / largest * (1 if side <= _MOST_SPACIOUS else 2):.2f}">'
            f"<title>{escape(tooltip)}{weight:.3g}</title></rect>"
        )
        if side <= _MOST_SPACIOUS:
            short = f"{weight:.2f}".lstrip("0")
            shapes.append(f'<text x="{x + size / 2:.1f}" y="{y + size / 2:.1f}">{short}</text>')
    labels = short_names(names) if len(names) <= _MOST_SPACIOUS else []
    for row, label in enumerate(labels):
        y = 10 + (row + 0.5) * size
        shapes.append(f'<text class="end" x="4" y="{y:.1f}">{escape(label)}</text>')
    left = _LETTER_WIDTH * max(map(len, labels), default=0)
    caption = "A[l, k] weighs what flows from row l to column k."
    if not is_whole:
        caption += f" A square covers up to {math.ceil(len(names) / side):,} agents each way."
    return _figure("matrix", (-left, 0, 320 + left, 320), shapes, caption)


def _figure(kind: str, box: tuple[float, ...], shapes: list[str], caption: str) -> str:
    return (
        f'<figure style="flex-basis:{box[2]:.0f}px"><svg class="{kind}" '
        f'viewBox="{" ".join(f"{own:.0f}" for own in box)}" role="img" '
        f'aria-label="The network as a {kind}">{"".join(shapes)}</svg>'
        f"<figcaption>{caption}</figcaption></figure>"
    )


def _at(spot: complex) -> str:
    return f"{spot.real:.1f} {spot.imag:.1f}"
