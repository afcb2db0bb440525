"""`dolmpi.solve`, `start` and `run`: runs from Python objects, and from a spec file."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Literal

from dolmpi.algorithms import DOL, Algorithm
from dolmpi.comm.world import World
from dolmpi.errors import InputError
from dolmpi.network.network import as_network
from dolmpi.problems.base import Problem
from dolmpi.runtime.loop import Callback, Outputs, execute
from dolmpi.runtime.performing import check_kind, perform
from dolmpi.runtime.result import Result
from dolmpi.runtime.resume import carry_on
from dolmpi.runtime.run import Run
from dolmpi.spec.spec import CheckpointOptions, MonitorOptions, Settings, Spec
from dolmpi.spec.stored import load_spec
from dolmpi.supervision.joining import join

Folder = str | os.PathLike[str] | None


def solve(
    problem: Problem,
    algorithm: Algorithm | None = None,
    network: Any = None,
    *,
    steps: int | None = None,
    budget: int | None = None,
    seed: int = Settings.seed,
    objective: Literal["pooled", "perron"] = Settings.objective,
    tol: float | None = None,
    every: int | None = None,
    evaluate_every: int | None = None,
    checkpoint_seconds: float | None = None,
    lost_data: Literal["stop", "continue"] | None = None,
    out: Folder = None,
    overwrite: bool = False,
    callback: Callback | None = None,
    verbose: bool = True,
    ranks: int | None = None,
    comm: Any = None,
) -> Result:
    """Run the algorithm on the problem over the network. Under a launcher, every rank calls it.

    With neither `steps` nor a step size, the run goes on until its answer is right. The result's
    `status` and `reason` say how it ended. Ctrl-C, TERM and USR1 stop the run and save it, and then
    reach the script.

    Args:
        problem: what to solve.
        algorithm: by default DOL with chosen step sizes, or a `Torch` problem's optimizers.
        network: a `Network`, a graph or a family's name. By default a ring with an agent a rank.
        steps: how many steps to take; with `tol`, at most.
        budget: the most steps of a run without `steps`; by default 1,000,000. Unless you give one
            of the two, a run that plainly cannot reach its accuracy stops early: with `tol` and a
            fixed step, after 20,000 steps or more, once its recent rate of progress would not do.
        seed: determines every sample, start, split and link failure.
        objective: "pooled" weighs agents by their rows, and "perron" by the Perron vector.
        tol: stop once `stationarity`, or a matrix game's `gap`, is at most this and the agents
            agree. They agree once their root mean square distance from the centroid is as small a
            share of the iterates' size as `tol` is of the first residual, and at most a tenth.
        every: the steps between two records, of which there may be 10 million. A run of fixed
            length starts from 10 and widens that to stay within 2,500 records. Any other starts
            from 1 and stays within 2% of the steps so far. Both start ten times wider if agents
            hold over 100,000 numbers in all.
        evaluate_every: the steps between two pauses, at which metrics that need the data are
            measured and `tol` is tested. By default they take a small share of the run; with `tol`
            they come within 5% of the steps so far, unless a pause costs more than those steps.
        checkpoint_seconds: the time between two checkpoints.
        lost_data: if an agent's data is gone with its rank: "stop", by default, saves the run and
            raises an error; "continue" lets the others solve their own problem.
        out: the run folder. There is none by default.
        overwrite: replace a run that is in that folder.
        callback: runs on rank 0 with each record's `Progress`, and stops the run by returning True.
        verbose: show progress and the summary. They and warnings go to the logger "dolmpi", whose
            own handler writes to standard error.
        ranks: start so many MPI ranks for this run, as from a notebook. They get a copy of the
            problem, with the functions and data that it refers to. The result, trained PyTorch
            weights and any error come back, and the callback runs here.
        comm: an mpi4py communicator other than the world. Under a launcher, runs in several threads
            need one each.

    Examples:
        >>> result = dm.solve(dm.Bilinear(), network=dm.Network("ring", agents=4))
        >>> result.status, result.metrics["mse"] < 1e-6
        ('converged', True)
    """
    keys: dict[str, Any] = {"steps": steps, "budget": budget, "tol": tol, "seed": seed}
    keys |= {"objective": objective, "every": every, "evaluate_every": evaluate_every}
    keys["checkpoint"] = {"every_seconds": checkpoint_seconds, "lost_data": lost_data}
    spec = partial(_spec, "solve", problem, algorithm, network, ranks=ranks, **keys)
    going_on = partial(carry_on, changes={}, problem=problem, algorithm=algorithm)
    outputs = out, overwrite, verbose, callback
    return perform(partial(_from_start, spec), going_on, outputs, ranks, comm)


@contextmanager
def start(
    problem: Problem,
    algorithm: Algorithm | None = None,
    network: Any = None,
    *,
    comm: Any = None,
    **settings: Any,
) -> Iterator[Run]:
    """Set up the run that `solve` would make, and give a `Run` that the caller steps.

    Nothing is printed or saved, and signals are left alone.

    Args:
        problem, algorithm, network, comm: as for `solve`.
        **settings: its `steps`, `budget`, `seed`, `objective`, `tol`, `every` and `evaluate_every`.

    Examples:
        >>> with dm.start(dm.Bilinear(), dm.DOL(0.1), dm.Network("ring", agents=4)) as run:
        ...     run.step(100)
        ...     saved = run.state()
        ...     run.step(50)
        ...     run.restore(saved)
        ...     print(run.result().steps)
        100
    """
    with join(comm) as world, ExitStack() as cleanup:
        if "ranks" in settings:
            raise InputError("start cannot start ranks, as each must step the run; use mpirun")
        started = Run(
            _spec("start", problem, algorithm, network, world, **settings), world, cleanup
        )
        with started.stepping():
            started.begin()
        yield started


def run(
    spec: str | os.PathLike[str],
    changes: Mapping[str, Any] | None = None,
    *,
    out: Folder = None,
    overwrite: bool = False,
    callback: Callback | None = None,
    verbose: bool = True,
    ranks: int | None = None,
    comm: Any = None,
) -> Result:
    """Run a spec file, as `dolmpi run` does.

    Args:
        spec: the file's path.
        changes: values in place of the file's, such as {"algorithm.mu_x": 0.02}.
        out, overwrite, callback, verbose, ranks, comm: as for `solve`.

    Examples:
        >>> with open("spec.toml", "w") as file:
        ...     print('problem.kind = "bilinear"', file=file)
        >>> dm.run("spec.toml", {"algorithm.mu_x": 0.2, "steps": 100}).steps
        100
    """
    work = partial(_from_start, partial(load_spec, Path(spec), changes or {}, ranks=ranks))
    outputs = out, overwrite, verbose, callback
    return perform(work, partial(carry_on, changes={}), outputs, ranks, comm)


def _from_start(spec: Callable[[World], Spec], world: World, outputs: Outputs) -> Result:
    return execute(spec(world), world, outputs)


def _spec(
    call: str,
    problem: Problem,
    algorithm: Algorithm | None,
    network: Any,
    world: World,
    *,
    ranks: int | None = None,  # that were asked for, of which a restarted job may have fewer
    every: int | None = None,
    evaluate_every: int | None = None,
    checkpoint: Mapping[str, Any] | None = None,
    **keys: Any,
) -> Spec:
    settings, call = Settings(**keys), f"{call}(problem, algorithm, network)"
    monitor = MonitorOptions(every=every, evaluate_every=evaluate_every)
    saving = CheckpointOptions(**checkpoint or {})
    check_kind(problem, Problem, call)
    if algorithm is None:
        algorithm = problem.default_algorithm(settings.tol is not None) or DOL()
    check_kind(algorithm, Algorithm, call)
    network = as_network(network, problem.agents() or ranks or world.size)
    return Spec(problem, algorithm, network, settings, monitor, checkpoint=saving)
