"""The controller that runs tracking DOL in cycles, and mixes their outcomes."""

import math
from dataclasses import dataclass

import numpy as np

from dolmpi.algorithms.adaptive import saving, verdicts
from dolmpi.algorithms.adaptive.anderson import Anderson, Outcome, Trial, own_products
from dolmpi.algorithms.adaptive.gossip import bound_losses, needs_ratio, steer
from dolmpi.algorithms.adaptive.saving import ByAgent
from dolmpi.algorithms.adaptive.secants import Secants
from dolmpi.algorithms.adaptive.space import Space
from dolmpi.algorithms.adaptive.stopping import Sizes, Stopping, norm
from dolmpi.algorithms.adaptive.tuning import Tuning
from dolmpi.algorithms.controller import NEAR, Common, Controls, Rows, Verdict
from dolmpi.memory import require_memory

_VECTORS = 50  # of float64 for each agent, with the fewest secants
_LONGEST_CYCLE = 27  # steps
_PATIENCE, _CODEC_PATIENCE = 3000, 200  # steps
_DIVERGED_GROWTH = 1e20  # of the residual
_DRIFT = 1e-4  # of the residual: what rounding in the tracker may add to it
_MOST_RETREATS = 40  # in a row


@dataclass
class _Cycle:
    """What the solver itself remembers."""

    trial: ByAgent  # the iterates from which this cycle began
    origin: ByAgent  # those from which the run did
    length: int  # in steps
    stop: int = 0  # the step at which it ends
    rounds: int = 1  # in an exchange
    count: int = 0  # of cycles since the last restart
    has_missed: bool = False  # since then
    retreats: int = 0
    is_repairing: bool = False  # whether its first step, still to come, renews the tracker
    drift: float = 0.0  # of the tracker, as its last repair left it
    headroom: float = math.inf  # how many times mixing may multiply its rounding errors
    residual: float = math.inf  # of a step, in the last good cycle
    asked_at: float = math.inf  # the residual at which the problem last tested itself
    outcome: str = ""  # of the run, once steps can do no more
    reason: str = ""


