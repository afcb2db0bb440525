"""`dolmpi game FILE`: solve a zero-sum game and print the strategies."""

import argparse
import json
import math
import sys

import numpy as np

from dolmpi.games.hybrid import DEFAULT_STEPS
from dolmpi.games.solver import METHODS, GameInterrupted, GameResult, solve_game
from dolmpi.supervision.failure import EXIT_CODES
from dolmpi.wording import encodable, printable

CTRL_C = 130  # as shells report it: a game, unlike a run, cannot be resumed
MOST_LISTED = 30


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("file", help="the row player's payoffs: CSV, TSV, text, .npy, Matrix Market or .nfg")
    add("--tol", type=float, help="duality gap to reach, in payoff units (default: by their scale)")
    add("--method", type=str.lower, choices=METHODS, default="auto", help="default: auto")
    add("--steps", type=int, help=f"most steps to take (default: {DEFAULT_STEPS:,})")
    add("--step-size", type=float, help="for omwu and mwu (default: by the payoffs' scale)")
    add("--json", action="store_true", help="print one JSON object, with every probability")


def run(args: argparse.Namespace) -> int:
    try:
        result = solve_game(
            args.file, args.tol, args.method, steps=args.steps, step_size=args.step_size
        )
    except GameInterrupted as interruption:
        result = interruption.result
    print(json.dumps(vars(result), default=np.ndarray.tolist) if args.json else describe(result))
    if result.status != "converged":
        print(
            f"dolmpi: {result.status} with a gap of {result.gap:.3g}, "
            f"which is above the tolerance of {result.tol:.3g}",
            file=sys.stderr,
        )
    return CTRL_C if result.status == "interrupted" else EXIT_CODES[result.status]


def describe(result: GameResult) -> str:
    decimals = min(-math.floor(math.log10(max(result.gap, result.tol / 1e4, 1e-300))), 300)
    value = round(result.value, decimals + 1) + 0.0  # digits below the gap are noise
    return "\n".join(
        [
            f"status  {result.status}",
            f"value   {value:.15g} to the row player",
            f"gap     {result.gap:.3g} (tolerance {result.tol:.3g})",
            *_strategy("row (maximises)", result.row, result.row_names),
            *_strategy("column (minimises)", result.column, result.column_names),
        ]
    )


def _strategy(player: str, probabilities: np.ndarray, names: list[str] | None) -> list[str]:
    """The strategies in use, in the file's order; the likeliest ones where there are many."""
    used = np.count_nonzero(probabilities)
    listed = np.sort(np.argsort(-probabilities, kind="stable")[: min(used, MOST_LISTED)])
    labels = [encodable(printable(names[at])) if names else str(at + 1) for at in listed]
    width = max(map(len, labels))
    lines = ["", f"{player} plays {used:,} of {len(probabilities):,} strategies"]
    for label, at in zip(labels, listed, strict=True):
        lines.append(f"  {label:<{width}}  {probabilities[at]:.6g}")
    if used > MOST_LISTED:
        lines.append(f"  and {used - MOST_LISTED:,} less likely ones, which --json lists")
    return lines
