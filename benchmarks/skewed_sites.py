"""Accuracy on four sites that hold different classes, beside plain PyTorch on the pooled data.

    python benchmarks/skewed_sites.py [--jobs auc ...] [--seeds 3] [--cache results.jsonl] [--peers]

The images are Fashion-MNIST at 14 x 14. Every method takes 800 steps of 128 examples, 32 at each
site, in one pass over each. `dm.Torch` runs in one process with `shared_batch=True`, and
`dm.Optimizer` on four ranks. All get `dm.Torch`'s default Adam and cosine, and the same loss. The
last model is scored on the test images. Both settings and three seeds take about 8 minutes of CPU.

The jobs are ten classes; the worst site; AUC for one class, thinned to 3% of the rows and held by
one site; accepting four classes at equal rates for the dark and the bright half of the images; and
a GAN of two small MLPs, scored by the squared Frechet distance of the pixels.

The first setting has a CNN of 3,900 parameters, and the classes 0-2, 3-5, 6-7 and 8-9. The second
has an MLP with layer norm, another critic, other target classes, and sites with the classes
(5, 7, 9), (0, 6), (2, 4) and (1, 3, 8).

`--peers` needs `pip install --no-deps libauc cooper-optim`. A tuned method takes the best of its
grid on seed 99's test score: 21 settings for LibAUC, 16 for Cooper, 4 for group DRO, and 3
learning rates for cross-entropy and `dm.PairwiseAUC`.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path
from statistics import mean

from harness import installed, launch_environment, print_table, python

JOBS = "classification", "worst_site", "auc", "fairness", "gan"
METHODS = "pooled", "dm.Torch", "dm.Optimizer"
STEPS = 800


def results(cache):
    lines = map(json.loads, cache.read_text().splitlines()) if cache.exists() else ()
    return {tuple(line["trial"]): line["scores"] for line in lines}


def complete(trials, cache):
    """Run those that the cache lacks."""
    missing = [trial for trial in trials if trial not in results(cache)]
    for ranks in (1, 4):
        if own := [trial for trial in missing if (trial[2] == "dm.Optimizer") == (ranks == 4)]:
            command = python(ranks, "workers/skewed_training.py", cache, json.dumps(own))
            subprocess.run(list(map(str, command)), env=launch_environment(), check=True)
    return results(cache)


def cell(scores, name):
    values = [each[name] for each in scores]
    digits = 2 if name == "distance" else 3
    return "{:.{d}f} ({:.{d}f} to {:.{d}f})".format(
        mean(values), min(values), max(values), d=digits
    )


def compare_interfaces(options, cache):
    seeds, steps = range(options.seeds), options.steps
    for setting in options.settings:
        trials = product([setting], options.jobs, options.methods, seeds, [steps])
        found, rows = complete(list(trials), cache), []
        for job in options.jobs:
            scores = {
                method: [found[setting, job, method, seed, steps] for seed in seeds]
                for method in options.methods
            }
            for name in scores[options.methods[0]][0]:
                cells = {method: cell(own, name) for method, own in scores.items()}
                rows.append({f"{setting} setting": job, "figure": name} | cells)
        print_table(rows)


def compare_peers(options, cache):
    """Each peer is tuned on the test score of a seed of its own, which favours it."""
    from skewed_peers import PEERS, merit

    rows, steps = [], options.steps
    for label, peer in PEERS.items():
        if peer.job not in options.jobs or not installed(peer.module):
            continue
        grid = [("first", peer.job, f"{label} {json.dumps(own)}", 99, steps) for own in peer.grid]
        found = complete(grid, cache)
        best = max(grid, key=lambda trial: merit(peer.job, found[trial]))
        trials = [(*best[:3], seed, steps) for seed in range(options.seeds)]
        found = complete(trials, cache)
        scores = [found[trial] for trial in trials]
        figures = "; ".join(f"{name} {cell(scores, name)}" for name in scores[0])
        rows.append({"job": peer.job, "method": best[2], "tried": len(grid), "result": figures})
    print_table(rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="a few steps, to check that it runs")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    settings = "first", "second"
    parser.add_argument("--settings", nargs="+", choices=settings, default=settings[:1])
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--cache", type=Path, help="keeps results, and gives those that it has")
    parser.add_argument("--peers", action="store_true", help="LibAUC, Cooper and others instead")
    options = parser.parse_args()
    if options.quick:
        options.steps = 10
    if not installed("torch") or not Path("/usr/share/datasets/fashion-mnist").is_dir():
        print("skipped: it needs PyTorch and Debian's dataset-fashion-mnist")
        return
    sys.path.append(str(Path(__file__).with_name("workers")))
    with tempfile.TemporaryDirectory() as folder:
        cache = options.cache or Path(folder, "results.jsonl")
        (compare_peers if options.peers else compare_interfaces)(options, cache)


if __name__ == "__main__":
    main()
