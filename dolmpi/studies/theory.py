"""The DOL paper's Lemma 1 and Theorems 1 and 2, measured on the nonconvex-PL game.

One run serves all three claims: T steps with Theorem 1's step sizes, then T more with x held.

Eight agents sit on a directed ring with four shortcuts, under the averaging rule, with Perron
weights and a noise of 1. Both step sizes go as 1 / sqrt(T), with mu_y = 10 mu_x, and mu_y is 0.03
at the shortest T. A claim that misses its bound by under two standard errors is "within error".

Lemma 1's disagreement is `consensus`, which is within a constant factor of the paper's plain sum.
Theorem 1's mean is almost all the descent from the start, about (P(x0) - P*) / (mu_x T). Theorem 2
takes eps^2 to be that mean, as in the paper's (18), and holds x at its last iterate, not its best.
In this game y is already near its best reply when the second phase begins.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import networkx as nx
import numpy as np

from dolmpi.algorithms import DOL
from dolmpi.comm.world import World
from dolmpi.network import Network
from dolmpi.problems.nonconvex_pl import NonconvexPL
from dolmpi.runtime.solve import solve
from dolmpi.studies import Findings

GAME = NonconvexPL(noise=1.0)
AGENTS, SHORTCUTS = 8, [(0, 2), (0, 4), (0, 6), (3, 7)]  # across a directed ring
HORIZONS, TRIALS = tuple(1000 * 2**power for power in range(7)), 10
RATIO = 10  # Theorem 1's C, in mu_y = C mu_x
LARGEST_STEP = 0.03  # mu_y at the shortest horizon: 1 / (3 L), as dolmpi would choose


class Measures(NamedTuple):
    """Each by trial and horizon."""

    mu_y: np.ndarray
    disagreement: np.ndarray  # its mean over the first phase, as in (14)
    primal: np.ndarray  # the mean of |grad P|^2 over the first phase, as in (17)
    grad_x: np.ndarray  # squared, after both phases, as in (13a)
    grad_y: np.ndarray  # and (13b)


def reproduce(
    world: World, folder: Path, horizons: Sequence[int] = HORIZONS, trials: int = TRIALS
) -> Findings:
    """Ranks share out the trials, and run each of them alone."""
    graph = nx.cycle_graph(AGENTS, nx.DiGraph)
    graph.add_edges_from(SHORTCUTS)
    network = Network(graph, "averaging")
    own = [[_measure(network, T, seed) for T in horizons] for seed in world.hosted(trials)]
    shares = world.gather(own)
    if world.rank:
        return Findings([], [])
    table = np.array([trial for share in shares for trial in share])
    measures = Measures(*table.transpose(2, 0, 1))
    _draw(folder / "theory", np.array(horizons), measures)
    return Findings(judge(np.array(horizons), measures), ["theory"])


def _measure(network: Network, horizon: int, seed: int) -> list[float]:
    mu_y = LARGEST_STEP * np.sqrt(HORIZONS[0]) / network.spectral_gap
    algorithm = DOL(mu_y / RATIO, mu_y, schedule="theorem1", hold_x_after=horizon)
    result = solve(
        GAME,
        algorithm,
        network,
        steps=2 * horizon,
        seed=seed,
        objective="perron",
        every=1,
        verbose=False,
        comm=World(),
    )
    return [
        result.algorithm.step_sizes(0, 1, network.spectral_gap)[0, 1],
        result.history["consensus"][:horizon].mean(),
        result.history["grad_primal_squared"][:horizon].mean(),
        result.metrics["grad_x_squared"],
        result.metrics["grad_y_squared"],
    ]


def judge(horizons: np.ndarray, measures: Measures) -> list[dict[str, object]]:
    """A row for each claim. A miss of up to two standard errors is within error."""
    epsilon_squared = measures.primal.mean(axis=0)  # as (18) has it

    def worst_share(squares: np.ndarray) -> tuple[float, float]:
        shares = squares / epsilon_squared
        return _with_error(shares[:, shares.mean(axis=0).argmax()])

    power_of_step = _power(measures.mu_y[0], measures.disagreement)
    power_of_horizon = _power(horizons, measures.primal)
    return [
        _row("Lemma 1: disagreement, as a power of mu_y", "at least", 1, *power_of_step),
        _row("Theorem 1: mean |grad P|^2, as a power of T", "at most", -0.5, *power_of_horizon),
        _row(
            "(13a): |grad x|^2 / eps^2, at the worst T", "at most", 1, *worst_share(measures.grad_x)
        ),
        _row(
            "(13b): |grad y|^2 / eps^2, at the worst T", "at most", 1, *worst_share(measures.grad_y)
        ),
    ]


def _row(claim: str, relation: str, bound: float, value: float, error: float) -> dict[str, object]:
    miss = value - bound if relation == "at most" else bound - value
    return {
        "claim": claim,
        "bound": f"{relation} {bound}",
        "measured": value,
        "standard_error": error,
        "holds": "yes" if miss <= 0 else "within error" if miss <= 2 * error else "no",
    }


def _power(inputs: np.ndarray, by_trial: np.ndarray) -> tuple[float, float]:
    """The slope of the trials' mean on log-log axes, with its jackknife standard error."""
    trials = len(by_trial)
    means = np.vstack([by_trial.mean(axis=0), (by_trial.sum(axis=0) - by_trial) / (trials - 1)])
    slope, *leaving_one_out = np.polyfit(np.log(inputs), np.log(means.T), 1)[0]
    return float(slope), float(np.std(leaving_one_out) * np.sqrt(trials - 1))


def _with_error(by_trial: np.ndarray) -> tuple[float, float]:
    return float(by_trial.mean()), float(by_trial.std(ddof=1) / np.sqrt(len(by_trial)))


def _draw(stem: Path, horizons: np.ndarray, measures: Measures) -> None:
    from matplotlib.ticker import LogLocator

    from dolmpi.report.figures import saved_figure

    mean = Measures(*(by_trial.mean(axis=0) for by_trial in measures))
    bound = {"color": "black", "linestyle": "--", "linewidth": 0.9}
    with saved_figure(stem, 10, 3.4) as figure:
        lemma, first, second = figure.subplots(1, 3)
        lemma.loglog(mean.mu_y, mean.disagreement, "o-", label="measured")
        line = mean.disagreement[0] * mean.mu_y / mean.mu_y[0]
        lemma.loglog(mean.mu_y, line, label=r"in proportion to $\mu_y$", **bound)
        lemma.set(title="Lemma 1", xlabel=r"step size $\mu_y$", ylabel="mean disagreement")

        first.loglog(horizons, mean.primal, "o-", label="measured")
        line = mean.primal[0] * np.sqrt(horizons[0] / horizons)
        first.loglog(horizons, line, label=r"in proportion to $T^{-1/2}$", **bound)
        first.set(title="Theorem 1", xlabel="steps $T$", ylabel=r"mean of $\|\nabla P\|^2$")

        second.loglog(horizons, mean.grad_x, "o-", label=r"(13a): $\|\nabla_x J\|^2$")
        second.loglog(horizons, mean.grad_y, "s-", label=r"(13b): $\|\nabla_y J\|^2$")
        second.loglog(horizons, mean.primal, label=r"$\varepsilon^2$, from Theorem 1", **bound)
        second.set(title="Theorem 2", xlabel="steps $T$ in each phase", ylabel="after both phases")
        for axis in (lemma.xaxis, first.yaxis):  # these span a single decade
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter("")
        for axes in figure.axes:
            axes.legend()
