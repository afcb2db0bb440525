"""What the default solver says when it gives up: what it saw, and what to try."""

import numpy as np

from dolmpi.algorithms.controller import Verdict

NO_SOLUTION = Verdict(
    "no solution",
    "the iterates move off without bound while the gradient does not vanish, so there seems to be "
    "no solution, or none with a condition number below 1e10; check the gradients, or add a "
    "constraint set or a penalty",
)
REPELLED = Verdict(
    "diverged",
    "the gradients grow without bound along the steps; check their signs, as x must have a "
    "minimum and y a maximum",
)
NOT_FINITE = Verdict(
    "diverged",
    "the gradients are not finite, or jump, however short the step; check them near the result, "
    "or keep the players where they are defined with a constraint set",
)
BELOW_ROUNDING = Verdict("stalled", "rounding allows no more accuracy; raise tol")

OTHER_PROBLEMS = (
    "there may be no solution, so try a penalty; gradients that jump, or a problem that is not "
    "convex-concave, may need a step size and a schedule; sampled gradients need `sample`"
)


def at_rounding(error: float, dtype: np.dtype) -> Verdict:
    cure = "use float64" if dtype == np.float32 else "rescale the variables"
    return Verdict(
        "stalled",
        f"the steps have shrunk to rounding error, but the relative error may be as large as "
        f"{min(1.0, error):.0e}; if the problem is ill-conditioned, {cure}; {OTHER_PROBLEMS}",
    )
