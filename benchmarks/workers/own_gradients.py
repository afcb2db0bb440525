"""The same numpy gradients in dm.Custom or in the baseline's loop, one agent a rank:
own_gradients.py dolmpi|loop SIZE STEPS. A size of up to 1,000 has a dense matrix."""

import io
import json
import sys
from contextlib import redirect_stdout
from pathlib import Path
from runpy import run_path

import numpy as np
from mpi4py import MPI
from reporting import report

program, size, steps = sys.argv[1], int(sys.argv[2]), sys.argv[3]
rng = np.random.default_rng(MPI.COMM_WORLD.rank)
dense = size <= 1000
matrix = rng.standard_normal((size, size)) / size if dense else rng.random(size)
noises = 0.01 * rng.standard_normal((4, size))


def sample(rng):
    return noises[rng.integers(4)]


def grad_x(x, y, noise):
    return (matrix @ y if dense else matrix * y) + noise


def grad_y(x, y, noise):
    return (x @ matrix if dense else matrix * x) + noise


def for_the_loop(rng):
    def field(z, batch):
        x, y = z[:size], z[size:]
        return np.concatenate([grad_x(x, y, batch[0]), -grad_y(x, y, batch[1])])

    return np.ones(2 * size), lambda: (sample(rng), sample(rng)), field, 0.1


if program == "loop":
    main = run_path(str(Path(__file__).parents[1] / "plain_dol.py"))["main"]
    main.__globals__["bilinear"] = for_the_loop
    sys.argv[1:] = ["bilinear", "--steps", steps]
    with redirect_stdout(io.StringIO()) as printed:  # its centroid would take mpirun a minute
        main()
    report(us_per_step=json.loads(printed.getvalue() or "{}").get("us_per_step"))
else:
    import dolmpi as dm

    problem = dm.Custom(lambda k: dm.Local(grad_x, grad_y, sample), np.ones(size), np.ones(size))
    result = dm.solve(problem, dm.DOL(0.1), steps=int(steps), every=10, verbose=False)
    report(seconds_per_step=result.seconds_per_step)
