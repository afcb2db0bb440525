"""The user's own problem."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from dolmpi.errors import InputError
from dolmpi.problems.base import Block, Problem
from dolmpi.problems.custom_block import CustomBlock
from dolmpi.problems.local import Local
from dolmpi.problems.site import Site
from dolmpi.problems.variables import Variable


@dataclass(frozen=True, eq=False)
class Custom(Problem):
    """A problem in x and y, in x alone, or in any named variables, from your own functions.

    Args:
        agent: `agent(k)` returns agent k's `Local`, and runs only on the rank that hosts it.
        x0: the minimiser's start: a number, or an array of any shape.
        y0: the maximiser's, if there is one. The run is in float32 if both starts are.
        variables: in their place, a `Variable` for each name.
        solution: the shared variables' known values, in their order, which adds the metric `mse`.
        metrics: a function of the shared variables that returns further numbers by name. It
            gets the centroid, on rank 0.

    Examples:
        >>> mean = dm.Custom(lambda k: dm.Local(gradients=lambda x, batch: x - k), x0=0.0)
        >>> ring = dm.Network("ring", agents=5)
        >>> float(dm.solve(mean, network=ring, tol=1e-9).x.round(6))
        2.0
    """

    by_agent = ("agent",)

    agent: Callable[[int], Local]
    x0: Any = None
    y0: Any = None
    _: KW_ONLY
    variables: Any = None
    solution: Any = None
    metrics: Callable[..., dict[str, float]] | None = None

    def build(self, site: Site) -> Block:
        if not callable(self.agent):
            raise InputError("Custom's first argument must be a function from k to agent k's Local")
        return CustomBlock(site, self.agent, self._named(), self.solution, self.metrics)

    def to_table(self) -> dict[str, Any]:
        return {}

    def _named(self) -> Mapping[str, Variable]:
        if self.variables is None:
            if self.x0 is None or (self.y0 is None and self.y_set):
                raise InputError("Custom needs x0, and y0 if there is a maximiser; or variables")
            x, y = Variable(self.x0, self.x_set), Variable(self.y0, self.y_set, maximise=True)
            return {"x": x} if self.y0 is None else {"x": x, "y": y}
        if any(each is not None for each in (self.x0, self.y0, self.x_set, self.y_set)):
            raise InputError("variables takes the place of x0, y0, x_set and y_set; leave them out")
        if not isinstance(self.variables, Mapping) or not all(
            isinstance(name, str) and name.isidentifier() and isinstance(variable, Variable)
            for name, variable in self.variables.items()
        ):
            raise InputError('variables must be a dict such as {"price": dolmpi.Variable(0.0)}')
        if all(variable.private for variable in self.variables.values()):
            raise InputError("no variable is shared, so the agents have nothing to solve together")
        return self.variables
