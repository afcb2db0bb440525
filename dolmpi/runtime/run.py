"""The one driver: a run that takes steps when it is asked to, and gives and takes its state."""

import copy
import math
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from numbers import Integral
from typing import Any

import numpy as np

from dolmpi.algorithms.controller import NEAR, Controls, Verdict
from dolmpi.comm.world import World
from dolmpi.engine.machine import new_clock
from dolmpi.engine.prefixes import prefixed, unprefixed
from dolmpi.engine.segments import LONGEST_STRETCH
from dolmpi.errors import InputError
from dolmpi.runtime.assembly import (
    Loader,
    agreed_executor,
    build_communicator,
    build_controller,
    build_program,
    prepare,
    stepped_block,
)
from dolmpi.runtime.collecting import collect_result
from dolmpi.runtime.extra_checks import ExtraChecks
from dolmpi.runtime.monitor import Monitor
from dolmpi.runtime.precompile import precompile
from dolmpi.runtime.recorder import Recorder
from dolmpi.runtime.result import Ending, Result, Status
from dolmpi.spec.spec import Spec
from dolmpi.store.checkpoint import State
from dolmpi.supervision.stalls import stepping
from dolmpi.wording import listed

_STRETCH_SECONDS = 0.1
_STATUSES = {"solved": Status.CONVERGED, "diverged": Status.DIVERGED}  # else unconverged
_OUT_OF_STEPS = Ending(
    Status.UNCONVERGED, "the budget ran out before the answer was right; more steps may get there"
)


