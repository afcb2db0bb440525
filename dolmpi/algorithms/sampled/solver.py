"""The controller that lowers the noise epoch by epoch, until the average is right."""

import math
from dataclasses import dataclass

import numpy as np

from dolmpi.algorithms.adaptive import saving
from dolmpi.algorithms.adaptive.gossip import steer
from dolmpi.algorithms.adaptive.saving import ByAgent
from dolmpi.algorithms.adaptive.tuning import Tuning
from dolmpi.algorithms.controller import Common, Controls, Rows, Verdict
from dolmpi.algorithms.sampled.accuracy import SAMPLES_A_STEP, Accuracy
from dolmpi.algorithms.sampled.diagnosis import diagnose
from dolmpi.algorithms.sampled.epoch import WINDOWS, Epoch
from dolmpi.algorithms.sampled.space import SampledSpace

_CONTRACTION = 0.2  # what an exchange leaves of the agents' disagreement
_FIRST_WINDOW, _SHORTEST_TRUSTED = 8, 32  # steps
_INDEPENDENT = 0.5  # and half as much will do to stay settled
_SETTLED_EPOCHS = 3  # before an estimate is believed
_BLOW_UP = 20**2  # a step's squared length, against the usual
_WIDE = 0.2**2  # the same, against the answer's size
_MOST_PROBED = 16  # samples for one change of the field
_MOST_RETREATS = 11  # with no settled epoch between them

_REPELLED = Verdict(
    "diverged",
    "the iterates blow up again and again; check that the gradients are finite, and their signs, "
    "as x must have a minimum and y a maximum",
)
_DRIFTING = Verdict(
    "stalled",
    "the iterates still drift, so there may be no solution, or many, or the problem is very "
    "ill-conditioned; add a penalty or a constraint set, or raise the budget",
)

State = dict[str, np.ndarray]


@dataclass
class _Course:
    """What the solver itself remembers. Squares are by segment."""

    safe: ByAgent  # the iterates from which the epoch began
    usual_move: np.ndarray  # squared
    first_spread: np.ndarray  # in the first of the settled epochs
    safe_samples: float = 0.0  # that those iterates average
    caution: float = 0.75  # a factor on the step sizes
    batch: int = 1
    window: int = _FIRST_WINDOW
    pause: int = 0
    samples: int = 0  # by each agent, in steps
    settled: int = 0  # epochs in a row
    retreats: int = 0


