"""Time solve_game beside HiGHS, OR-Tools PDLP and Nashpy, and print a Markdown table.

    pip install ortools nashpy
    python benchmarks/games.py                            # every game
    python benchmarks/games.py sparse rounded --seed 1    # those with either word in their title

Each solver runs in a process of its own, with every core, and is timed from the payoff matrix to
the strategies, after its imports. The gap of each answer is measured here. A peer is stopped at the
limit, or once it is slower than the best peer so far. Runs under a second are the best of three.
"""

import argparse
import importlib.util
import itertools
import math
import multiprocessing
import os
import time

import numpy as np
from scipy import sparse

TOLERANCES = (1e-6, 1e-4)
TIGHT = (1e-8,)  # about the default, for games that only a tight tolerance makes hard
NASHPY_ENTRIES = 10_000


def blotto(soldiers, enemies, weights):
    def splits(total):
        cuts = itertools.combinations(range(total + len(weights) - 1), len(weights) - 1)
        return np.diff([[-1, *cut, total + len(weights) - 1] for cut in cuts]) - 1

    return np.sign(splits(soldiers)[:, None] - splits(enemies)) @ np.array(weights, float)


def games(quick, size, seed):
    """Each game's kind and payoffs, and its tolerances if they are not the usual ones."""
    rng = np.random.default_rng(seed)
    normal = rng.standard_normal
    n, soldiers, more_soldiers = (60, 8, 5) if quick else (size, 44, 17)
    yield "Gaussian", normal((3, 3))
    yield "Gaussian", normal((n // 10, n // 10))
    yield "Gaussian", normal((n, n))
    yield "uniform", rng.random((n, n))
    yield "rank 10 plus noise", normal((n, 10)) @ normal((10, n)) + 0.1 * normal((n, n))
    yield "Blotto, 3 equal fields", blotto(soldiers, soldiers, [1, 1, 1])
    yield "Blotto, 4 unequal fields", blotto(more_soldiers + 1, more_soldiers, [1, 1.3, 1.7, 2])
    yield "Gaussian, wide", normal((20, 20 * n))
    places = rng.integers(0, 2 * n, (2, 80 * n))
    yield "sparse, 40 a row", sparse.csr_array((normal(80 * n), places), shape=(2 * n, 2 * n))
    yield "Gaussian", normal((2 * n, 2 * n))
    yield "rank 3, rounded to 6 decimals", (normal((2 * n, 3)) @ normal((3, 2 * n))).round(6), TIGHT
    prizes = rng.permutation(8 * n) + 1.0
    yield "sparse, diagonal", sparse.diags_array(prizes).tocsr(), TIGHT


def linear_program(payoffs):
    """Over (x, v): the cost -v, the rows v - A.T x <= 0, and the row sum(x) = 1."""
    m, n = payoffs.shape
    rows = sparse.hstack([-sparse.csr_array(payoffs).T, np.ones((n, 1))])
    return np.r_[np.zeros(m), -1.0], rows, np.r_[np.ones(m), 0.0][None]


def dolmpi(payoffs, tol):
    from dolmpi import solve_game

    result = solve_game(payoffs, tol)
    return result.row, result.column


def highs(payoffs, setting):
    from scipy.optimize import linprog

    cost, rows, total = linear_program(payoffs)
    bounds = [(0, None)] * payoffs.shape[0] + [(None, None)]
    method, tol = setting
    options = {f"{side}_feasibility_tolerance": min(tol / 2, 1e-7) for side in ("primal", "dual")}
    limits = np.zeros(rows.shape[0])
    found = linprog(cost, rows, limits, total, [1], bounds, method=method, options=options)
    if not found.success:  # uniform play stands in, and shows as a miss
        return map(np.ones, payoffs.shape)
    return found.x[:-1], -found.ineqlin.marginals


def pdlp(payoffs, tol):
    from ortools.pdlp import solvers_pb2
    from ortools.pdlp.python import pdlp

    m, n = payoffs.shape
    program = pdlp.QuadraticProgram()
    program.objective_vector, rows, total = linear_program(payoffs)
    program.constraint_matrix = sparse.csc_matrix(sparse.vstack([rows, total]))
    program.constraint_lower_bounds = np.r_[np.full(n, -np.inf), 1.0]
    program.constraint_upper_bounds = np.r_[np.zeros(n), 1.0]
    program.variable_lower_bounds = np.r_[np.zeros(m), -np.inf]
    program.variable_upper_bounds = np.full(m + 1, np.inf)
    options = solvers_pb2.PrimalDualHybridGradientParams()
    options.num_threads = os.cpu_count() if payoffs.size > 100_000 else 1
    stop = options.termination_criteria
    stop.optimality_norm = solvers_pb2.OPTIMALITY_NORM_L_INF
    stop.simple_optimality_criteria.eps_optimal_absolute = tol
    stop.simple_optimality_criteria.eps_optimal_relative = 0
    found = pdlp.primal_dual_hybrid_gradient(program, options)
    return found.primal_solution[:-1], -found.dual_solution[:-1]


def nashpy(payoffs, _):
    import nashpy

    return nashpy.Game(payoffs).linear_program()


def duality_gap(payoffs, row, column):
    row, column = np.maximum(row, 0), np.maximum(column, 0)
    return (payoffs @ column).max() / column.sum() - (row @ payoffs).min() / row.sum()


def work(pipe, solver, payoffs, setting):
    solver(np.eye(2), setting)  # imports
    pipe.send("ready")
    while True:
        started = time.perf_counter()
        strategies = solver(payoffs, setting)
        pipe.send((time.perf_counter() - started, duality_gap(payoffs, *strategies)))


def measure(solver, payoffs, setting, limit):
    """Seconds and the gap reached, which is None for a run stopped at the limit."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe(duplex=False)
    worker = context.Process(target=work, args=(theirs, solver, payoffs, setting))
    worker.start()
    theirs.close()
    try:
        ours.recv()
        if not ours.poll(limit):
            return limit, None
        first = ours.recv()
        return first if first[0] > 1 else min(first, ours.recv(), ours.recv())
    finally:
        worker.kill()
        worker.join()


def reach(solver, payoffs, tol, limit):
    """PDLP's own test is not the gap, so tune it until the gap just holds. The best run counts."""
    setting, runs = tol, []
    for _ in range(4):
        runs.append(measure(solver, payoffs, setting, limit))
        gap = runs[-1][1]
        if gap is None or tol / 2 <= gap <= tol:
            break
        setting *= 0.85 * tol / max(gap, tol / 10)
    return min((run for run in runs if run[1] is not None and run[1] <= tol), default=runs[-1])


def compare(payoffs, limit, tolerances=TOLERANCES):
    """For each tolerance, the runs by solver."""
    runs = {tol: {"dolmpi": measure(dolmpi, payoffs, tol, 600)} for tol in tolerances}

    def patience(tol):
        peers = [run for name, run in runs[tol].items() if name != "dolmpi"]
        return min([limit] + [max(s, 1.0) for s, gap in peers if gap is not None and gap <= tol])

    def exact(name, solver, setting):
        run = measure(solver, payoffs, setting, patience(min(tolerances)))
        for tol in tolerances:
            runs[tol][name] = run

    exact("HiGHS IPM", highs, ("highs-ipm", min(tolerances)))
    if importlib.util.find_spec("ortools"):
        for tol in tolerances:
            runs[tol]["PDLP"] = reach(pdlp, payoffs, tol, patience(tol))
    exact("HiGHS simplex", highs, ("highs-ds", min(tolerances)))
    if importlib.util.find_spec("nashpy") and math.prod(payoffs.shape) <= NASHPY_ENTRIES:
        exact("Nashpy", nashpy, None)
    return runs


def cell(run, tol):
    if run is None:
        return "not run"
    seconds, gap = run
    text = f"{seconds * 1e3:.3g} ms" if seconds < 0.9995 else f"{seconds:.3g} s"
    return f"> {text}" if gap is None else text if gap <= tol else f"missed: gap {gap:.0e}"


def speed_up(runs, tol):
    (seconds, gap), *peers = runs.values()
    peers = [run for run in peers if run[1] is None or run[1] <= tol]
    if gap is None or gap > tol or not peers:
        return "none"
    best, best_gap = min(peers, key=lambda run: (run[0], run[1] is None))
    return f"{'> ' * (best_gap is None)}{best / seconds:.1f} x"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*", default=[""], help="only games with one in their title")
    parser.add_argument("--quick", action="store_true", help="tiny games, to check that it runs")
    parser.add_argument("--limit", type=float, default=15, help="seconds for a peer (default 15)")
    parser.add_argument("--size", type=int, default=1000, help="scales the random games (1000)")
    parser.add_argument("--seed", type=int, default=0, help="of the random games (default 0)")
    args = parser.parse_args()
    solvers = ["dolmpi", "HiGHS IPM", "HiGHS simplex", "PDLP", "Nashpy"]
    print("| game | gap |", " | ".join(solvers), "| against the best peer |")
    print("|---" * (len(solvers) + 3) + "|")
    for kind, payoffs, *tolerances in games(args.quick, args.size, args.seed):
        title = "{}, {} x {}".format(kind, *payoffs.shape)
        if any(word.lower() in title.lower() for word in args.words):
            for tol, runs in compare(payoffs, args.limit, *tolerances).items():
                cells = [cell(runs.get(name), tol) for name in solvers]
                print("|", " | ".join([title, f"{tol:.0e}", *cells, speed_up(runs, tol)]), end="")
                print(" |", flush=True)


if __name__ == "__main__":
    main()
