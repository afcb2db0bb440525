"""Bytes and seconds to pooled Adam's accuracy over slow links, beside DDP and its peers.

python benchmarks/slow_links.py [--retrain] [--figure docs/slow-links.png]

Four ranks share one link. dolmpi is run to the end on each. For a peer, the steps that it needs
are multiplied by the time of its step on that link, as some would take most of an hour. Those
steps, and the bytes, are kept in slow_links.jsonl. What that lacks is trained first.

It needs root. DiLoCo and Decent-DP are left out without these:

pip install --no-deps decent-dp torchft
pip install loguru opentelemetry-sdk==1.39.1 opentelemetry-exporter-otlp-proto-http==1.39.1
"""

import argparse
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from harness import HERE, figure, installed, launch_environment, print_table, python

STEPS, MARGIN = 3000, 0.015
LINKS = {"400 Mbit/s": (400, 0), "50 Mbit/s": (50, 0), "400 Mbit/s, 20 ms": (400, 20)}
JOBS = "skewed", "worst_site"  # that are timed
AUTO = {"compression": "auto"}
STRONGEST = {"graph": "complete", "compression": "rank8+4bit", "local_steps": 4}
PEERS = {  # the settings that are tried; for min-max, only the first
    "DDP": [{}],
    "PowerSGD": [{"rank": 2}, {"rank": 1}],
    "PowerSGD, accumulating": [
        {"rank": 4, "every": 4, "lr": 0.004},
        {"rank": 2, "every": 4, "lr": 0.004},
        {"rank": 8, "every": 8, "lr": 0.006},
    ],
    "post-local SGD": [{"every": 4, "warm_up": 100}],
    "DiLoCo": [
        {"every": 10, "outer_lr": 1.0, "momentum": 0.7, "lr": 0.001},
        {"every": 30, "outer_lr": 0.7, "momentum": 0.9, "lr": 0.0005},
    ],
    "Decent-DP": [{"topology": "one-peer-exp"}, {"topology": "complete"}],
}
MODULES = {"DiLoCo": "torchft", "Decent-DP": "decent_dp"}


class Curve(NamedTuple):
    settings: dict
    seconds: list[float]
    scores: list[float]

    def reaches(self, target):
        """The seconds from which its score stays at the target."""
        below = [at for at, score in enumerate(self.scores) if score < target]
        return [*self.seconds, math.inf][max(below, default=-1) + 1]


def read(file):
    lines = map(json.loads, file.read_text().splitlines()) if file.exists() else ()
    return {json.dumps(line["trial"]): line for line in lines}


def complete(mode, link, trials, file):
    """Each trial's results, after running those that the file lacks."""
    if missing := [trial for trial in trials if json.dumps(trial) not in read(file)]:
        ranks = python(4, "workers/slow_training.py", mode, file, json.dumps(missing))
        command = ["unshare", "-n", *python(1, "shared_link.py", *link), *ranks]
        quiet = {"RUST_LOG": "error", "TORCH_CPP_LOG_LEVEL": "ERROR", "LOGURU_LEVEL": "ERROR"}
        subprocess.run(list(map(str, command)), env=launch_environment() | quiet, check=True)
    found = read(file)
    return [found[json.dumps(trial)] for trial in trials]


def trained(options, *trials):
    return complete("train", (0, 0), [[*own, options.steps] for own in trials], options.results)


def compare_bytes(options):
    """DDP's bytes depend only on the model's size."""
    rows, (ddp,) = [], trained(options, ("skewed", "DDP", {}))
    for job in options.jobs + ["mixed", "cnn"] * (not options.quick):
        reference = {"mixed": "skewed"}.get(job, job), "pooled Adam", {}
        pooled, own = trained(options, reference, (job, "dolmpi", STRONGEST))
        fewer = ddp["bytes"] * own["parameters"] / ddp["parameters"] / own["bytes"]
        scores = {"pooled Adam": pooled["scores"][-1], "dolmpi": own["scores"][-1]}
        rows.append({"job": job, **{name: f"{score:.2%}" for name, score in scores.items()}})
        rows[-1] |= {"bytes a step": float(own["bytes"]), "times fewer than DDP": fewer}
    print_table(rows)


