"""The files in a folder. docs/run-folder.md and docs/sweeps.md describe them."""

import re
import time
from itertools import count
from pathlib import Path
from typing import NamedTuple

LOCK, PARTIAL, DAMAGED = ".lock", ".partial", ".damaged"


class Series(NamedTuple):
    """Numbered .npz files in a subfolder. Only a name of exactly this pattern is dolmpi's."""

    folder: str
    stem: str

    def files(self, parent: Path, leftovers: bool = False) -> list[Path]:
        """In order. `leftovers` adds those that are half written, or set aside as damaged."""
        endings = [".npz", f".npz{PARTIAL}", DAMAGED] if leftovers else [".npz"]
        pattern = re.compile(f"{self.stem}({'|'.join(map(re.escape, endings))})", re.ASCII)
        return sorted(
            own for own in (parent / self.folder).glob("*") if pattern.fullmatch(own.name)
        )


SPEC, REPORT = "spec.toml", "report.html"

# Of a run:
RUN_MANIFEST, IDENTITY, NETWORK = "run.json", "identity.json", "network.npz"
HISTORY, SOLUTION, MODEL = "history.csv", "solution.npz", "model.json"
# What `Block.files` may give: the state_dicts of a PyTorch run.
BLOCK_FILES = "minimiser.safetensors", "maximiser.safetensors", "enclosing.safetensors"
RUN_FILES = SPEC, IDENTITY, NETWORK, HISTORY, SOLUTION, REPORT  # which every run writes
RUN_CHECKPOINTS = Series("checkpoint", r"step-\d{13}")
PROGRESS = "job.json"  # of its SLURM job

# Of a sweep:
SWEEP_MANIFEST, CELLS = "sweep.json", "cells.json"
RESULTS, HISTORIES, UNFINISHED = "results.csv", "histories.csv", "unfinished.npz"
SWEEP_FILES = SPEC, CELLS, RESULTS, HISTORIES, UNFINISHED, REPORT
TRIALS, TRIAL_CHECKPOINTS = Series("trials", r"\d{6,}"), Series("checkpoint", r"[0-9a-f]{16}-\d+")


def is_sweep(folder: Path) -> bool:
    """Users may keep files of any name in a folder, so one manifest alone does not tell."""
    is_run = (folder / RUN_MANIFEST).is_file() and not (folder / CELLS).is_file()
    return (folder / SWEEP_MANIFEST).is_file() and not is_run


def new_folder(name: str) -> Path:
    stem = f"runs/{name}-{time.strftime('%Y%m%d-%H%M%S')}"
    paths = (Path(f"{stem}-{copy}" if copy > 1 else stem) for copy in count(1))
    return next(path for path in paths if not path.exists())


def checkpoint_at(folder: Path, step: int) -> Path:
    return folder / RUN_CHECKPOINTS.folder / f"step-{step:013}.npz"


def checkpoints(folder: Path) -> list[Path]:
    """The newest first."""
    return RUN_CHECKPOINTS.files(folder)[::-1]


def saved_step(folder: Path) -> int:
    return max((int(path.stem.removeprefix("step-")) for path in checkpoints(folder)), default=0)
