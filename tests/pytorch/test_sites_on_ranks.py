"""Objectives, validation and the image examples on real ranks."""

import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from launching import launch, mpirun

pytest.importorskip("torch")

ROOT = Path(__file__).parents[2]
ENVIRONMENT = {"PYTHONPATH": os.pathsep.join(map(str, [ROOT / "tests", ROOT]))}

pytestmark = pytest.mark.system
needs_images = pytest.mark.skipif(
    not Path("/usr/share/datasets/fashion-mnist").is_dir(),
    reason="Debian's dataset-fashion-mnist is not installed",
)

VALIDATED = """
import sys, numpy as np
from torch_cases import contents, dm, nn, shard, shuffling, torch

def problem():
    torch.manual_seed(0)
    model, worst = nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 1)), dm.WorstGroup(2)
    def loss(rows):
        return worst((model(rows) - (3 if model.training else 1)).square(), rows[:, 0] > 1)
    return dm.Torch(model, worst, loss, shuffling, validation=lambda k: [shard(k)] * k,
                    optimizer=lambda: torch.optim.Adam(model.parameters(), 0.1))

options = {"network": dm.Network("ring", agents=3), "evaluate_every": 4, "verbose": False}
own = problem()
if sys.argv[1] == "whole":
    result = dm.solve(own, steps=30, **options)
    dm.solve(problem(), steps=18, out="broken", **options)
else:
    result = dm.resume("broken", own, steps=30, verbose=False)
np.savez(f"{sys.argv[1]}{result.hosted.start}", contents(own), result.best_step, **result.sites)
"""

OWN_LOOP = """
import torch, dolmpi as dm
from mpi4py.MPI import COMM_WORLD as world

point, worst = torch.zeros(1, requires_grad=True), dm.WorstGroup(2)
rows = torch.tensor([[1.0, 3.0], [-1.0] * 6][world.rank])
optimizer = dm.Optimizer(torch.optim.SGD([point], 0.05), worst, rows=len(rows))
for _ in range(800):
    optimizer.zero_grad()
    worst((point - rows).square(), world.rank).backward()
    optimizer.step()
with optimizer.centroid():
    world.rank or print(point.item())
"""


def test_two_ranks_resume_to_one_process_best_model(tmp_path):
    for launcher, name in ([], "whole"), (mpirun(2), "resumed"):
        done = launch(
            *launcher, sys.executable, "-c", VALIDATED, name, cwd=tmp_path, env=ENVIRONMENT
        )
        assert done.returncode == 0, done.stderr
    expected = dict(np.load(tmp_path / "whole0.npz"))
    assert 0 < expected["arr_1"] < 18
    np.testing.assert_equal([dict(np.load(own)) for own in tmp_path.glob("res*")], [expected] * 2)


def test_the_worst_site_in_ones_own_loop():
    """(x - 2)^2 + 1 meets (x + 1)^2 at x = 2/3."""
    done = launch(*mpirun(2), sys.executable, "-c", OWN_LOOP)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout) == pytest.approx(2 / 3, abs=0.01)


@needs_images
def test_the_worst_site_example_serves_every_site():
    done = launch(*mpirun(4), sys.executable, ROOT / "examples/worst_site.py", "--steps", 400)
    accuracies = list(map(float, re.findall(r"([\d.]+)% right", done.stdout)))
    assert len(accuracies) == 4 and min(accuracies) > 70, done.stdout + done.stderr


@needs_images
def test_the_image_gan_draws_its_picture(tmp_path):
    script = ROOT / "examples/image_gan.py"
    done = launch(*mpirun(4), sys.executable, script, "--steps", 20, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "image_gan.png").read_bytes().startswith(b"\x89PNG")