def curves_on(link, options, targets, file):
    """By job and method. Of a peer's settings, those that reach the target are timed, or else the
    one that comes nearest."""
    peers, curves = [], {}
    for job in options.jobs:
        for method in (name for name in PEERS if installed(MODULES.get(name, "torch"))):
            grid = PEERS[method][: 1 if options.quick or job == "worst_site" else None]
            found = trained(options, *((job, method, own) for own in grid))
            enough = min(targets[job], max(each["scores"][-1] for each in found))
            peers += [each for each in found if each["scores"][-1] >= enough]
    timings = complete("time", link, [each["trial"] for each in peers], file)
    for peer, timing in zip(peers, timings, strict=True):
        (job, method, settings, steps), scores = peer["trial"], peer["scores"]
        seconds = np.linspace(0, steps * timing["step_seconds"], len(scores) + 1)[1:]
        curves.setdefault((job, method), []).append(Curve(settings, seconds.tolist(), scores))
    trials = [[job, "dolmpi", AUTO, options.steps] for job in options.jobs]
    best = {
        (job, "dolmpi"): Curve(AUTO, own["seconds"], own["scores"])
        for job, own in zip(options.jobs, complete("run", link, trials, file), strict=True)
    }
    for (job, method), own in curves.items():
        best[job, method] = min(own, key=lambda curve, job=job: curve.reaches(targets[job]))
    return best


def cell(curve, target, own):
    if (seconds := curve.reaches(target)) == math.inf:
        return f"ends at {curve.scores[-1]:.1%} after {figure(curve.seconds[-1])}"
    return figure(seconds) + f" ({seconds / own.reaches(target):.1f}x)" * (curve is not own)


def compare_times(options, folder):
    pooled = trained(options, *((job, "pooled Adam", {}) for job in options.jobs))
    targets = {own["trial"][0]: own["scores"][-1] - MARGIN for own in pooled}
    links = {
        name: curves_on(LINKS[name], options, targets, folder / f"{name.replace('/', '')}.jsonl")
        for name in options.links
    }
    for job, target in targets.items():
        rows = {}
        for name, curves in links.items():
            for method in (method for own, method in curves if own == job):
                row = rows.setdefault(method, {f"{job}: seconds to {target:.1%}": method})
                row[name] = cell(curves[job, method], target, curves[job, "dolmpi"])
        print_table(list(rows.values()))
    if options.figure:
        draw(links, targets, options.figure)


def draw(links, targets, path):
    from matplotlib.figure import Figure

    page = Figure(figsize=(10.5, 3 * len(targets) + 0.5), layout="constrained")
    grid = page.subplots(len(targets), len(links), sharex="col", sharey="row", squeeze=False)
    for panels, (job, target) in zip(grid, targets.items(), strict=True):
        for panel, (name, curves) in zip(panels, links.items(), strict=True):
            for method, curve in ((key[1], own) for key, own in curves.items() if key[0] == job):
                style = {"c": "black", "lw": 2, "zorder": 3} if method == "dolmpi" else {"lw": 1}
                panel.semilogx(curve.seconds, 100 * np.array(curve.scores), label=method, **style)
            panel.axhline(100 * target, color="grey", linestyle=":", label="pooled Adam - 1.5")
            panel.set(title=name if panel in grid[0] else "", ylim=(100 * target - 13, None))
            panel.set_xlabel("seconds" if panel in grid[-1] else "")
            panel.xaxis.set_major_formatter("{x:g}")
        panels[0].set_ylabel("min-max: worst site, %" if job == "worst_site" else "accuracy, %")
    page.legend(*panel.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    page.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="a few steps, to check that it runs")
    parser.add_argument("--retrain", action="store_true", help="replace the kept accuracies")
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--links", nargs="+", choices=LINKS, default=list(LINKS))
    parser.add_argument("--timings", type=Path, help="a folder that keeps them, and gives them")
    parser.add_argument("--figure", type=Path, help="where to draw accuracy against seconds")
    options = parser.parse_args()
    has_data = installed("torch") and Path("/usr/share/datasets/fashion-mnist").is_dir()
    has_tools = all(map(shutil.which, ("tc", "vde_switch", "wirefilter")))
    if os.geteuid() or not (has_data and has_tools):
        needs = "root, PyTorch, dataset-fashion-mnist, iproute2, vde-switch and vde-wirefilter"
        print(f"skipped: it needs {needs}")
        return
    with tempfile.TemporaryDirectory() as folder:
        options.steps, options.results = STEPS, HERE / "slow_links.jsonl"
        if options.quick:
            options.steps, options.results = 60, Path(folder, "results.jsonl")
            options.jobs, options.links = options.jobs[:1], options.links[:1]
        if options.retrain:
            options.results.unlink(missing_ok=True)
        (timings := options.timings or Path(folder)).mkdir(exist_ok=True)
        compare_bytes(options)
        compare_times(options, timings)


if __name__ == "__main__":
    sys.exit(main())
