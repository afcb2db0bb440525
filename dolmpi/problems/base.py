"""A `Problem` describes an objective; its `Block` is what one rank holds of it during a run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar, NamedTuple

import numpy as np

from dolmpi.engine.jit.calls import Call, Op
from dolmpi.engine.machine import EXACT, Machine, Query, new_clock
from dolmpi.engine.norms import squared_norms
from dolmpi.engine.segments import span
from dolmpi.errors import InputError
from dolmpi.memory import TooLargeError, require_memory
from dolmpi.options import Options, option
from dolmpi.problems.site import Site
from dolmpi.problems.variables import Variable, as_segments
from dolmpi.sets import ConstraintSet, as_set
from dolmpi.wording import counted

MOST_NUMBERS = 1_000_000_000  # in one rank's iterates
# What the leanest algorithm holds, the start included. The engine counts its own buffers exactly.
LEAST_COPIES, _CENTROID_COPIES = 5, 2

Sets = tuple[ConstraintSet | None, ...]


@dataclass(frozen=True, kw_only=True, eq=False)
class Problem(Options):
    """min over x, max over y, of a weighted sum of the agents' objectives.

    The base of all problems. For an objective of your own, use `Custom` or `Torch`.

    Examples:
        >>> boxed = dm.Bilinear(x_set=dm.Box(1, 2))
        >>> isinstance(boxed, dm.Problem)
        True
    """

    kind: ClassVar[str] = "custom"
    by_agent: ClassVar[
        tuple[str, ...]
    ] = ()  # the fields that give each its data; the main one first

    x_set: Any = option(
        None, "the minimiser's constraint set: a box, a ball or a simplex; or an l1 penalty"
    )
    y_set: Any = option(None, "the maximiser's constraint set")

    def __post_init__(self) -> None:
        super().__post_init__()
        for key in ("x_set", "y_set"):
            object.__setattr__(self, key, as_set(getattr(self, key), key))

    def agents(self) -> int | None:
        """The number of agents, if the problem itself fixes it."""
        return None

    def default_algorithm(self, has_tol: bool) -> Any:
        """The `Algorithm` to take where the user names none, if not DOL."""
        return None

    def build(self, site: Site) -> "Block":
        """Collective: load what this rank's agents hold."""
        raise NotImplementedError

    def completed(self, site: Site) -> "Problem":
        """With the keys that `build` chooses filled in."""
        return self

    def as_resumed(self) -> "Problem":
        """For a run that has begun, perhaps before this version asked a question of new ones."""
        return self


class Breakdown(NamedTuple):
    """As `Result` has them."""

    rows: dict[str, int]
    sites: dict[str, np.ndarray]
    groups: dict[str, np.ndarray]


