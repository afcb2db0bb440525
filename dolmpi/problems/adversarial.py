"""A linear classifier or regression that withstands perturbed features."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from dolmpi.data.dataset import Dataset, load
from dolmpi.data.labels import FEW_CLASSES, MAX_CLASSES
from dolmpi.data.shard import Shard
from dolmpi.engine.jit import compiled, inlined
from dolmpi.engine.machine import Query
from dolmpi.errors import InputError
from dolmpi.options import option
from dolmpi.problems import logistic
from dolmpi.problems.base import Block
from dolmpi.problems.batches import batch_row, draw_batch, served_players
from dolmpi.problems.least_risk import LeastRisk
from dolmpi.problems.linear import LOGISTIC_BEND, add_slope, logistic_slope, row_score
from dolmpi.problems.risk import Risk
from dolmpi.problems.site import Site
from dolmpi.problems.tabular import SEPARABLE, TabularBlock, TabularProblem
from dolmpi.sets import Ball, Box
from dolmpi.wording import listed

_LOGISTIC, _SQUARE, _CAUCHY = range(3)
_GRID, _REFINEMENTS = 17, 6
_SOFTNESS = 0.02  # of the usual error: smaller ones count as being at the kink


@dataclass(frozen=True, kw_only=True, eq=False)
class Adversarial(TabularProblem):
    """A linear classifier or regression that withstands perturbed features.

    With x = (w, intercept), a row's score s, its label b, and y within `radius` of zero:

        two classes:  mean log(1 + exp(w.y - b s)) + l2 |w|^2 / 2
        a number:     mean max(|s - b| + w.y, 0)^2 / 2 + l2 |w|^2 / 2

    Each row is moved by y or -y, whichever hurts it, and a linear model has no worse attack. The
    losses are convex in x and increase with w.y, so although they are not concave in y, every
    stationary y is the strongest attack and every stationary x is the robust model.

    `attack = "shared"` is DGDA-VR's benchmark, with no intercept and a free y:

        mean log(1 + (b - x.(a + y))^2 / 2) - |y|^2 / 2

    Its metric `primal` is the maximum over y. It is concave in y while |x| < 1; beyond that it may
    have no saddle point. A `tol` gains an attacked regression no digits, as its kinks stay rounded
    off by up to a quarter of the 0.1% that a run promises.

    Examples:
        >>> from sklearn.datasets import load_breast_cancer
        >>> table = load_breast_cancer(as_frame=True).frame
        >>> problem = dm.Adversarial(data=table, label="target", radius=0.2, l2=0.01)
        >>> dm.solve(problem).metrics["attacked_accuracy"] > 0.9
        True
    """

    kind = "adversarial"

    attack: Literal["l2", "linf", "shared"] = option(
        "l2", 'the norm that bounds each row\'s perturbation, or one "shared" by all rows'
    )
    radius: float = option(0.1, "of a row's perturbation, in standard deviations", at_least=0)
    l2: float = option(0.0, "the weight of the ridge penalty", at_least=0)
    intercept: bool | None = option(None, "add an intercept; true but for the shared attack")
    ordinal: bool | None = option(None, "the label's few whole numbers are amounts, not classes")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.y_set:
            raise InputError("attack and radius give the perturbation's set, so y_set cannot")

    def adapts(self, site: Site) -> bool:
        return super().adapts(site) and self.attack != "shared"

    def build(self, site: Site) -> Block:
        return AdversarialBlock(self, site)

    def as_resumed(self) -> "Adversarial":
        return replace(self, ordinal=True)


class _Data(NamedTuple):
    train: Shard
    stretch: np.ndarray  # of each weight: 1, or the length of its column of the basis
    loss: int
    l2: float
    intercept: bool
    batch: int


@inlined
def _slopes(loss: int, score: float, label: float, harm: float) -> tuple[float, float]:
    """A row's loss, differentiated by its score and by harm = w.y."""
    if loss == _LOGISTIC:
        slope = logistic_slope(label * score - harm)
        return label * slope, -slope
    if loss == _SQUARE:
        error = max(abs(score - label) + harm, 0.0)
        return math.copysign(error, score - label), error
    error = score + harm - label
    return error / (1 + error * error / 2), error / (1 + error * error / 2)


