"""A CNN that serves its worst site well, where each of four sites has two or three classes.

mpirun -n 4 python examples/worst_site.py [--average] [--out runs/worst]
"""

import argparse
from pathlib import Path

import torch
from fashion_mnist import CLASSES, FOLDER, load, scaled
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset

import dolmpi as dm

HELD_OUT = 4000  # of the training images

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--average", action="store_true", help="lower the mean loss, to compare")
parser.add_argument("--steps", type=int, default=1000)
parser.add_argument("--data", type=Path, default=FOLDER)
parser.add_argument("--out", help="a folder for the run and its best model")
options = parser.parse_args()

torch.manual_seed(0)
model = nn.Sequential(
    *(nn.Conv2d(1, 16, 4, stride=2, padding=1), nn.ReLU()),
    *(nn.Conv2d(16, 16, 4, stride=2, padding=1), nn.ReLU()),
    *(nn.Flatten(), nn.Linear(784, 64), nn.ReLU(), nn.Linear(64, 10)),
)
worst = None if options.average else dm.WorstGroup(len(CLASSES))
data = TensorDataset(*load("train", options.data))


def at_site(site: int, part: slice) -> TensorDataset:
    images, classes, sites = data[part]
    return TensorDataset(*(column[sites == site] for column in (images, classes, sites)))


def loss(batch: list[torch.Tensor]) -> torch.Tensor:
    images, classes, sites = batch
    losses = cross_entropy(model(scaled(images)), classes, reduction="none")
    return worst(losses, sites) if worst else losses.mean()


def measure(batch: list[torch.Tensor]) -> dict[str, torch.Tensor]:
    images, classes, _ = batch
    return {"accuracy": (model(scaled(images)).argmax(1) == classes).float().mean()}


problem = dm.Torch(
    model,
    worst,
    loss,
    lambda site: DataLoader(at_site(site, slice(HELD_OUT, None)), 32, shuffle=True),
    validation=lambda site: DataLoader(at_site(site, slice(HELD_OUT)), 500),
    measure=measure,
)
network = dm.Network("ring", agents=len(CLASSES))
result = dm.solve(problem, network=network, steps=options.steps, out=options.out)

if 0 in result.hosted:  # every rank has the best model; one reports
    print(f"the model of step {result.best_step}, on held-out images:")
    for site, accuracy in enumerate(result.sites["validation_accuracy"]):
        weight = f", weight {worst.dual[site]:.2f}" if worst else ""
        print(f"  site {site}, classes {CLASSES[site]}: {accuracy:.1%} right{weight}")