class Solver:
    """See `Controller`. Each cycle ends in one reduction, of inner products and norms."""

    def __init__(self, controls: Controls) -> None:
        self._controls, self._block = controls, controls.block
        what = "the default solver, unlike a given step size,"
        require_memory(_VECTORS * 8 * self._block.start.size, what, on_every_rank=True)
        self._space = space = Space(controls)
        start = space.iterates(self._block.start)
        # Fewer than three optimistic steps do not damp a rotation, and an even number would take
        # a swing to and fro for a fixed point.
        self._cycle = _Cycle(start, start, length=1 if space.is_minimisation else 3)
        self._tuning = Tuning.at(start, len(space.sizes))
        self._search = Anderson.at(start, np.zeros(start.shape), space.epsilon)
        agents = controls.network.agents
        self._unknowns = int(space.sizes @ np.where(space.is_private, agents, 1))
        self._secants = Secants.empty(len(start), agents, start.shape[1], self._unknowns)
        self._stopping = Stopping.of(space, _PATIENCE)

    def step_sizes(self, first: int, stop: int) -> np.ndarray:
        return np.tile(self._tuning.mu * (not self._cycle.outcome), (stop - first, 1))

    def next_pause(self, step: int) -> float:
        cycle = self._cycle
        if cycle.outcome and self._controls.is_fixed:
            return math.inf
        return step + 1 if cycle.outcome or cycle.is_repairing else cycle.stop

    @np.errstate(all="ignore")
    def pause(self, step: int) -> Verdict | None:
        cycle, controls, verdict = self._cycle, self._controls, None
        if cycle.is_repairing:
            cycle.is_repairing = False
            if not self._search.is_begun:
                self._search.lead = controls.program.state()["tracker_lead"].astype(float)
            self._steer()
        if step == cycle.stop and not cycle.outcome:
            verdict = self._end_cycle(step) if step else self._begin()
            cycle.stop = step + cycle.length
            self._bill_block()
        if cycle.outcome:
            verdict = Verdict(cycle.outcome, cycle.reason)  # type: ignore[arg-type]
        if not verdict or (controls.is_fixed and verdict.outcome != "diverged"):
            return None
        is_short = verdict.outcome == "solved" and controls.tol is not None
        return verdicts.BELOW_ROUNDING if is_short else verdict

    def state(self) -> tuple[Rows, Common]:
        return saving.saved(self._parts())

    def restore(self, rows: Rows, common: Common) -> None:
        saving.load(self._parts(), rows, common)
        self._block.extra_passes = self._block.reduced_bytes = 0.0  # the checkpoint has billed them

    def forget(self, step: int) -> None:
        """Drop the secants, which are most of the state. Any further steps begin a new search."""
        hosted, width = self._cycle.trial.shape
        self._secants = Secants.empty(hosted, self._controls.network.agents, width, self._unknowns)
        if not self._cycle.outcome:
            self._cycle.stop = step + self._cycle.length
            self._restart(self._search.point * self._root, None)

    def _parts(self) -> dict[str, object]:
        names = "cycle", "tuning", "search", "secants", "stopping"
        return {name: getattr(self, f"_{name}") for name in names}

    @property
    def _root(self) -> np.ndarray:
        """Iterates over this are in the metric of the step sizes."""
        return self._space.spread(np.sqrt(self._tuning.mu))

    def _begin(self) -> Verdict | None:
        self._controls.program.state()["is_optimistic"][:] = not self._space.is_minimisation
        self._tuning.guess(self._space, self._cycle.origin, self._contraction())
        self._restart(self._cycle.origin, None)
        return None

    def _end_cycle(self, step: int) -> Verdict | None:
        cycle, stopping = self._cycle, self._stopping
        z = self._controls.program.state()["z"].astype(float)
        outcome, sizes, drift, suspects = self._assess(z)
        cycle.count += 1
        cycle.has_missed |= not outcome.is_accepted
        cycle.retreats = 0 if outcome.is_accepted else cycle.retreats + outcome.is_unstable
        if cycle.retreats > _MOST_RETREATS:
            return self._end(verdicts.NOT_FINITE)
        if not outcome.is_accepted:
            self._go_on(suspects=suspects if outcome.is_unstable else None)
            return None

        self._show(z)
        cycle.residual = norm(sizes.bound) / cycle.length
        stopping.observe(step, sizes, outcome.move, outcome.change)
        if stopping.level > _DIVERGED_GROWTH and not sizes.is_exhausted:
            return self._end(verdicts.REPELLED)
        cycle.drift = drift if math.isnan(cycle.drift) else cycle.drift
        if drift > max(norm(sizes.residual) / 10, norm(sizes.rounding), 4 * cycle.drift):
            self._restart(z, None)  # the secants have the shift in them, and would amplify it
            return None
        lead_rounding = self._space.epsilon * cycle.length * norm(sizes.pull)
        cycle.headroom = (_DRIFT * norm(sizes.residual) - drift) / lead_rounding
        if outcome.is_endless and outcome.move > norm(sizes.iterate) / 100:
            return self._end(verdicts.NO_SOLUTION)
        return self._conclude(step, z, sizes, may_stop=not outcome.is_repelled)

    def _assess(self, z: np.ndarray) -> tuple[Outcome, Sizes, float, np.ndarray]:
        """Collective: the search's judgement of the cycle that led to z, and the sizes there; how
        far rounding has shifted the tracker, and with it the fixed point; and the segments whose
        steps changed so much within the cycle that they may be too long."""
        space, cycle, mu, root = self._space, self._cycle, self._tuning.mu, self._root
        state = self._controls.program.state()
        lead, first, last = (
            state["tracker_lead"].astype(float),
            state["first_move"],
            state["last_move"],
        )
        trial = Trial(cycle.trial / root, (z - cycle.trial) / root, lead)
        vectors = self._search.vectors(trial)
        measured = z - cycle.trial, z, z - cycle.origin, lead * root**2, first, last, last - first
        own, others, squares, sketches = space.means(
            own_products(vectors),
            self._secants.products(vectors),
            np.stack([space.squares(rows) for rows in measured], axis=1),
            space.sketches(lead * root),
        )
        residual, size, travelled, pull, first, last, turn = np.sqrt(squares / mu)
        rounding = space.epsilon * np.sqrt(cycle.length * (cycle.rounds + 4)) * (size + pull)
        sizes = Sizes(residual, rounding, size, travelled, pull, np.sqrt(mu))
        # Stable steps neither cancel each other nor grow much.
        cancelled, grown = (
            norm(last) - 2 * norm(residual),
            norm(residual) - 4 * cycle.length * norm(first),
        )
        is_erratic = max(cancelled, grown) > 4 * norm(rounding)
        outcome = self._search.judge(trial, self._secants, vectors, own, others, is_erratic)
        suspects = ~(turn <= first / 2)
        return outcome, sizes, cycle.length * norm(sketches) / 2**0.5, suspects | ~suspects.any()

    def _conclude(self, step: int, z: np.ndarray, sizes: Sizes, may_stop: bool) -> Verdict | None:
        """After a good cycle. The next one is set up even if the run ends, as it may be resumed."""
        controls, cycle, stopping = self._controls, self._cycle, self._stopping
        points, residual = self._space.points(z), norm(sizes.residual / sizes.units) / cycle.length
        verdict = None
        if may_stop and controls.tol is None and not controls.is_fixed:
            is_near = residual < min(self._block.solved_residual, cycle.asked_at / 2)
            if is_near or (stopping.is_solved and residual < cycle.asked_at / 2):
                cycle.asked_at = residual
                verdict = self._tested(points, stopping.is_solved)
        if not verdict and (moved := self._block.precondition(points, step, residual)) is not None:
            self._start_over(self._space.iterates(moved))
        elif (
            not self._go_on(is_exhausted=sizes.is_exhausted and not verdict) and sizes.is_exhausted
        ):
            failure = verdicts.at_rounding(stopping.error, points.dtype)
            return self._end(verdict or self._tested(points, stopping.is_close) or failure)
        elif controls.may_give_up and (stall := stopping.stalled(step, verdicts.OTHER_PROBLEMS)):
            is_final = controls.tol is None and self._tested(points, stopping.is_close)
            return verdict or is_final or stall
        options = controls.network.options  # a compressed run's checks are far apart
        is_due = options.compression and not options.asynchronous and residual < cycle.asked_at / 3
        if is_due and controls.tol and residual < controls.tol:
            cycle.asked_at, verdict = residual, NEAR
        return verdict

    def _tested(self, points: np.ndarray, passes: bool) -> Verdict | None:
        """By the problem's own test if it has one, and else by whether it `passes` the general."""
        own = self._block.is_solved(points)
        if own is None:
            return self._stopping.solved() if passes else None
        return Verdict("solved", "") if own else None

    def _go_on(self, suspects: np.ndarray | None = None, is_exhausted: bool = False) -> bool:
        """Set up the next cycle, with shorter steps for any `suspects`. Says if it is a restart."""
        space, cycle, search, tuning = self._space, self._cycle, self._search, self._tuning
        root, mu = self._root, tuning.mu
        is_unstable = suspects is not None
        if search.is_begun and (is_unstable or is_exhausted or tuning.is_due(cycle.count)):
            z, move = space.project(search.point * root), search.residual * root / cycle.length
            mu = tuning.measure(space, z, move, self._contraction())
        if suspects is not None:
            mu = np.minimum(mu, tuning.mu / 4**suspects)
        is_forgetful = (
            self._secants.capacity < self._unknowns and cycle.count > 8 * self._secants.capacity
        )
        if is_unstable or tuning.is_worthwhile(mu):
            self._stopping.rescale(mu / tuning.mu)
            tuning.adopt(mu, was_smooth=not cycle.has_missed)
        elif is_forgetful and cycle.length < _LONGEST_CYCLE:
            cycle.length *= 3  # fewer modes then outlast a cycle, and reductions are rarer
        else:
            point, lead, magnification = search.propose(self._secants)
            self._try(point * root, None if magnification > cycle.headroom else lead)
            return False
        self._restart(search.point * root, search.lead)
        return True

    def _start_over(self, z: np.ndarray) -> None:
        """From new coordinates, in which the problem has made its curvature about 1."""
        tuning = self._tuning
        if self._space.is_minimisation:
            tuning.mu = np.ones(len(tuning.mu))
        else:
            tuning.guess(self._space, z, self._contraction())
        tuning.adopt(tuning.mu, was_smooth=True)
        self._stopping.start_over()
        self._cycle.asked_at = math.inf
        self._show(z)
        self._restart(z, None)

    def _restart(self, z: np.ndarray, lead: np.ndarray | None) -> None:
        """With no secants, as when a cycle has become another map."""
        cycle = self._cycle
        cycle.count, cycle.drift, cycle.has_missed, self._secants.added = 0, 0.0, False, 0
        self._search = Anderson.at(
            z / self._root, 0 * z if lead is None else lead, self._space.epsilon
        )
        self._try(z, lead)

    def _try(self, z: np.ndarray, lead: np.ndarray | None) -> None:
        """Begin a cycle there. With no lead, its first exchange finds the pooled field afresh."""
        cycle, state = self._cycle, self._controls.program.state()
        state["z"][:] = cycle.trial = self._space.project(z)
        state["tracker_lead"][:], state["is_later"][:] = 0 if lead is None else lead, 0
        if lead is None:
            cycle.is_repairing, cycle.drift = True, math.nan
        self._steer()

    def _steer(self) -> None:
        controls, cycle = self._controls, self._cycle
        # A ratio's error is in proportion to the pooled field, which constraints keep from zero.
        is_exacting = cycle.is_repairing or (
            needs_ratio(controls.network) and any(self._block.sets)
        )
        tracking = self._space.epsilon**0.9 if is_exacting else 1.0
        cycle.rounds = steer(
            controls.program.state(), controls.network, self._contraction(), tracking
        )
        if controls.network.codec_error:
            self._bound_losses()

    def _bound_losses(self) -> None:
        """Mixing leaps much further than the residual, which a codec's error would then bury.
        While the search fails or stalls the codec may be why, so it is then to lose nothing."""
        controls, cycle, space = self._controls, self._cycle, self._space
        is_mended = cycle.rounds > len(controls.network.turns)  # by the later rounds
        lost = cycle.residual * self._contraction() * (3 if is_mended else 0.1)
        root = np.sqrt(self._tuning.mu[(space.sizes > 0) & ~space.is_private])
        moves, fields = lost * root, np.where(cycle.is_repairing, np.inf, lost / root)
        if cycle.retreats > 1 or cycle.stop > 2 * self._stopping.halved_at + _CODEC_PATIENCE:
            moves = fields = 0 * root
        bound_losses(controls.program.state(), moves, fields)

    def _contraction(self) -> float:
        """What an exchange leaves of the agents' disagreement. Changing links and codecs make
        that part noise, which secants amplify, so there it shrinks while the search lasts."""
        if self._controls.network.is_changing:
            return max(0.03 / (1 + self._cycle.count // 20) ** 2, 1e-5)
        later = self._cycle.count // 60 if self._controls.network.codec_error else 0
        return max((0.03 if self._cycle.length == 1 else 0.1) / (1 + later) ** 2, 1e-5)

    def _end(self, verdict: Verdict) -> Verdict:
        """Any further steps stand still, take no gradient, and exchange as little as they can."""
        self._cycle.outcome, self._cycle.reason = verdict
        self._try(self._search.point * self._root, self._search.lead)
        steer(state := self._controls.program.state(), self._controls.network, 1.0)
        state["is_searching"][:] = 0
        return verdict

    def _show(self, z: np.ndarray) -> None:
        self._controls.program.state()["answer"][:] = self._space.points(z)

    def _bill_block(self) -> None:
        block = self._block
        self._controls.costs[:] += block.extra_passes * len(block.start), 0, block.reduced_bytes
        block.extra_passes = block.reduced_bytes = 0.0
