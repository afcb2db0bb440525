"""Time to within 0.1% of the optimum of each problem on a table, beside solvers that hold the
pooled rows. dolmpi has five agents on a ring, and its defaults.

The first table times solving alone, from rows in memory, with nothing left to import. dolmpi has to
prove its own answer. A peer is timed to its first iterate that is good enough, which its user
could not know, and also to its own stop. The second table times whole commands, from the file.
"""

import gzip
import json
import sys
import tempfile
import time
import warnings
from bisect import bisect_left
from contextlib import suppress
from importlib import import_module
from itertools import islice
from pathlib import Path

import numpy as np
import tomli_w
from harness import A9A, DOLMPI, in_turn, installed, is_quick, measure, print_table, python
from table_peers import PEERS, Task, objective
from threadpoolctl import threadpool_limits

FASHION = Path("/usr/share/datasets/fashion-mnist")
AGENTS, PEER_SECONDS = 5, 5
RACES = range(67, 72)  # a9a's features for them
SLSQP, LBFGS, RIDGE, DIRECT, CVXPY = PEERS


def a9a_cases(folder, quick):
    lines = A9A.read_text().splitlines(keepends=True)[: 3000 if quick else None]
    for agent, race in enumerate(RACES):
        (folder / f"a9a-{agent}.svm").write_text("".join(x for x in lines if f" {race}:" in x))
    a9a = {"data": str(folder / "a9a-{agent}.svm")}
    yield "a9a, worst of five races", a9a | {"kind": "robust-logistic", "l2": 1e-3}, [SLSQP, CVXPY]
    yield "a9a, auc", a9a | {"kind": "auc"}, [DIRECT, RIDGE]
    yield "a9a, l2 attack", a9a | attack("l2", 0.1), [LBFGS, CVXPY]
    yield "a9a, linf attack", a9a | attack("linf", 0.01), [LBFGS]
    per_sample = {"kind": "per-sample-logistic", "lam": 0, "penalty": len(lines)}
    yield "a9a, per-sample", a9a | per_sample, [LBFGS]


def fashion_cases(folder, quick):
    """Tops against the rest, from standardised pixels; each agent holds two of the ten classes."""
    rows, stride = (1000, 9) if quick else (20_000, 1)
    pixels, classes = (
        np.frombuffer(
            gzip.decompress((FASHION / f"train-{name}-ubyte.gz").read_bytes()), "u1", offset=at
        )
        for name, at in (("images-idx3", 16), ("labels-idx1", 8))
    )
    pixels, classes = pixels.reshape(-1, 784)[:rows, ::stride], classes[:rows]
    X = ((pixels - pixels.mean(axis=0)) / (pixels.std(axis=0) + 1)).astype(np.float32).astype(float)
    for agent in range(AGENTS):
        own = X[(is_own := classes % AGENTS == agent)]
        np.savez(folder / f"tops-{agent}.npz", X=own, y=np.isin(classes[is_own], [0, 2, 4, 6]))
        np.savez(folder / f"class-{agent}.npz", X=own, y=(classes[is_own] - 4.5) / 3)
    tops, number = ({"data": str(folder / f"{n}-{{agent}}.npz")} for n in ("tops", "class"))
    yield "pixels, worst agent", tops | {"kind": "robust-logistic", "l2": 1e-3}, [SLSQP]
    yield "pixels, auc", tops | {"kind": "auc"}, [DIRECT, RIDGE]
    yield "pixels, l2 attack", tops | attack("l2", 0.1), [LBFGS]
    yield "pixels, linf attack", tops | attack("linf", 0.01), [LBFGS]
    yield "pixels, a number, l2 attack", number | attack("l2", 0.1), [LBFGS]
    yield "pixels, a number, linf attack", number | attack("linf", 0.01), [LBFGS]


def policy_cases(folder, quick):
    rng, shape = np.random.default_rng(0), (2000 if quick else 100_000, 50)
    states = rng.normal(size=shape)
    following = states * np.linspace(0.5, 0.99, shape[1]) + 0.2 * rng.normal(size=shape)
    np.savez(
        folder / "log.npz",
        obs=states,
        next_obs=following,
        r=np.cos(states).sum(axis=1) + states[:, 0],
    )
    keys = {"kind": "policy-evaluation", "data": str(folder / "log.npz"), "discount": 0.99}
    yield "transitions, value function", keys, [DIRECT]


