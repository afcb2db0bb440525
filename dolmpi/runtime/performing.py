"""What `solve`, `run` and `resume` share: finding or starting ranks, and telling how it ended."""

from collections.abc import Callable
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import Any

from dolmpi.comm.world import World
from dolmpi.errors import InputError
from dolmpi.log import log
from dolmpi.runtime.display import summary
from dolmpi.runtime.loop import Outputs
from dolmpi.runtime.result import Result
from dolmpi.store.manifest import run_manifest
from dolmpi.supervision.environment import launched_size
from dolmpi.supervision.joining import join
from dolmpi.supervision.signals import pass_on

Work = Callable[[World, Outputs], Result]


def perform(work: Work, going_on: Work, asked: tuple[Any, ...], ranks: Any, comm: Any) -> Result:
    """`asked` is what `Outputs.given` takes. Ranks that are started here take `going_on` in place
    of `work` if their job was killed after it had written to the run's folder."""
    if ranks is not None and (
        type(ranks) is bool or not isinstance(ranks, Integral) or int(ranks) < 1
    ):
        raise InputError(f"ranks must be a whole number, at least 1, not {ranks!r}")
    if ranks not in (None, 1) and comm is None and launched_size() in (None, 1):
        from dolmpi.runtime.new_ranks import on_new_ranks

        outputs = Outputs.given(*asked)
        result = on_new_ranks(int(ranks), work, going_on, outputs)
        _summarise(result, outputs)
        return pass_on(result)
    with join(comm) as world:
        if ranks not in (None, world.size):
            raise InputError(f"ranks is {ranks}, but this script already runs on {world.size}")
        outputs = Outputs.given(*asked)
        result = work(world, outputs)
        if world.rank == 0:
            _summarise(result, outputs)
    return pass_on(result)


def check_kind(given: object, base: type, call: str) -> None:
    if not isinstance(given, base):
        raise InputError(f"{call} needs a dolmpi.{base.__name__} in that place, not {given!r}")


def _summarise(result: Result, outputs: Outputs) -> None:
    if outputs.verbose or (result.signal and result.folder):
        log.info(summary(result, partial(_resume_call, result.folder) if result.folder else None))


def _resume_call(folder: Path, steps: int | None) -> str:
    objects = [f"{name}={name}" for name in run_manifest(folder)["python_objects"]]
    words = [repr(str(folder)), *objects, *([f"steps={steps}"] if steps else [])]
    return f"dolmpi.resume({', '.join(words)})"
