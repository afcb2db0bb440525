"""Ten classes beside scikit-learn, and demographic parity beside fairlearn.

Every time is of a whole command that reads the same files, start-up included, except for `fit, s`.
Peers are tried with one BLAS thread and with all. dolmpi has two agents, on one rank or two.

On Fashion-MNIST each agent holds five of the classes. scikit-learn gets float32, and is stopped at
its first iterate within 0.3% of dolmpi's objective, which its user could not know. dolmpi runs
until it has proved 0.1%. A solver is given up once it has taken longer than the best one so far,
and SAG or SAGA also if it is over 3% off after seven epochs.
"""

import gzip
import os
import tempfile
from itertools import count
from pathlib import Path

import numpy as np
import tomli_w
from harness import A9A, DOLMPI, in_turn, installed, is_quick, measure, print_table, python
from scipy.special import logsumexp
from sklearn.datasets import load_svmlight_file

FASHION = Path("/usr/share/datasets/fashion-mnist")
L2, PEER_SECONDS, THREADS = 1e-3, 45, (os.cpu_count(), 1)
WORKER = "workers/classifier_peers.py"
FEMALE = 71  # a9a's feature


def ours(folder, keys, repeats):
    """Seconds on one rank and on two, and the model."""
    spec = {"problem": keys | {"scale": False}, "network": {"agents": 2}}
    (folder / "spec.toml").write_text(tomli_w.dumps(spec))
    command = [*DOLMPI, "run", folder / "spec.toml", "--out", folder / "run", "--overwrite"]
    measure(command)  # so that its kernels are compiled
    found = in_turn({1: command, 2: [*command, "-n", 2]}, repeats)
    with np.load(folder / "run" / "solution.npz") as solution:
        return found[1]["seconds"], found[2]["seconds"], solution["x"]


def ten_classes(folder, quick):
    pixels, classes = (
        np.frombuffer(gzip.decompress((FASHION / f"train-{name}-ubyte.gz").read_bytes()), "u1")[at:]
        for name, at in (("images-idx3", 16), ("labels-idx1", 8))
    )
    rows, stride = (1000, 9) if quick else (None, 1)
    pixels, classes = pixels.reshape(-1, 784)[:rows, ::stride].astype("f"), classes[:rows]
    standardised = (pixels - pixels.mean(axis=0)) / (pixels.std(axis=0) + 1)
    for scaling, X in {"0 to 1": pixels / 255, "standardised": standardised}.items():
        for agent in range(2):
            np.savez(
                folder / f"{agent}.npz", X=X[classes % 2 == agent], y=classes[classes % 2 == agent]
            )
        keys = {"kind": "logistic", "data": "{agent}.npz", "l2": L2}
        one, two, x = ours(folder, keys, 1)
        w, b = np.split(x.reshape(10, -1), [-1], axis=1)
        scores = X @ w.T + b.T
        losses = logsumexp(scores, axis=1) - scores[np.arange(len(X)), classes]
        value = losses.mean() + L2 * np.square(w).sum() / 2
        name, best = best_solver(folder, 1.003 * value)
        line = {"pixels": scaling, "objective": f"{value:.5f}", "1 rank, s": one, "2 ranks, s": two}
        ratio = best / min(one, two)
        yield line | {"scikit-learn's best": name, "its time, s": best, "peer / dolmpi": ratio}


def best_solver(folder, goal):
    """newton-cholesky is left out: its matrix would have 7,850 rows."""
    name, best = f"none within {PEER_SECONDS} s", float(PEER_SECONDS)
    for solver in ("sag", "saga"):  # they use one thread, and cannot be watched
        for epochs in count(7):
            peer = measure(python(1, WORKER, "epochs", folder, 1, solver, L2, epochs))
            if peer["value"] <= goal and peer["seconds"] < best:
                name, best = f"{solver}, {epochs} epochs", peer["seconds"]
            if not goal < peer["value"] < 1.03 * goal or peer["seconds"] > best:
                break
    for solver, threads in (*(("lbfgs", own) for own in THREADS), ("newton-cg", THREADS[0])):
        peer = measure(python(1, WORKER, "softmax", folder, threads, solver, L2, goal, best))
        if peer["has_reached"] and peer["seconds"] < best:
            name, best = f"{solver}, threads: {threads}", peer["seconds"]
    return name, best


def parity(folder, quick):
    """Both get scikit-learn's default ridge. fairlearn's model is random, so it is given its
    expected accuracy and gap."""
    X, y = load_svmlight_file(A9A)
    X, y = X[: 2000 if quick else None].toarray(), y[: 2000 if quick else None]
    for agent in range(2):
        own = X[:, FEMALE] == agent
        np.savez(folder / f"{agent}.npz", X=X[own].astype("u1"), y=y[own])
    keys = {"kind": "fair-logistic", "data": "{agent}.npz", "l2": 1 / len(y), "gap": 0.015}
    *commands, x = ours(folder, keys, 1 if quick else 3)

    def line(name, chances, fit, command):
        gap = abs(chances[X[:, FEMALE] > 0].mean() - chances[X[:, FEMALE] == 0].mean())
        accuracy = np.where(y > 0, chances, 1 - chances).mean()
        found = {"": name, "accuracy": f"{accuracy:.4f}", "gap": f"{gap:.4f}"}
        return found | {"fit, s": fit, "command, s": command}

    fit = measure(python(1, WORKER, "dolmpi", folder, 1, keys["l2"]))["fit"]
    lines = [line("dolmpi", 1.0 * (X @ x[:-1] + x[-1] > 0), fit, min(commands))]
    runs = [measure(python(1, WORKER, "fairlearn", folder, threads)) for threads in THREADS]
    peer = min(runs, key=lambda run: run["seconds"])
    models = np.array(peer["models"])
    chances = (X @ models[:, :-1].T + models[:, -1] > 0) @ np.array(peer["weights"])
    lines.append(line("fairlearn", chances, peer["fit"], peer["seconds"]))
    ratios = {key: lines[1][key] / lines[0][key] for key in ("fit, s", "command, s")}
    return [*lines, {"": "fairlearn / dolmpi", "accuracy": "", "gap": ""} | ratios]


def main():
    quick = is_quick(__doc__)
    with tempfile.TemporaryDirectory() as name:
        if FASHION.exists():
            print_table(list(ten_classes(Path(name), quick)))
        if A9A.exists() and installed("fairlearn"):
            print_table(parity(Path(name), quick))


if __name__ == "__main__":
    main()
