"""Gambit's strategic-form files, in payoff and outcome form."""

import math
import re
from fractions import Fraction

import numpy as np

from dolmpi.errors import InputError
from dolmpi.readers.source import Source
from dolmpi.readers.text_matrix import Matrix

_TEXT = r'"(?:[^"\\]|\\.)*"'
_TEXTS = rf"(?:\s*{_TEXT})*\s*"
_PROLOGUE = re.compile(rf"\s*NFG\s+1\s+[RD]\s*{_TEXT}\s*\{{({_TEXTS})\}}", re.I | re.S)
_STRATEGIES = re.compile(
    rf"\s*\{{(?:\s*(\d{{1,9}})[\s,]+(\d{{1,9}})|\s*\{{({_TEXTS})\}}\s*\{{({_TEXTS})\}})\s*\}}"
    rf"\s*(?:{_TEXT})?\s*",
    re.S,
)
_OUTCOME = re.compile(rf'\s*\{{\s*(?:{_TEXT})?([^{{}}"]*)\}}', re.S)


def read_nfg(source: Source) -> Matrix:
    """The first player's payoffs in a two-player constant-sum game."""
    source.require_room_for_cells()
    text = source.text()
    prologue = _PROLOGUE.match(text)
    if not prologue:
        raise InputError(f'{source} should start like NFG 1 R "title" {{ "Player 1" "Player 2" }}')
    players = len(_names(prologue[1]))
    if players != 2:
        count = {1: "one player", 3: "three players"}.get(players, f"{players} players")
        raise InputError(f"{source} has {count}; only two-player games can be solved")
    strategies = _STRATEGIES.match(text, prologue.end())
    if not strategies:
        raise InputError(f"{source}: expected the two players' strategies, as counts or as names")
    if strategies[1]:
        rows = columns = None
        m, n = int(strategies[1]), int(strategies[2])
    else:
        rows, columns = _names(strategies[3]), _names(strategies[4])
        m, n = len(rows), len(columns)
    if m * n == 0:
        raise InputError(f"{source}: a player has no strategies")

    body = text[strategies.end() :]
    if body.startswith("{"):
        pairs = _outcomes(source, body, m * n)
    else:
        pairs = _numbers(source, body, 2 * m * n, f"payoffs for a {m} x {n} game").reshape(-1, 2)
    sums = pairs.sum(axis=1)
    low, high = int(sums.argmin()), int(sums.argmax())
    if sums[high] - sums[low] > 1e-13 * np.abs(pairs[[low, high]]).max():
        first, second = (
            f"{sums[at]:.15g} at row {at % m + 1}, column {at // m + 1}" for at in (low, high)
        )
        raise InputError(
            f"{source} is a general-sum game, not zero-sum or constant-sum: "
            f"the payoffs add up to {first} but to {second}"
        )
    payoffs = pairs[:, 0].reshape(n, m).T  # the first player's strategy changes fastest
    return Matrix(payoffs, rows, columns)


def _names(texts: str) -> list[str]:
    quoted = re.findall(_TEXT, texts, re.S)
    names = [re.sub(r'\\(["\\])', r"\1", name[1:-1]) for name in quoted]
    return [name or str(number) for number, name in enumerate(names, 1)]


def _outcomes(source: Source, body: str, cells: int) -> np.ndarray:
    """Each cell's two payoffs, from a list of outcomes and the outcome's number for each cell."""
    outcomes, at = [np.zeros(2)], 1  # outcome 0 pays nothing
    while outcome := _OUTCOME.match(body, at):
        outcomes.append(_numbers(source, outcome[1], 2, f"payoffs in outcome {len(outcomes)}"))
        at = outcome.end()
    rest = body[at:].lstrip()
    if not rest.startswith("}"):
        raise InputError(f"{source}: expected a closing brace after outcome {len(outcomes) - 1}")
    chosen = _numbers(source, rest[1:], cells, "outcome numbers, one for each pair of strategies")
    unknown = chosen[~np.isin(chosen, np.arange(len(outcomes)))]
    if len(unknown):
        raise InputError(f"{source}: no outcome {unknown[0]:g}; the file lists {len(outcomes) - 1}")
    return np.array(outcomes)[chosen.astype(int)]


def _numbers(source: Source, text: str, count: int, what: str) -> np.ndarray:
    words = text.replace(",", " ").split()
    if len(words) != count:
        raise InputError(f"{source}: expected {count} {what}, but found {len(words)}")
    return np.array([_number(source, word) for word in words])


def _number(source: Source, word: str) -> float:
    try:
        number = float(Fraction(word) if "/" in word else word)
    except (ValueError, ArithmeticError):
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{source}: {word[:40]!r} is not a finite number")
    return number
