"""`dolmpi.solve`, `start` and `run`: runs from Python objects, and from a spec file."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Literal

from dolmpi.algorithms import DOL, Algorithm
from dolmpi.comm.world import World
from dolmpi.errors import InputError
from dolmpi.log import log
from dolmpi.network.network import Network, as_network
from dolmpi.problems.base import Problem
from dolmpi.runtime.display import summary
from dolmpi.runtime.loop import Callback, Outputs, execute
from dolmpi.runtime.result import Result
from dolmpi.runtime.run import Run
from dolmpi.spec.spec import CheckpointOptions, MonitorOptions, Settings, Spec
from dolmpi.spec.stored import load_spec
from dolmpi.store.manifest import run_manifest
from dolmpi.supervision.joining import join
from dolmpi.supervision.signals import pass_on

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
    out: Folder = None,
    overwrite: bool = False,
    callback: Callback | None = None,
    verbose: bool = True,
    comm: Any = None,
) -> Result:
    """Run the algorithm on the problem over the network. Under a launcher, every rank calls it.

    With neither `steps` nor a step size, the run goes on until its answer is right, within
    `budget` steps. The result's `status` and `reason` say how it ended.

    The algorithm defaults to DOL with chosen step sizes, or to a `Torch` problem's optimizers, and
    the network to a ring with an agent a rank. `callback(progress)` runs on rank 0 at each record,
    and stops the run by returning True. `out` is the run folder, and `comm` an mpi4py communicator
    other than the world.

    Ctrl-C, TERM and USR1 stop the run and save it, and then reach the script.
    """
    with join(comm) as world:
        settings = Settings(steps=steps, budget=budget, seed=seed, objective=objective, tol=tol)
        monitor = MonitorOptions(every=every, evaluate_every=evaluate_every)
        checkpoint = CheckpointOptions(every_seconds=checkpoint_seconds)
        parts = _parts("solve", problem, algorithm, network, world, tol)
        spec = Spec(*parts, settings, monitor, checkpoint=checkpoint)
        outputs = Outputs.given(out, overwrite, verbose, callback)
        result = summarised(execute(spec, world, outputs), world, outputs)
    return pass_on(result)


@contextmanager
def start(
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
    comm: Any = None,
) -> Iterator[Run]:
    """Set up the run that `solve` would make, and leave the stepping to the caller.

    The arguments are those of `solve`. Nothing is printed or saved, and signals are left alone.

    Example:
        with dm.start(dm.Bilinear(), dm.DOL(0.1), dm.Network("ring", agents=4)) as run:
            run.step(100)
            saved = run.state()
            run.step(50)
            run.restore(saved)
            assert run.result().steps == 100
    """
    with join(comm) as world, ExitStack() as cleanup:
        settings = Settings(steps=steps, budget=budget, seed=seed, objective=objective, tol=tol)
        monitor = MonitorOptions(every=every, evaluate_every=evaluate_every)
        spec = Spec(*_parts("start", problem, algorithm, network, world, tol), settings, monitor)
        started = Run(spec, world, cleanup)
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
    comm: Any = None,
) -> Result:
    """Run a spec file, with `changes` such as {"algorithm.mu_x": 0.02}. See `solve`."""
    with join(comm) as world:
        outputs = Outputs.given(out, overwrite, verbose, callback)
        loaded = load_spec(Path(spec), changes or {}, world)
        result = summarised(execute(loaded, world, outputs), world, outputs)
    return pass_on(result)


def _parts(
    call: str,
    problem: Problem,
    algorithm: Algorithm | None,
    network: Any,
    world: World,
    tol: float | None,
) -> tuple[Problem, Algorithm, Network]:
    call = f"{call}(problem, algorithm, network)"
    check_kind(problem, Problem, call)
    if algorithm is None:
        algorithm = problem.default_algorithm(tol is not None) or DOL()
    check_kind(algorithm, Algorithm, call)
    return problem, algorithm, as_network(network, problem.agents() or world.size)


def check_kind(given: object, base: type, call: str) -> None:
    if not isinstance(given, base):
        raise InputError(f"{call} needs a dolmpi.{base.__name__} in that place, not {given!r}")


def summarised(result: Result, world: World, outputs: Outputs) -> Result:
    if world.rank == 0 and (outputs.verbose or (result.signal and result.folder)):
        log.info(summary(result, partial(_resume_call, result.folder) if result.folder else None))
    return result


def _resume_call(folder: Path, steps: int | None) -> str:
    objects = [f"{name}={name}" for name in run_manifest(folder)["python_objects"]]
    words = [repr(str(folder)), *objects, *([f"steps={steps}"] if steps else [])]
    return f"dolmpi.resume({', '.join(words)})"
