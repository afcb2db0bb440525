"""The OMWU slides' example: on matching pennies, MWU spirals out and OMWU spirals in."""

from pathlib import Path

import numpy as np

from dolmpi.algorithms import MWU, OMWU, Algorithm
from dolmpi.comm.world import World
from dolmpi.problems.matrix_game import MatrixGame
from dolmpi.runtime.result import Result
from dolmpi.runtime.solve import solve
from dolmpi.studies import Findings

STEP_SIZE, STEPS = 0.1, 2000
FAIR = [0.5, 0.5]
PENNIES = MatrixGame(
    [[1, -1], [-1, 1]], row0=[0.7, 0.3], column0=[0.6, 0.4], equilibrium=[FAIR, FAIR]
)
_PLANE = {
    "xlabel": "row player's chance of heads",
    "ylabel": "column player's chance of heads",
    "xlim": (-0.02, 1.02),
    "ylim": (-0.02, 1.02),
    "aspect": "equal",
}


def reproduce(world: World, folder: Path) -> Findings:
    """The example has a single agent, so rank 0 runs it."""
    if world.rank:
        return Findings([], [])
    runs = {"MWU": _play(MWU(STEP_SIZE)), "OMWU": _play(OMWU(STEP_SIZE))}
    _draw(folder / "omwu", runs)
    rows = [
        {
            "method": name,
            "point": point,
            "gap": result.metrics[f"{prefix}gap"],
            "kl": result.metrics[f"{prefix}kl"],
        }
        for name, (result, _) in runs.items()
        for point, prefix in (("last iterate", ""), ("time average", "average_"))
    ]
    return Findings(rows, ["omwu"])


def _play(algorithm: Algorithm) -> tuple[Result, np.ndarray]:
    """The result, and both players' chances of heads at each step."""
    heads = []
    result = solve(
        PENNIES,
        algorithm,
        steps=STEPS,
        every=1,
        callback=lambda progress: heads.append((progress.y[0], progress.x[0])),
        verbose=False,
        comm=World(),
    )
    return result, np.array(heads)


def _draw(stem: Path, runs: dict[str, tuple[Result, np.ndarray]]) -> None:
    from dolmpi.report.figures import COLOURS, saved_figure

    with saved_figure(stem, 10, 3.4) as figure:
        *planes, curves = figure.subplots(1, 3, width_ratios=[1, 1, 1.35])
        for plane, colour, (name, (result, heads)) in zip(
            planes, COLOURS[1::-1], runs.items(), strict=True
        ):
            average = heads[1:].cumsum(axis=0) / np.arange(1, len(heads))[:, None]
            plane.plot(*heads.T, color=colour, linewidth=0.7, label="last iterate")
            plane.plot(*average.T, color="black", linewidth=0.7, label="time average")
            plane.plot(*heads[0], "o", color=colour)
            plane.set(title=f"{name}, step size {STEP_SIZE}", **_PLANE)
            steps, last, averaged = (result.history[key] for key in ("step", "kl", "average_kl"))
            faint = {"alpha": 0.45, "linewidth": 0.7}
            curves.semilogy(steps, last, color=colour, label=f"{name}, last iterate")
            curves.semilogy(steps, averaged, color=colour, label=f"{name}, time average", **faint)
        planes[-1].legend(loc="lower left")
        curves.set(title="Distance from the equilibrium", xlabel="step", ylabel="KL divergence")
        curves.margins(x=0)
        curves.legend(loc="lower left")
