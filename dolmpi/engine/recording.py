"""Running an algorithm's `step` once, to get the operations that every step will do."""

from collections.abc import Callable
from typing import NamedTuple

from dolmpi.engine import operations as ops
from dolmpi.engine.listing import listing
from dolmpi.engine.signal import Signal
from dolmpi.engine.step import Step
from dolmpi.engine.tape import Setting, Tape
from dolmpi.engine.vector import Vector
from dolmpi.errors import InputError

Rule = Callable[[Step, Vector], Vector]


class Recording(NamedTuple):
    operations: list[ops.Operation]
    memories: dict[str, Signal]  # by name; "z" is the iterate
    reported: str  # the memory that the monitor follows
    points: Signal  # what it sees after a step
    holds_sleepers: bool  # whether an agent that sleeps sits out the whole step

    def __str__(self) -> str:
        return listing(self.operations, self.memories)


def record(rule: Rule, setting: Setting) -> Recording:
    """`rule(s, z)` gives the next iterate. Refuses a step that could not be right."""
    if setting.exchanging.merged:
        rule(trial := Step(Tape(setting)), trial.memory("z"))
        setting = setting._replace(exchanging=setting.exchanging._replace(merged=trial.exchanges))
    step = Step(tape := Tape(setting))
    iterate = step.memory("z")
    try:
        following = rule(step, iterate)
    except (TypeError, AttributeError) as error:
        error.add_note(
            "In step, vectors are not arrays: they add, subtract, multiply, divide and compare. "
            "For anything else there is s.apply(function, *vectors)."
        )
        raise
    if not isinstance(following, Vector) or following.segments != setting.segments:
        raise InputError("an algorithm's step must return the next iterate")
    for segment in setting.segments:
        if segment.prox and segment.name not in step.projected:
            raise InputError(f"{segment.name} has a constraint set, so step must s.project it")
    following = step.keep(iterate, following)
    # Where exchanges repeat within a step, a sleeper misses single rounds.
    holds_sleepers = setting.may_sleep and not _repeats_exchanges(tape.operations)
    for name, signal in step.memories.items():
        if signal.delays is None and signal.constant is None and not signal.is_kept:
            raise InputError(f"the algorithm never calls keep for its memory {name!r}")
        if holds_sleepers and signal.delays:
            tape.add(ops.Hold((signal.delays,), (signal,)))
    points = step.memories[step.reported].delays or step.memories[step.reported]
    if step.reported == "z":
        points = step.point(following).evaluated()
    return Recording(tape.operations, step.memories, step.reported, points, holds_sleepers)


def _repeats_exchanges(operations: list[ops.Operation]) -> bool:
    loops = (each for each in ops.flattened(operations) if isinstance(each, ops.Repeat))
    repeated = (each for loop in loops for each in ops.flattened(loop.body))
    return any(isinstance(each, ops.Send | ops.Post) for each in repeated)