class Block:
    """Set `kernel` and `data`, or override `gradients`."""

    kernel: ClassVar[Any]  # staticmethod of numba's kernel(query, data), which fills query.out
    data: Any

    noisy = True
    has_expectation = True  # whether the monitor sees exact gradients all the same
    has_endless_noise = True  # unlike a table's, which all its rows end
    affine = False  # whether gradients are affine in (x, y); the kernel then heeds query.constant
    joint = False  # whether one call gives all the gradients, wanted or not
    device: Any = None  # torch's, if queries may hold tensors there in place of arrays
    momentum = (0.0, 0.0)  # by player: what its optimizers leave to the step
    may_rotate = False  # whether the field may be no gradient, though all variables minimise
    averaged = False  # whether to follow the time average as well
    residual = "stationarity"  # the metric that `tol` bounds
    evaluation_cost = 5.0  # of `evaluate`, in steps; 0 if `track` gives every metric
    pause_cost = 5.0  # the part of that which is the pause itself, and takes no time to speak of
    open_ended = True  # whether a run may go on until a test ends it
    notes: Sequence[str] = ()  # for the summary
    solved_residual = 0.0  # the pooled field's norm, below which `is_solved` is worth asking
    extra_passes = 0.0  # by each hosted agent, outside steps; the default solver bills them
    reduced_bytes = 0.0  # likewise, this rank's part of what the problem sent

    def __init__(
        self,
        problem: Problem,
        site: Site,
        x0: np.ndarray,
        y0: np.ndarray,
        rows: np.ndarray | None = None,
        sets: Sets = (None, None),
    ) -> None:
        """x0[j] and y0[j] start hosted agent j. `rows` counts every agent's data, and `sets`
        hold unless the user gives others."""
        sets = problem.x_set or sets[0], problem.y_set or sets[1]
        players = Variable(None, sets[0]), Variable(None, sets[1], maximise=True)
        self.arrange(site, dict(zip("xy", players, strict=True)), {"x": x0, "y": y0}, rows)

    def arrange(
        self,
        site: Site,
        variables: Mapping[str, Variable],
        starts: Mapping[str, np.ndarray],
        rows: np.ndarray | None,
    ) -> None:
        """Lay the variables out in a row. `starts` have a row for each hosted agent."""
        width, dtype = sum(own[0].size for own in starts.values()), np.result_type(*starts.values())
        check_block_size(site, width, dtype.itemsize, LEAST_COPIES - 1)
        self.site, self.weights = site, site.weights(rows)
        self.segments = as_segments(variables, {name: starts[name].shape[1:] for name in starts})
        shared = [each for each in self.segments if not each.private]
        by_player = [[each for each in shared if each.player == name] for name in "xy"]
        self.shared, self.size_x = span(shared).stop, span(by_player[0]).stop
        # Of x and y: each is all of its player's shared variables, end to end.
        self.shapes = tuple(
            own[0].shape if len(own) == 1 else (len(span(own)),) for own in by_player
        )
        parts = [starts[each.name].reshape(len(site.hosted), -1) for each in self.segments]
        parts = [
            rule.start(part) if rule else part for rule, part in zip(self.sets, parts, strict=True)
        ]
        self.start = np.ascontiguousarray(np.hstack(parts))
        self.private = self.start[:, self.shared :]  # a run brings it up to date for `evaluate`

    @property
    def sets(self) -> Sets:
        """Each segment's set or penalty."""
        return tuple(segment.prox for segment in self.segments)  # type: ignore[misc]

    def check_algorithm(self, algorithm: Any) -> None:
        """Refuse one that cannot solve this problem."""

    def attach(self, machine: Machine) -> None:
        """A step is about to be bound to this machine."""

    def gradients(self, queries: Sequence[Query]) -> list[Op]:
        """Ops that answer all the queries from one sample."""
        return [Call(self.kernel, query, self.data) for query in queries]

    def adapt(self, rows: Any, directions: Any, step_sizes: Callable[[], list[float]]) -> list[Op]:
        """Ops by which its own optimizers move each row, in place, against that direction."""
        raise InputError("this algorithm steps by PyTorch's optimizers, so it needs dolmpi.Torch")

    def leave_momentum(self) -> None:
        """Have those optimizers leave their `momentum` to the step, where they can."""

    def may_accumulate(self) -> bool:
        """Whether those do about as well with fewer, longer steps on larger batches."""
        return False

    def track(self, centroids: np.ndarray, averages: np.ndarray) -> dict[str, np.ndarray]:
        """On rank 0: the metrics that need no agent's data, for each row of recorded centroids."""
        return {}

    def evaluate(self, centroid: np.ndarray) -> dict[str, float]:
        """Collective: the metrics that need the agents' data. Rank 0's answer counts."""
        points = np.broadcast_to(centroid, (len(self.start), self.shared))
        points = np.hstack([points, self.private]) if self.private.size else points
        gradients = self.answer(self.query(points))
        pooled = self.site.pool(gradients[:, : self.shared], self.weights)
        residual = self.stationarity(centroid[None], pooled[None])[0]
        if self.private.size:
            own = self.stationarity(points, gradients, private=True)
            residual = np.hypot(
                residual, np.sqrt(self.site.pool(own[:, None] ** 2, self.weights)[0])
            )
        return {"stationarity": residual}

    def curvatures(self) -> np.ndarray | None:
        """Each hosted agent's Lipschitz constant for choosing steps, or one for each player, in
        two columns. None has it measured."""
        return None

    def is_solved(self, points: np.ndarray) -> bool | None:
        """Collective: the problem's own test of the hosted agents' points, in place of the default
        solver's; or None if it has none."""
        return None

    def precondition(self, points: np.ndarray, step: int, residual: float) -> np.ndarray | None:
        """Collective: change coordinates, and give the hosted agents' points in the new ones; or
        None. The default solver offers this after each good cycle, with the field's norm."""
        return None

    def preconditioned(self) -> "Block":
        """Collective: the form of this problem for one run of the default solver."""
        return self

    def state(self) -> dict[str, np.ndarray]:
        """A copy of what else a resumed run needs, one row a hosted agent."""
        return {}

    def restore(self, state: dict[str, np.ndarray]) -> None:
        """Take back what `state` gave."""

    def fingerprints(self) -> list[str]:
        """A checksum of each hosted agent's data, so that a resume can tell if it has changed."""
        return [""] * len(self.start)

    def model(self) -> dict[str, Any]:
        """What is needed beside x and y to use the solution: an `Encoding`, or JSON's values."""
        return {}

    def finish(self, centroid: np.ndarray) -> None:
        """Collective: the run has ended at this centroid, and has not diverged."""

    def consider(self, step: int, centroid: np.ndarray, metrics: dict[str, float]) -> None:
        """Collective: `evaluate` gave these metrics, at a step where an unbroken run asks it."""

    def best_step(self, last: int) -> int | None:
        """After `finish`: the step whose model it chose, if it chooses."""
        return None

    def stragglers(self) -> dict[str, np.ndarray]:
        """Collective: in an asynchronous run, who was slow. See `Result`."""
        return {}

    def by_site(self) -> dict[str, np.ndarray]:
        """Collective, after `finish`: results with an entry for each agent."""
        return {}

    def breakdown(self, centroid: np.ndarray) -> Breakdown:
        """Collective, after `finish`."""
        return Breakdown({}, self.by_site(), {})

    def final_metrics(self, centroid: np.ndarray) -> dict[str, float]:
        """Collective: the metrics that cost too much to follow during the run."""
        return {}

    def files(self) -> dict[str, bytes]:
        """On rank 0, after `finish`: more files for the run folder, named in `BLOCK_FILES`."""
        return {}

    def close(self) -> None:
        """Give back what was borrowed, however the run has ended."""

    def split(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Views of one point's x and y, in their own shapes."""
        x, y = z[: self.size_x], z[self.size_x : self.shared]
        return x.reshape(self.shapes[0]), y.reshape(self.shapes[1])

    def variables(self, centroid: np.ndarray) -> dict[str, np.ndarray]:
        """Collective: the answer by name. A private variable has a row for each agent."""
        return dict(zip("xy", self.split(centroid), strict=True))

    def query(self, points: np.ndarray, sampling: int = EXACT, key: int = 0) -> Query:
        """For all the gradients at each row of `points`, outside any step."""
        points = np.require(points, self.start.dtype, ["C", "W"])
        out, active = np.zeros(points.shape, points.dtype), np.ones(len(points), bool)
        details = sampling, np.uint64(key), self.site.hosted.start, new_clock(), active
        return Query(points, out, True, True, 1.0, *details)

    def answer(self, query: Query) -> np.ndarray:
        """Each hosted agent's (grad x, grad y)."""
        for op in self.gradients([query]):
            op()
        return query.out

    def stationarity(
        self, points: np.ndarray, gradients: np.ndarray, private: bool = False
    ) -> np.ndarray:
        """For each row, |z - prox(z - F(z))| in the shared variables, or in the private ones.
        It is |F(z)| where no constraint binds."""
        squares = np.zeros(len(points))
        for rule, segment in zip(self.sets, self.segments, strict=True):
            if segment.private == private:
                z, residual = points[:, segment.part], gradients[:, segment.part]
                residual = z - rule.nearest(z - segment.sign * residual) if rule else residual
                squares += squared_norms(residual)
        return np.sqrt(squares)

    def columns(self) -> tuple[slice, ...]:
        """Of each segment."""
        return tuple(segment.part for segment in self.segments)


def as_array(value: Any, name: str) -> np.ndarray:
    """The user's numbers as finite floats. float32 stays float32."""
    try:
        array = np.asarray(value.detach().cpu() if hasattr(value, "detach") else value)
        array = array if array.dtype == np.float32 else array.astype(float, casting="same_kind")
    except (TypeError, ValueError):
        raise InputError(f"{name} must be an array of real numbers") from None
    if not array.size or not np.isfinite(array).all():
        raise InputError(f"{name} must have at least one entry, and all of them finite")
    return array


def check_block_size(site: Site, width: int, itemsize: int = 8, copies: int = LEAST_COPIES) -> None:
    """Refuse iterates of `width` numbers an agent, if a run's copies of them could not fit."""
    agents = len(site.hosted)
    require_memory(
        (copies * agents + _CENTROID_COPIES) * width * itemsize,
        f"{counted(agents, 'agent')} with {width:,} unknowns{' each' * (agents > 1)}",
        on_every_rank=site.world.size > 1,
    )
    if agents * width > MOST_NUMBERS:
        raise TooLargeError(
            f"a rank's agents would hold {agents * width:,} numbers, and the limit is "
            f"{MOST_NUMBERS:,}; use more ranks"
        )


def check_rows(rows: Sequence[float | None]) -> np.ndarray | None:
    if all(count is None for count in rows):
        return None
    for agent, count in enumerate(rows):
        if not isinstance(count, Real) or not 0 < float(count) < np.inf:
            raise InputError(
                f"agent {agent} has rows={count!r}; give every agent a positive number"
            )
    return np.array(rows, float)