def attack(norm, radius):
    return {"kind": "adversarial", "attack": norm, "radius": radius}


def trace(peer, task):
    """The peer's iterates, each with the seconds until it, from its quickest run. It is tried with
    one BLAS thread and with all, as numpy's and scipy's threads can get in each other's way."""
    runs = []
    for threads in (1, None) * 2:
        if runs and min(found[-1][0] for found in runs) > (1 if len(runs) > 1 else 3):
            break
        runs.append(found := [])
        limit = threadpool_limits(threads)
        began = time.perf_counter()

        def note(x, found=found, began=began):
            found.append((time.perf_counter() - began, x.copy()))
            if found[-1][0] > PEER_SECONDS:
                raise TimeoutError

        with suppress(TimeoutError), warnings.catch_warnings(action="ignore"), limit:
            PEERS[peer](task, note)
    return min(runs, key=lambda found: found[-1][0])


def first_within(found, task, goal):
    """The number of the first iterate that reaches the goal, which later ones keep to; or None."""
    at = bisect_left(found, True, key=lambda item: objective(task, item[1]) <= goal)
    return at if at < len(found) else None


def compare(title, keys, peers, folder, quick):
    keys = keys | {"scale": False}  # so that all solve the very same problem
    task, text = Task.read(keys), json.dumps(keys)
    runs = {
        n: measure(python(n, "workers/table_answer.py", text, AGENTS, 1 if quick else 3))
        for n in (1, 2)
    }
    ours, value = (
        min(run["solve"] for run in runs.values()),
        objective(task, np.array(runs[1]["x"])),
    )
    traces = {peer: trace(peer, task) for peer in peers if peer != CVXPY or installed("cvxpy")}
    least = min(value, *(objective(task, found[-1][1]) for found in traces.values()))
    goal = 1.001 * least + 1e-12 * objective(task, np.zeros(task.X.shape[1]))
    if value > goal or runs[1]["status"] != "converged":
        sys.exit(f"{title}: dolmpi has {runs[1]['status']} at {value}, and a peer reached {least}")

    solving, reached = [], {}
    for peer, found in traces.items():
        at, stop = first_within(found, task, goal), found[-1][0]
        if at is not None:
            reached[peer] = found[at][0], at + 1
        missed = f"over {stop / ours:.2g}" if stop >= PEER_SECONDS else ""
        solving.append(
            {"problem": title, "passes": round(runs[1]["passes"])}
            | {"1 rank, s": runs[1]["solve"], "2 ranks, s": runs[2]["solve"], "peer": peer}
            | {"to 0.1%, s": "missed" if at is None else found[at][0]}
            | {"to its stop, s": stop if stop < PEER_SECONDS else f"over {PEER_SECONDS}"}
            | {"peer / dolmpi": missed if at is None else found[at][0] / ours}
        )

    (folder / "spec.toml").write_text(
        tomli_w.dumps({"problem": keys, "network": {"agents": AGENTS}})
    )
    commands = {
        "dolmpi": [
            *DOLMPI,
            "run",
            folder / "spec.toml",
            "-n",
            1,
            "--out",
            folder / "run",
            "--overwrite",
        ]
    }
    if best := min(reached, key=reached.get, default=None):
        commands[best] = python(1, "table_peers.py", text, best, reached[best][1])
    seconds = {name: found["seconds"] for name, found in in_turn(commands, 1).items()}
    whole = {"problem": title, "dolmpi run, s": seconds["dolmpi"], "best peer": best or "none"}
    return solving, whole | {"its script, s": seconds.get(best, "")}


def main():
    quick, solving, commands = is_quick(__doc__), [], []
    makers = [a9a_cases] * A9A.exists() + [fashion_cases] * FASHION.exists() + [policy_cases]
    for module in ["sklearn.linear_model"] + ["cvxpy"] * installed("cvxpy"):
        import_module(module)  # before any peer is timed
    with tempfile.TemporaryDirectory() as name:
        for maker in makers:
            for case in islice(maker(Path(name), quick), 1 if quick else None):
                rows, whole = compare(*case, Path(name), quick)
                solving, commands = solving + rows, [*commands, whole]
    print_table(solving)
    print_table(commands)


if __name__ == "__main__":
    main()
