"""Figure 1 of the DOL paper: the stochastic bilinear game with K = 10, M = 20 and averaging.

In the table, the level is the mean MSE over a run's last quarter, and "by step" is when the run
first came within 3 dB of it, or diverged.
"""

from pathlib import Path

import numpy as np

from dolmpi.algorithms import DAGDA, DAGDAM, DGDA, DOL, Algorithm
from dolmpi.comm.world import World
from dolmpi.network import Network
from dolmpi.problems.bilinear import Bilinear
from dolmpi.runtime.result import Result, Status
from dolmpi.runtime.solve import solve
from dolmpi.studies import Findings

AGENTS = 10
STEP_SIZE, STEPS = 0.2, 3000  # the paper gives neither
STEP_SIZES, LONG_STEPS = (0.05, 0.1, 0.2, 0.4, 0.55), 7500


def reproduce(world: World, folder: Path) -> Findings:
    graph = world.broadcast(None if world.rank else Network("random", "averaging", agents=AGENTS))
    complete = Network("complete", "averaging", agents=AGENTS)

    def run(algorithm: Algorithm, network: Network = graph, steps: int = STEPS) -> Result:
        return solve(
            Bilinear(),
            algorithm,
            network,
            steps=steps,
            objective="perron",
            verbose=False,
            comm=world,
        )

    methods = {
        "DOL": run(DOL(STEP_SIZE)),
        "DOL, fully connected": run(DOL(STEP_SIZE), complete),
        "DAGDAM, momentum -0.3": run(DAGDAM(STEP_SIZE, beta_x=-0.3)),
        "DAGDAM, momentum +0.3": run(DAGDAM(STEP_SIZE, beta_x=0.3)),
        "DAGDA": run(DAGDA(STEP_SIZE)),
        "DGDA": run(DGDA(STEP_SIZE)),
    }
    sizes = {f"DOL, step {size}": run(DOL(size), steps=LONG_STEPS) for size in STEP_SIZES}
    panels = {
        "figure1a": (f"(a) DOL and other methods, at step size {STEP_SIZE}", methods),
        "figure1b": ("(b) DOL under different step sizes", sizes),
    }
    if world.rank == 0:
        for name, (title, results) in panels.items():
            _draw(folder / name, title, results)
    rows = [
        {"figure": f"1({name[-1]})", "method": method, **_outcome(result)}
        for name, (_, results) in panels.items()
        for method, result in results.items()
    ]
    return Findings(rows, list(panels))


def _outcome(result: Result) -> dict[str, object]:
    """The level is the mean error over the run's last quarter."""
    if result.status is Status.DIVERGED:
        return {"outcome": "diverges", "mse_db": None, "by_step": result.steps}
    steps, errors = result.history["step"], result.history["mse"]
    level = errors[steps > 0.75 * result.steps].mean()
    decibels = round(float(10 * np.log10(level)), 1)
    if level > errors[0] / 2:
        return {
            "outcome": "grows" if level > 2 * errors[0] else "stays flat",
            "mse_db": decibels,
            "by_step": None,
        }
    reached = int(steps[np.argmax(errors <= 2 * level)])
    outcome = "settles" if reached <= 0.75 * result.steps else "still falling"
    return {"outcome": outcome, "mse_db": decibels, "by_step": reached}


def _draw(stem: Path, title: str, results: dict[str, Result]) -> None:
    from dolmpi.report.figures import saved_figure

    with saved_figure(stem) as figure:
        axes = figure.subplots()
        for label, result in results.items():
            decibels = 10 * np.log10(result.history["mse"])
            dashes = (2, 2) if "fully" in label else ()  # it lies on top of DOL's curve
            axes.plot(result.history["step"], decibels, label=label, dashes=dashes)
        top = 60 if any(result.status is Status.DIVERGED for result in results.values()) else None
        axes.set(title=title, xlabel="step", ylabel="MSE of the centroid (dB)", ylim=(-40, top))
        axes.margins(x=0)
        axes.legend(loc="upper right")