@compiled
def _gradients(query: Query, data: _Data) -> None:
    features, target, stretch = data.train.features, data.train.target, data.stretch
    width, size_x = features.width, features.width + data.intercept
    for agent in range(len(query.points)):
        if not query.active[agent]:
            continue
        z, out = query.points[agent], query.out[agent]
        y, out_y, harm = z[size_x:], out[size_x:], 0.0
        for at in range(width):
            harm += stretch[at] * z[at] * y[at]
        for draw in range(2):
            serves_x, serves_y = served_players(query, draw, data.batch)
            if not (serves_x or serves_y):
                continue
            if serves_x:
                out[:size_x] = 0.0
            batch, pull = draw_batch(query, data.train, agent, draw, data.batch), 0.0
            for place in range(batch.size):
                row = batch_row(batch, place)
                score = row_score(features, row, z, data.intercept)
                by_score, by_harm = _slopes(data.loss, score, target[row], harm)
                pull += by_harm / batch.size
                if serves_x:
                    add_slope(features, row, by_score / batch.size, out, data.intercept)
            if serves_x:
                for at in range(width):
                    out[at] += stretch[at] * (pull * y[at] + data.l2 * stretch[at] * z[at])
            if serves_y:
                for at in range(width):
                    out_y[at] = pull * stretch[at] * z[at] - (data.loss == _CAUCHY) * y[at]


