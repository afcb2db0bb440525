"""Setting a run up: anew, from its folder, or on the ranks that have outlived others."""

import dataclasses
import gc
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple, NoReturn

import numpy as np

from dolmpi.comm.world import RanksLost, World
from dolmpi.errors import InputError
from dolmpi.log import log
from dolmpi.memory import TooLargeError
from dolmpi.runtime.handover import KEPT_ROWS, Handover, read_handover, set_aside
from dolmpi.runtime.run import Run
from dolmpi.runtime.saver import Description, Saver, checksum
from dolmpi.runtime.snapshots import Snapshots
from dolmpi.spec import identity
from dolmpi.spec.file import Table
from dolmpi.spec.spec import Spec
from dolmpi.store.checkpoint import State
from dolmpi.store.descriptions import read_identity
from dolmpi.store.names import new_folder, saved_step
from dolmpi.store.run_folder import RunFolder
from dolmpi.supervision.failure import CRASHED, abort, end_job
from dolmpi.supervision.notifications import is_supervised, notify, notify_libraries
from dolmpi.wording import agents_named, counted, listed


class Setup(NamedTuple):
    run: Run
    saver: Saver | None
    has_begun: bool


class Recovery:
    """Every method is collective. In each, `cleanup` closes the run that it sets up."""

    def __init__(
        self, spec: Spec, world: World, out: Path | None, folder: RunFolder | None, locks: ExitStack
    ) -> None:
        """`folder` is rank 0's, and `locks` holds any that a later rank 0 opens."""
        self._spec, self._world, self._folder, self._locks = spec, world, folder, locks
        self.out = out
        self.snapshots: Snapshots | None = None
        self._description: Description | None = None  # on every rank, where they can recover
        self._handover: Handover | None = None
        self._hosted: dict[int, range] = {}  # by member of the world
        self._recoveries: dict[str, list] = {"step": [], "ranks that died": [], "seconds": []}

    def begin(self, cleanup: ExitStack) -> Setup:
        run = self._build(self._spec, cleanup)
        if not (self.out or self._world.can_recover):
            return Setup(run, None, False)
        description = Description.of(run)
        if saver := self._saver(run, description):
            saver.begin()
        self._remember(self._spec, description)
        return Setup(run, saver, False)

    def resume(self, changed: Table | None, before: Sequence[int], cleanup: ExitStack) -> Setup:
        """`before` are the agents that the folder's run was without."""
        spec = self._spec
        if tuple(before) != (spec.settings.without or ()):
            return self._change(spec, self._saved_handover(before), cleanup)
        try:
            run = self._build(spec, cleanup, OSError)
        except InputError as error:
            return self._do_without_absent(error, cleanup)
        saver = Saver(run, self._folder, Description.of(run))
        has_begun = saver.resume(changed)
        self._remember(spec, saver.description)
        return Setup(run, saver, has_begun)

    def regroup(self) -> None:
        """After RanksLost, and before `rebuild`."""
        self._died_at = time.monotonic()
        self._world.shrink()

    def rebuild(self, cleanup: ExitStack) -> Setup:
        """Go on from the newest copy or checkpoint, on the survivors."""
        world, known = self._world, self._description
        marks = set(world.allgather(known and checksum(known.identity)))
        if not (known and self.snapshots) or len(marks) > 1:  # nothing would show wrong data
            end_job(RanksLost())
        if self.snapshots.is_large:
            gc.collect()  # the broken run
        self._hosted = world.broadcast(self._hosted)
        dead = sorted(self._hosted.keys() - set(world.members))
        if self.out:
            self._open_folder(known)
        try:
            run = self._build_on_survivors(known, cleanup)
        except InputError as error:
            return self._do_without_dead(dead, known, error, cleanup)
        state = self.snapshots.fetch()
        has_begun = bool(state)
        if saver := self._saver(run, known):
            has_begun = saver.resume(held=state)
        elif state:
            run.restore(state)
        if self._handover and not has_begun:
            self._handover.start(run)
        self._note_places()
        self._tell(dead, run.steps)
        return Setup(run, saver, has_begun)

    def _build(self, spec: Spec, cleanup: ExitStack, *blamed: type[Exception]) -> Run:
        """The `blamed` errors of the user's code are taken for bad input."""
        world, agents = self._world, len(spec.present)
        if spec.settings.without and 0 < agents < world.size and is_supervised():
            notify("fewer", agents)
            abort("", CRASHED, may_restart=True)
        with world.together() if blamed else ExitStack(), ExitStack() as attempt:
            try:
                run = Run(spec, world, attempt)
            except InputError:
                raise
            except blamed as error:
                notes = "".join(f", {note}" for note in getattr(error, "__notes__", ()))
                raise InputError(f"{type(error).__name__}: {error}{notes}") from error
            cleanup.enter_context(attempt.pop_all())
        if world.rank == 0:
            notify("listening")
            notify_libraries()
        return run

    def _build_on_survivors(self, known: Description, cleanup: ExitStack) -> Run:
        """With the agents shared out evenly; or else, as data may be on one host only, with the
        dead ranks' given to the ranks before them, or to those after."""
        world, agents = self._world, len(self._spec.present)
        own = [self._hosted[member] for member in world.members]
        even = [rank * agents // world.size for rank in range(world.size + 1)]
        earlier = [0, *(each.start for each in own[1:]), agents]
        later = [0, *(each.stop for each in own[:-1]), agents]
        for world.placement in dict.fromkeys(map(tuple, (even, earlier, later))):
            try:
                with ExitStack() as attempt:
                    run = self._build(self._spec, attempt, Exception)
                    with world.together():
                        found = identity.identify(run.spec, run.block)
                        if world.rank == 0:
                            identity.refuse_change(known.identity, found, run.spec, None)
                    cleanup.enter_context(attempt.pop_all())
                    return run
            except InputError as error:
                failure = error
        raise failure

    def _do_without_dead(
        self, dead: list[int], known: Description, error: InputError, cleanup: ExitStack
    ) -> Setup:
        """No survivor can take the dead ranks' agents."""
        world, spec = self._world, self._spec
        assert self.snapshots
        state = self.snapshots.fetch()
        goes_on = spec.checkpoint.lost_data == "continue" and not isinstance(error, TooLargeError)
        if self.out or not (goes_on or is_supervised()):
            self._save(state, known)
        if is_supervised():  # a new process in the dead one's place may find the data
            end_job(RanksLost())
        absent = [spec.present[agent] for member in dead for agent in self._hosted[member]]
        if not goes_on:
            self._refuse(absent, f"no surviving rank can load it ({error})")
        kept = {name: own for name, own in state.rows.items() if name in KEPT_ROWS} if state else {}
        parts = world.gather(kept)
        rows = {name: np.concatenate([part[name] for part in parts]) for name in kept if parts}
        handover = Handover(state.common["step"] if state else 0, spec.present, rows)
        sizes = [len(self._hosted[member]) for member in world.members]
        world.placement = np.cumsum([0, *sizes]).tolist()  # each keeps its own agents
        return self._change(_without(spec, absent), handover, cleanup)

    def _do_without_absent(self, error: InputError, cleanup: ExitStack) -> Setup:
        """A resumed run's problem does not load."""
        from dolmpi.problems.absence import absent

        world, spec, folder = self._world, self._spec, self._folder
        first = world.broadcast(folder and folder.manifest.get("first_file", 0))
        gone = absent(spec.problem, spec.present, int(first == 1), world)
        if not gone or gone == spec.present:
            raise error
        if spec.checkpoint.lost_data != "continue":
            self._refuse(gone, str(error))
        handover = self._saved_handover(spec.settings.without or ())
        return self._change(_without(spec, gone), handover, cleanup)

    def _saved_handover(self, before: Sequence[int]) -> Handover:
        present = [agent for agent in range(self._spec.network.agents) if agent not in before]
        handover = Handover(0, present, {})
        if folder := self._folder:
            handover = read_handover(folder, checksum(read_identity(folder.path)), present)
        return handover._replace(step=self._world.broadcast(handover.step))

    def _change(self, spec: Spec, handover: Handover, cleanup: ExitStack) -> Setup:
        """To a run of other agents."""
        run = self._build(spec := handover.shortened(spec), cleanup, OSError)
        description = Description.of(run)
        handover.start(run)
        with run.stepping():
            run.begin()
        if self._folder:
            set_aside(self._folder)
            self._folder.overwrite = True
        if saver := self._saver(run, description):
            saver.begin()
            saver.checkpoint()
        elif self._world.can_recover:
            self._handover = self._world.broadcast(handover)
        self._remember(spec, description)
        if self._world.rank == 0:
            absent = spec.settings.without
            who = f"without the data of {agents_named(absent)}" if absent else "with all its agents"
            log.warning(f"after {handover.step:,} steps, the run goes on {who}")
        return Setup(run, saver, True)

    def _saver(self, run: Run, description: Description) -> Saver | None:
        return Saver(run, self._folder, description) if self.out else None

    def _remember(self, spec: Spec, description: Description) -> None:
        world = self._world
        if world.can_recover:
            # Survivors have other links, by which "auto" would choose another compression.
            self._spec = dataclasses.replace(spec, network=description.spec.network)
            self.snapshots = Snapshots(world, len(spec.present))
            self._description = None
            self._note_places()
            self._description = Description(description.spec, *world.broadcast(description[1:]))
            if world.rank == 0:
                notify("surviving")

    def _note_places(self) -> None:
        world, agents = self._world, len(self._spec.present)
        self._hosted = {own: world.hosted(agents, rank) for rank, own in enumerate(world.members)}

    def _open_folder(self, known: Description) -> None:
        """On a new rank 0. Its host may lack the folder, or have something else of that name."""
        if self._world.rank == 0 and not self._folder:
            with suppress(InputError):
                self._folder = _taken_over(self.out, known, self._locks) if self.out else None
            self._folder = self._folder or _taken_over(new_folder("rescued"), known, self._locks)
        self.out = self._world.broadcast(self._folder.path if self._folder else None)

    def _save(self, state: State | None, known: Description) -> None:
        self._open_folder(known)
        is_newer = self._folder and state and state.common["step"] > saved_step(self._folder.path)
        if self._world.broadcast(bool(is_newer)) and state:
            known.save(state, self._world, self._folder)
        self._world.allgather(None)

    def _refuse(self, absent: list[int], why: str) -> NoReturn:
        """Raised on every rank."""
        everyone = sorted({*absent, *(self._spec.settings.without or ())})
        with self._world.together():
            if not self._folder:
                raise InputError("")  # rank 0's message counts
            saved = f"The run is saved at step {saved_step(self._folder.path):,} in {self.out}"
            raise InputError(
                f"the data of {agents_named(absent)} is gone: {why}\n"
                f"{next(iter(self._folder.failures.values()), saved)}. Resume it when that data is "
                f"back; or now, with --set 'without={everyone}' (in Python, "
                f"changes={{'without': {everyone}}}), for the others' own problem"
            )

    def _tell(self, dead: list[int], step: int) -> None:
        facts = step, listed(dead), round(time.monotonic() - self._died_at, 3)
        for column, fact in zip(self._recoveries.values(), facts, strict=True):
            column.append(fact)
        if self._folder:
            self._folder.manifest["recoveries"] = self._recoveries
        if self._world.rank == 0:
            who = f"rank{'s' * (len(dead) > 1)} {listed(dead)} died"
            left = counted(self._world.size, "rank")
            log.warning(f"{who}; the run goes on from step {step:,}, on the {left} left")


def _without(spec: Spec, absent: list[int]) -> Spec:
    everyone = (*absent, *(spec.settings.without or ()))
    return dataclasses.replace(spec, settings=dataclasses.replace(spec.settings, without=everyone))


def _taken_over(path: Path, known: Description, locks: ExitStack) -> RunFolder:
    folder = RunFolder(path, overwrite=True, cleanup=locks)
    if folder.manifest.get("status", "starting") == "starting":
        known.create(folder)
    elif checksum(read_identity(path)) != checksum(known.identity):
        raise InputError(f"{path} holds another run")
    return folder
