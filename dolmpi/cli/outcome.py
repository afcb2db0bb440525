"""What `run` and `resume` share: working on all ranks, and telling how it ended."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from dolmpi.cli.output import diverting_prints, print_outcome
from dolmpi.comm.world import World
from dolmpi.supervision.failure import CRASHED, EXIT_CODES
from dolmpi.supervision.joining import join
from dolmpi.supervision.launcher import resume_command
from dolmpi.supervision.notifications import notify
from dolmpi.supervision.signals import listening

if TYPE_CHECKING:
    from dolmpi.runtime.result import Result


def run_and_report(work: Callable[[World], "Result"], as_json: bool) -> int:
    """Do the work on all ranks, heeding stop signals from the start, and give its exit code."""
    with listening(), join() as world:
        if (ranks := world.size) == 1:
            notify("joined")
        with diverting_prints(as_json):
            result = work(world)
        code = CRASHED if result.unsaved else EXIT_CODES[result.status]
        if world.rank == 0:
            _conclude(result, as_json, ranks)
            notify("exit", code)
    return code


def _conclude(result: "Result", as_json: bool, ranks: int) -> None:
    from dolmpi.runtime.display import summary
    from dolmpi.runtime.saver import outcome

    command = result.folder and resume_command(result.folder, ranks)

    def resumption(steps: int | None) -> str:
        return f"{command} --steps {steps}" if steps else f"{command}"

    text = summary(result, resumption if command else None)
    print_outcome(text, outcome(result) | {"folder": str(result.folder)}, as_json)
