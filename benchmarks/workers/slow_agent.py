"""The default solver with one agent ten times slower: UNKNOWNS_A_PLAYER SECONDS_A_GRADIENT"""

import json
import sys
import time

import numpy as np
from mpi4py.MPI import COMM_WORLD

import dolmpi as dm

SIZE, SECONDS = int(sys.argv[1]), float(sys.argv[2])
AGENTS, SLOW, SLOWDOWN = 8, 3, 10


def fields(is_bilinear):
    """Each agent's matrix and offset. Agents differ by half of what they share."""
    rng = np.random.default_rng(0)
    left, right, axes = np.linalg.qr(rng.standard_normal((3, SIZE, SIZE)))[0]
    unlike = rng.standard_normal((AGENTS, SIZE, SIZE)) / (2 * SIZE) ** 0.5 / 2
    couplings = left * np.geomspace(0.2, 1, SIZE) @ right + unlike - unlike.mean(axis=0)
    spectra = np.geomspace(0.01, 1, SIZE) * rng.uniform(0.5, 1.5, (2, AGENTS, 1, SIZE))
    P, Q = axes * spectra @ axes.T * (not is_bilinear)
    couplings *= 1 if is_bilinear else 0.1
    matrices = np.block([[P, couplings], [-couplings.transpose(0, 2, 1), Q]])
    return matrices, 1 + rng.standard_normal((AGENTS, 2 * SIZE))


def timed(matrices, offsets, asynchronous, seconds):
    """The seconds from the first gradient to the result, and the relative error."""
    calls = []

    def local(k):
        def gradients(x, y, _):
            calls.append(time.perf_counter())
            time.sleep(seconds * (SLOWDOWN if k == SLOW else 1))
            field = matrices[k] @ np.concatenate([x, y]) + offsets[k]
            return field[:SIZE], -field[SIZE:]

        return dm.Local(gradients=gradients)

    network = dm.Network("exponential", agents=AGENTS, asynchronous=asynchronous)
    problem = dm.Custom(local, np.zeros(SIZE), np.zeros(SIZE))
    result = dm.solve(problem, network=network, verbose=False)
    elapsed = time.perf_counter() - calls[0]
    solution = -np.linalg.solve(matrices.sum(axis=0), offsets.sum(axis=0))
    error = np.linalg.norm(np.r_[result.x, result.y] - solution) / np.linalg.norm(solution)
    return elapsed, f"{error:.0e}, {result.status}", COMM_WORLD.bcast(len(calls), SLOW)


rows = []
timed(*fields(False), asynchronous=True, seconds=0)  # loads the kernels
for name in ("strongly monotone", "bilinear"):
    waiting, free = (timed(*fields(name == "bilinear"), own, SECONDS) for own in (False, True))
    rows.append(
        {"problem": name, "lock-step, s": waiting[0], "asynchronous, s": free[0]}
        | {"times sooner": waiting[0] / free[0], "errors": f"{waiting[1]}; {free[1]}"}
        | {"the slow agent's gradients": f"{waiting[2]}; {free[2]}"}
    )
if not COMM_WORLD.rank:
    print(json.dumps({"rows": rows}))