class SampledSolver:
    """See `Controller`. Each window ends in one reduction, of a few norms.

    Windows double until they are independent. From then on each epoch has less noise than the
    last, so that its scatter shows the variance, and its distance from the last shows the bias.
    """

    def __init__(self, controls: Controls) -> None:
        self._controls, self._space = controls, (space := SampledSpace(controls))
        self._start = start = controls.block.start.astype(float)
        ones, zeros = np.ones(len(space.sizes)), np.zeros(len(space.sizes))
        self._course = _Course(space.iterates(start), ones, ones)
        self._tuning = Tuning.at(start, len(ones))
        self._epoch = Epoch.at(start, space)
        self._accuracy = Accuracy(zeros, zeros)

    def step_sizes(self, first: int, stop: int) -> np.ndarray:
        return np.tile(self._mu, (stop - first, 1))

    def next_pause(self, step: int) -> float:
        return self._course.pause

    @np.errstate(all="ignore")
    def pause(self, step: int) -> Verdict | None:
        course, state, verdict = self._course, self._controls.program.state(), None
        self._space.prepare(samples=min(max(course.batch, 4), _MOST_PROBED))
        if step:
            verdict = self._end_window(step, state)
        else:
            self._begin(state)
        state["batch"][:], state["window_steps"][:] = course.batch, 0
        course.pause = step + course.window
        return verdict

    def state(self) -> tuple[Rows, Common]:
        return saving.saved(self._parts())

    def restore(self, rows: Rows, common: Common) -> None:
        saving.load(self._parts(), rows, common)

    def _parts(self) -> dict[str, object]:
        names = "course", "tuning", "epoch", "accuracy"
        return {name: getattr(self, f"_{name}") for name in names}

    @property
    def _mu(self) -> np.ndarray:
        return self._course.caution * self._tuning.mu

    def _begin(self, state: State) -> None:
        space, course = self._space, self._course
        steer(state, self._controls.network, _CONTRACTION)
        self._tuning.guess(space, course.safe, _CONTRACTION)
        course.usual_move = self._first_move()

    def _first_move(self) -> np.ndarray:
        """Collective: no less than the squared length of a step on one sample, in the mean."""
        space = self._space
        (speeds,) = space.means(space.squares(space.fields(self._course.safe)))
        return space.samples * speeds * self._mu**2

    def _end_window(self, step: int, state: State) -> Verdict | None:
        course, epoch, controls = self._course, self._epoch, self._controls
        course.samples += course.batch * course.window
        seen = epoch.observe(self._space, state, self._start)
        if not np.isfinite(seen).all() or self._exceeds(seen.move, _BLOW_UP * course.usual_move):
            return self._retreat(state)
        if epoch.is_stale():
            state["average"][:] = state["window"]
            state["averaged_samples"][:] = course.batch * course.window
        is_wide = epoch.recent.move.mean(axis=0) > _WIDE * (seen.size + seen.travelled)
        # Where gradients are bounded, too long a step bounces across the solution for ever.
        if (bounces := is_wide & epoch.is_confined()).any():
            self._tuning.mu = self._tuning.mu / np.where(bounces, 4, 1)
            epoch.start_over()
        verdict = self._end_epoch(step, state) if epoch.windows == WINDOWS else None
        if controls.is_open and course.samples >= SAMPLES_A_STEP * controls.steps:
            return verdict or self._accuracy.too_noisy("the budget is used up")
        return verdict

    def _retreat(self, state: State) -> Verdict | None:
        """Go back to the epoch's start, with shorter steps or a larger batch. Only the second
        cures noise that grows with the iterates, which feeds itself at any step size."""
        course, epoch, space = self._course, self._epoch, self._space
        space.prepare(samples=_MOST_PROBED * 4)
        reach = np.sqrt((course.usual_move / self._mu).sum())
        found = diagnose(space, course.safe, state["z"].astype(float), self._mu, reach)
        slope, pooled = math.hypot(*found.slopes), course.batch * self._controls.network.agents
        is_noise = found.noise > pooled * slope**2 / 10
        is_repelled = not is_noise and found.pull < -slope / 5
        cuts = np.maximum(2 * found.slopes, 1 if is_noise or is_repelled else 3)
        self._tuning.mu = self._tuning.mu / cuts
        course.usual_move = 2 * course.usual_move / cuts**2
        course.usual_move = np.maximum(course.usual_move, self._first_move())
        course.batch *= 4 if is_noise else 1
        course.retreats, course.settled = course.retreats + (4 if is_repelled else 1), 0
        epoch.start_over()
        epoch.window = state["window"][:] = state["average"][:] = epoch.first
        state["tracker_lead"][:], state["averaged_samples"][:] = 0, course.safe_samples
        state["z"][:] = state["previous"][:] = course.safe
        return _REPELLED if course.retreats > _MOST_RETREATS else None

    def _end_epoch(self, step: int, state: State) -> Verdict | None:
        """The next begins at the average, which cancels what only rotates around the solution."""
        course, epoch, controls, space = self._course, self._epoch, self._controls, self._space
        course.usual_move = 2 * epoch.own.move.mean(axis=0)
        course.safe_samples = float(space.largest(state["averaged_samples"])[0])
        course.safe = space.project(space.iterates(state["average"]))
        self._accuracy.update(epoch, course.batch * course.window * WINDOWS / course.safe_samples)
        is_trusted = course.window >= _SHORTEST_TRUSTED and not epoch.is_creeping()
        independence = epoch.independence().min() * is_trusted
        is_settled = independence >= _INDEPENDENT / (2 if course.settled else 1)
        course.settled, verdict = (course.settled + 1) * int(is_settled), None
        course.retreats *= not course.settled
        if is_settled and self._is_shrinking() and not controls.is_fixed:
            verdict = self._accuracy.judge(epoch, self._tuning.mu, course.samples, controls)
        if not is_settled and controls.may_give_up and step >= controls.steps / 8:
            verdict = _DRIFTING
        self._retune()
        if is_settled and controls.is_open:
            course.batch *= 2
        elif is_settled:
            course.caution /= math.sqrt(2)
        if independence < _INDEPENDENT or not controls.is_open:
            course.window *= 2
        state["z"][:] = state["previous"][:] = course.safe
        epoch.follow_on(state["average"].astype(float))
        return verdict

    def _is_shrinking(self) -> bool:
        """Whether larger batches have brought the iterates closer to their average. If not, they
        circle it or bounce across it, and it need be no solution."""
        course, spread = self._course, self._epoch.own.spread.mean(axis=0)
        course.first_spread = spread if course.settled == 1 else course.first_spread
        if course.settled < _SETTLED_EPOCHS:
            return False
        if self._controls.is_open and self._exceeds(spread, 0.7 * course.first_spread):
            course.caution /= 2
            return False
        return True

    def _retune(self) -> None:
        """The step sizes that suit the average, for moves as long as the epoch's."""
        space, course, tuning, epoch = self._space, self._course, self._tuning, self._epoch
        heading = epoch.window - epoch.first
        (squares,) = space.means(space.squares(heading))
        lengths = np.sqrt(np.where(squares > 0, course.usual_move / squares, 0)) / course.caution
        mu = tuning.measure(space, course.safe, heading * space.spread(lengths), _CONTRACTION)
        # Only a segment that is on its way gains by a longer step. At a kink, none is short enough.
        most = np.where(
            epoch.is_confined(), np.where(epoch.independence() < _INDEPENDENT, 0.5, 1), 2
        )
        factors = np.clip(mu / tuning.mu, 1 / 4, most)
        course.usual_move = course.usual_move * np.maximum(factors, 1) ** 2
        tuning.adopt(factors * tuning.mu, was_smooth=True)

    def _exceeds(self, squares: np.ndarray, limits: np.ndarray) -> bool:
        """In the metric of the step sizes, and by more than rounding."""
        return bool(((squares - limits - self._epoch.rounding) / self._mu).sum() > 0)
