"""The files in a folder. docs/run-folder.md and docs/sweeps.md describe them."""

from pathlib import Path

SPEC, CHECKPOINTS, REPORT = "spec.toml", "checkpoint", "report.html"

# Of a run:
RUN_MANIFEST, IDENTITY, NETWORK = "run.json", "identity.json", "network.npz"
HISTORY, SOLUTION, MODEL = "history.csv", "solution.npz", "model.json"
# What `Block.files` may give: the state_dicts of a PyTorch run.
BLOCK_FILES = "minimiser.safetensors", "maximiser.safetensors", "enclosing.safetensors"
PROGRESS = "job.json"  # of its SLURM job

# Of a sweep:
SWEEP_MANIFEST, CELLS = "sweep.json", "cells.json"
TRIALS, UNFINISHED = "trials", "unfinished.npz"
RESULTS, HISTORIES = "results.csv", "histories.csv"


def is_sweep(folder: Path) -> bool:
    return (folder / SWEEP_MANIFEST).is_file()


def checkpoint_at(folder: Path, step: int) -> Path:
    return folder / CHECKPOINTS / f"step-{step:013}.npz"


def checkpoints(folder: Path) -> list[Path]:
    """The newest first."""
    return sorted((folder / CHECKPOINTS).glob(f"step-{'[0-9]' * 13}.npz"), reverse=True)


def saved_step(folder: Path) -> int:
    return max((int(path.stem.removeprefix("step-")) for path in checkpoints(folder)), default=0)