class AdversarialBlock(TabularBlock):
    kernel = staticmethod(_gradients)

    def __init__(self, problem: Adversarial, site: Site) -> None:
        dataset = load(problem, site.world, site.agents, site.seed, target="auto")
        self.problem, is_shared = problem, problem.attack == "shared"
        if not (dataset.binary or is_shared or problem.ordinal):
            _refuse_classes(dataset, site)
        self.intercept = not is_shared if problem.intercept is None else problem.intercept
        loss = _CAUCHY if is_shared else _LOGISTIC if dataset.binary else _SQUARE
        self.output = "logistic" if loss == _LOGISTIC else "linear"
        width, radius = dataset.train.features.width, problem.radius
        bounds = Ball(radius) if problem.attack == "l2" and radius else Box(-radius, radius)
        reach = None if is_shared else bounds
        x0 = np.zeros(width + self.intercept)
        super().__init__(problem, site, dataset, x0, np.zeros(width), (None, reach))
        self.is_convex &= not is_shared
        if problem.attack == "l2":  # a ball, unlike a box, can be rotated with the basis
            self.condition(problem, radius**2 + problem.l2)
        self.data = _Data(
            dataset.train, self.basis.lengths(), loss, problem.l2, self.intercept, self.batch
        )
        self.evaluation_cost = self.cost_of(passes=6 if is_shared else 2)
        if loss == _LOGISTIC and not problem.l2:
            self.negligible = SEPARABLE

    def preconditioned(self) -> Block:
        return _PreconditionedAttack(self) if self.adapts else self

    def objective(self, z: np.ndarray) -> float:
        return self._risk.value(self.unstretched(z))

    def risk(self, z: np.ndarray) -> tuple[Risk, np.ndarray]:
        x, risk = self.unstretched(z), self._risk
        if not risk.is_logistic:
            risk = replace(risk, softness=_SOFTNESS * math.sqrt(risk.value(x)))
        return risk, x

    @cached_property
    def _risk(self) -> Risk:
        problem, is_logistic = self.problem, self.data.loss == _LOGISTIC
        attack = problem.radius, problem.attack == "linf"
        return Risk(self.pooled, self.shares(), is_logistic, problem.l2, *attack)

    def metrics(self, z: np.ndarray) -> dict[str, float]:
        """Against the strongest attack on x, whatever the present y."""
        metrics: dict[str, float] = {}
        w = self.data.stretch * z[: len(self.data.stretch)]
        norm = np.abs(w).sum() if self.problem.attack == "linf" else np.sqrt(np.square(w).sum())
        for prefix, shard in self.shards().items():
            scores = self.scores(shard, z)
            if self.data.loss == _CAUCHY:
                found = self._under_shared_attack(shard, scores, norm**2)
            elif self.data.loss == _LOGISTIC:
                found = self._classified(shard, scores, self.problem.radius * norm)
            else:
                found = self._regressed(shard, scores, self.problem.radius * norm)
            metrics |= {prefix + name: value for name, value in found.items()}
        return metrics

    def _classified(self, shard: Shard, scores: np.ndarray, harm: float) -> dict[str, float]:
        margins = shard.target * scores
        return self.means(
            shard,
            attacked_loss=logistic.losses(margins - harm),
            attacked_accuracy=margins > harm,
            loss=logistic.losses(margins),
            accuracy=(scores > 0) == (shard.target > 0),
        )

    def _regressed(self, shard: Shard, scores: np.ndarray, harm: float) -> dict[str, float]:
        errors, unit = np.abs(scores - shard.target), self.dataset.encoding.label.scale
        attacked, clean = self.means(shard, attacked=(errors + harm) ** 2, clean=errors**2).values()
        return {
            "attacked_loss": attacked / 2,
            "attacked_rmse": unit * math.sqrt(attacked),
            "loss": clean / 2,
            "rmse": unit * math.sqrt(clean),
        }

    def _under_shared_attack(
        self, shard: Shard, scores: np.ndarray, square: float
    ) -> dict[str, float]:
        """The best y is t x, with |t| at most the loss's steepest slope. It is not concave in t,
        so a grid finds the highest hill and Newton's method climbs it."""
        parts = self.site.world.gather(scores - shard.target)
        if not parts:
            return {}
        errors = np.concatenate(parts)

        def value(t: float) -> float:
            return np.log1p((errors + t * square) ** 2 / 2).mean() - t * t * square / 2

        t = start = max(np.linspace(-1, 1, _GRID) / math.sqrt(2), key=value)
        for _ in range(_REFINEMENTS):
            moved = errors + t * square
            damping = 1 / (1 + moved**2 / 2)
            bend = 1 - square * (damping * (2 * damping - 1)).mean()
            t += ((moved * damping).mean() - t) / max(bend, 1e-3)
        return {"primal": max(value(start), value(t)), "loss": value(0.0)}

    def split(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, y = super().split(z)
        return x, self.basis.weights(y / np.where(self.data.stretch > 0, self.data.stretch, 1.0))

    def curvatures(self) -> np.ndarray:
        """An attacked row is longer by up to |y|. The players are coupled by the loss's slope."""
        problem, width = self.problem, self.data.train.features.width
        stretch = self.data.stretch.max() ** 2
        attack = stretch * problem.radius**2 * (width if problem.attack == "linf" else 1)
        bend = LOGISTIC_BEND if self.data.loss == _LOGISTIC else 1.0
        of_x = (
            bend * (np.sqrt(self.row_curvatures()) + math.sqrt(attack)) ** 2 + stretch * problem.l2
        )
        # Labels in their own units make the slope, and w, that much larger.
        square = np.add.reduceat(self.data.train.target**2, self.data.train.bounds[:-1])
        square /= np.diff(self.data.train.bounds)
        coupling = {_LOGISTIC: 0.25, _SQUARE: square, _CAUCHY: 0.5}[self.data.loss]
        return np.column_stack([of_x, stretch * coupling / of_x + 2 * (self.data.loss == _CAUCHY)])


def _refuse_classes(dataset: Dataset, site: Site) -> None:
    """Collective. Whole numbers may be classes if they are few, or count up from 0 or 1."""
    label = dataset.encoding.label
    own = np.unique(dataset.train.target)[: MAX_CLASSES + 1] * label.scale + label.mean
    values = np.unique(np.concatenate(site.world.allgather(own)))
    if len(values) > MAX_CLASSES or not np.allclose(values, values.round(), rtol=1e-12, atol=1e-9):
        return
    is_count = values[0].round() in (0, 1) and np.allclose(np.diff(values), 1)
    if (len(values) <= FEW_CLASSES or is_count) and 2 * len(values) <= dataset.counts.sum():
        raise InputError(
            f"the label {label.name!r} holds {len(values)} whole numbers "
            f"({listed(round(value) for value in values)}), which may be classes. If they are, use "
            'kind = "logistic" or "robust-logistic", or set positive to tell one from the rest. '
            "If they are amounts, such as ratings, set ordinal = true"
        )


class _PreconditionedAttack(LeastRisk):
    """The strongest attack has a closed form, so only x is trained."""

    def lifted(self, z: np.ndarray) -> np.ndarray:
        x, attack = self.shrunk(z)
        return np.append(x, attack[: self.table.pooled.width])