class Run:
    """A run under way, as `dolmpi.start` gives it. Every rank calls each method.

    Attributes:
        steps: how many steps are finished.
        status: None until the run has ended.

    Examples:
        >>> with dm.start(dm.Bilinear(), dm.DOL(0.1), steps=100) as run:
        ...     while not run.step(40):
        ...         print(run.steps)
        40
        80
    """

    def __init__(
        self, spec: Spec, world: World, cleanup: ExitStack, load: Loader | None = None
    ) -> None:
        """`cleanup` frees the MPI objects and closes the block. Next `begin`, or `restore`."""
        self.world = world
        if world.rank == 0:
            precompile(cleanup)
        spec, block, network = prepare(spec, world, load)
        self.spec, self.block = spec, (block := stepped_block(block, network))
        # Ranks meet after each stretch, which those that do not wait for messages feel most.
        self._stretch_seconds = _STRETCH_SECONDS * (10 if network.has_late_messages else 1)
        self._is_open = True
        cleanup.callback(setattr, self, "_is_open", False)
        cleanup.callback(block.close)
        settings = spec.settings
        self._clock = clock = new_clock()
        executor = agreed_executor(block)
        self.communicator = build_communicator(block, network, clock, executor, cleanup)
        costs = self.communicator.costs
        self.monitor = Monitor(block, spec)
        self._extra_checks = ExtraChecks(self.monitor, block, spec)
        self.recorder = Recorder(block, clock, costs)
        self.program = build_program(spec, block, self.communicator, self.recorder, clock, executor)
        limits = settings.most_steps, settings.tol, settings.is_fixed, settings.steps is None
        controls = Controls(block, network, self.program, costs, *limits, settings.may_give_up)
        self.controller = build_controller(spec, controls)
        self.status: Status | None = None
        self.reason = ""  # for the status
        self.stretch = 1  # the most steps between two reports to rank 0
        self.seconds = 0.0
        self.timeline: list[list[float]] = [[0, 0.0]]  # steps, and the seconds until each
        self._before_result: Any = None  # the monitor's state, while `result` has added to it

    @property
    def steps(self) -> int:
        return self.program.steps

    def step(self, count: int = 1) -> Status | None:
        """Take `count` steps, or fewer if the run ends. Gives the status once it has ended."""
        self._require_open()
        if not isinstance(count, Integral) or count < 0:
            raise InputError(f"step needs a whole number of steps, at least 0, not {count!r}")
        last = self.steps + count
        with self.stepping():
            while not self.status and self.steps < last:
                self.advance(last - self.steps)
        return self.status

    def state(self) -> State:
        """A copy of this rank's part of the run, for `restore`. It can be pickled."""
        self._require_open()
        return copy.deepcopy(self.live_state())

    def restore(self, state: State) -> None:
        """Go back, or forward, to a state of this run or of one that was started alike."""
        self._require_open()
        if not isinstance(state, State):
            raise InputError(f"restore needs what state() gave, not {type(state).__name__}")
        rows, common, history, hosted = state
        if hosted != (own := self.block.site.hosted):
            raise InputError(
                f"that state is of agents {hosted[0]} to {hosted[-1]}, and rank {self.world.rank} "
                f"hosts {own[0]} to {own[-1]}; each rank restores what its own state() gave"
            )
        self._restore_program(common["step"], unprefixed("algorithm/", rows))
        self.block.restore(copy.deepcopy(unprefixed("problem/", rows)))
        controls = [unprefixed("controller/", each) for each in (rows, common)]
        self.controller.restore(*copy.deepcopy(controls))
        self.recorder.restore(unprefixed("monitor/", rows))
        self.communicator.restore(common)
        self.monitor.restore(common, history)
        self.seconds, self.timeline = common["seconds"], list(common["timeline"])
        self.status, self.reason, self._before_result = None, "", None
        self.recorder.record_now(self.program.points())
        self.monitor.locate(self.recorder.hand_in())
        is_last = self.steps == self.spec.settings.most_steps
        if self.ended_at(state):
            self.status, self.reason = Status(common["status"]), common["reason"]
        elif is_last and common["status"]:  # only `tol` has changed
            self._agree(self._judge(self.monitor.test_tol()))
        else:
            self.monitor.reopen(self.steps)
            if is_last:
                self._agree(self._judge(self._evaluate_once()))

    def result(self) -> Result:
        """The result so far, whose status is `interrupted` if the run has not ended."""
        self._require_open()
        if not self.status:
            self._before_result = self._before_result or self.monitor.state()
            with self.world.or_abort():
                self._evaluate_once()
        self._show_private_variables()
        parts = self.spec, self.block, self.monitor, self.program.points().copy()
        ending = Ending(self.status or Status.INTERRUPTED, self.reason)
        return collect_result(*parts, ending, self.steps, self.seconds)

    @contextmanager
    def stepping(self) -> Iterator[None]:
        """Around `begin` and `advance`: neighbours are waiting, so an error ends the job."""
        with self.world.or_abort(), stepping(self._clock, self.communicator.waited):
            yield

    def begin(self) -> None:
        """Record and evaluate the start."""
        verdict = self.controller.pause(0) if self.controller.next_pause(-1) == 0 else None
        self._agree(self._judge(self._evaluate(), verdict))

    def advance(self, most: float = math.inf) -> None:
        """Take one stretch of up to `most` steps, and monitor them."""
        first, began = self.steps, time.perf_counter()
        monitor, recorder = self.monitor, self.recorder
        if self._before_result:
            monitor.restore(*self._before_result)
            self._before_result = None
        last = self.spec.settings.most_steps
        check = min(monitor.spacing.next_check(first), last)
        every, until = monitor.spacing.every(first)
        recorder.every[0], buffer_full = every, (first // every + recorder.capacity) * every
        longest = min(most, self.stretch, LONGEST_STRETCH) if first else 1
        stop = int(min(first + longest, until, buffer_full, check))
        extra = self._extra_checks.next_after(first)
        verdict = self._run_until(int(min(stop, extra)))
        if verdict is NEAR:
            verdict, extra = None, self.steps
        if (verdict or self.steps == last) and self.steps % every:
            recorder.record_now(self.program.points())
        if not first and not len(recorder):
            recorder.record_now(self.program.points())
            records = recorder.hand_in()
            if self.world.rank == 0:
                monitor.measure_scale(records)
        is_check = bool(verdict) or self.steps == check
        seen = self._monitor(is_check) if len(recorder) else None
        if self.steps == extra and not is_check:
            seen = self._extra_checks.make(self.steps, self._evaluate) or seen
        elapsed = max(time.perf_counter() - began, 1e-9)
        if first or self.stretch == 1:  # a sweep's trial starts at the pace of the last
            stretch = int(self._stretch_seconds * (self.steps - first) / elapsed)
            self.stretch = min(max(stretch, 1), 32 * self.stretch)
        self._agree(self._judge(seen, verdict))
        # Or its last checkpoint could be larger than all of its messages.
        is_light = self.status is Status.CONVERGED and self.spec.network.options.compression
        if is_light and hasattr(self.controller, "forget"):
            self.controller.forget(self.steps)
        self.seconds += elapsed
        if len(self.timeline) > 2 and self.seconds < 1.02 * self.timeline[-2][1]:
            self.timeline.pop()
        self.timeline.append([self.steps, self.seconds])

    def live_state(self) -> State:
        """As `state`, but not copied, and so valid only until the next step."""
        own_rows, own_common = self.controller.state()
        parts = {
            "algorithm": self.program.state(),
            "monitor": self.recorder.state(),
            "problem": self.block.state(),
            "controller": own_rows,
        }
        rows = {f"{part}/{name}": own for part in parts for name, own in parts[part].items()}
        watched, history = self._before_result or self.monitor.state()
        common = {
            "step": self.steps,
            "status": self.status,
            "reason": self.reason,
            "steps": self.spec.settings.most_steps,
            "tol": self.spec.settings.tol,
            "seconds": self.seconds,
            "timeline": self.timeline,
            **watched,
            **self.communicator.state(),
            **prefixed("controller/", own_common),
        }
        return State(rows, common, history, self.block.site.hosted)

    def ended_at(self, state: State) -> bool:
        """Whether that state is an end, which this run's `steps` and `tol` do not put off."""
        saved, settings = state.common, self.spec.settings
        is_final = saved["status"] == Status.CONVERGED or saved["steps"] == settings.most_steps
        return saved["status"] is not None and saved["tol"] == settings.tol and is_final

    def _require_open(self) -> None:
        if not self._is_open:
            raise InputError("this run is closed; use it only inside its `with` block")

    def _run_until(self, stop: int) -> Verdict | None:
        controller, program, verdict = self.controller, self.program, None
        while not verdict and (step := program.steps) < stop:
            pause = controller.next_pause(step)
            # Adaptive steps may overshoot, and are then taken back.
            with np.errstate(all="ignore" if self.spec.algorithm.mu_x is None else None):
                program.run(controller.step_sizes(step, int(min(pause, stop))))
            if pause <= stop:
                verdict = controller.pause(program.steps)
                if self.monitor.spacing.is_recorded(program.steps):
                    self.recorder.record_now(program.points())
        return verdict

    def _evaluate(self) -> Ending | None:
        self.recorder.record_now(self.program.points())
        return self._monitor(is_check=True)

    def _monitor(self, is_check: bool) -> Ending | None:
        self._show_private_variables()
        return self.monitor.take(self.recorder.hand_in(), is_check)

    def _show_private_variables(self) -> None:
        if self.block.private.size:
            self.block.private = self.program.points()[:, self.block.shared :].copy()

    def _evaluate_once(self) -> Ending | None:
        """End the history with a full row for the present step, unless it has one."""
        if self.monitor.checked_at == self.steps:
            return self.monitor.test_tol()
        self.monitor.forget(self.steps)
        return self._evaluate()

    def _judge(self, seen: Ending | None, verdict: Verdict | None = None) -> Ending | None:
        """From what the monitor has `seen` and what the controller says."""
        settings = self.spec.settings
        if verdict and not (seen and seen.status in _STATUSES.values()):
            return Ending(_STATUSES.get(verdict.outcome, Status.UNCONVERGED), verdict.reason)
        if seen or self.steps < settings.most_steps:
            return seen
        return Ending(Status.FINISHED) if settings.is_fixed else _OUT_OF_STEPS

    def _agree(self, ending: Ending | None) -> None:
        """Only rank 0 sees the records, and its clock sets the pace."""
        program = self.program
        status, reason = ending or (None, "")
        orders = status, reason, self.stretch, program.quickest_plan()
        self.status, self.reason, self.stretch, program.plan = self.world.broadcast(orders)

    def _restore_program(self, step: int, saved: dict[str, np.ndarray]) -> None:
        if step > (most := self.spec.settings.most_steps):
            raise InputError(f"steps is {most:,}, but the run has already taken {step:,}")
        before, now = (
            {(name, rows.shape) for name, rows in own.items()}
            for own in (saved, self.program.state())
        )
        if differing := sorted({name for name, _ in before ^ now}):
            raise InputError(
                f"the algorithm has changed since the checkpoint: it differs in {listed(differing)}"
            )
        self._clock[0] = step  # first, as it says which buffers are live
        for name, rows in self.program.state().items():
            rows[:] = saved[name]
