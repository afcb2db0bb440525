"""The jobs of slow_links.py: Fashion-MNIST at four sites, each with 32 examples a step."""

import sys
from functools import cache
from pathlib import Path

import torch
from torch import nn
from torch.nn.functional import cross_entropy

import dolmpi as dm

sys.path.append(str(Path(__file__).parents[2] / "examples"))
import fashion_mnist

BATCH, SITES = 32, 4
OTHER_SITES = torch.tensor([1, 3, 2, 3, 2, 0, 1, 0, 3, 0])  # by class; look-alikes are together

load = cache(fashion_mnist.load)


def mlp():
    return nn.Sequential(nn.Flatten(), nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10))


def cnn():
    first = nn.Conv2d(1, 8, 4, stride=2, padding=1), nn.GELU()
    second = nn.Conv2d(8, 16, 4, stride=2, padding=1), nn.GELU(), nn.Flatten()
    return nn.Sequential(*first, *second, nn.Linear(784, 256), nn.GELU(), nn.Linear(256, 10))


class Job(nn.Module):
    """Its forward pass gives the loss. `worst` is the maximiser, if there is one."""

    def __init__(self, name):
        super().__init__()
        torch.manual_seed(0)
        self.model = cnn() if name == "cnn" else mlp()
        self.worst = dm.WorstGroup(SITES) if name == "worst_site" else None
        self._images, self._classes, sites = load("train")
        others = {"mixed": torch.arange(len(sites)) % SITES, "cnn": OTHER_SITES[self._classes]}
        self._sites = others.get(name, sites)

    def forward(self, rows):
        logits = self.model(fashion_mnist.scaled(self._images[rows]))
        losses = cross_entropy(logits, self._classes[rows], reduction="none")
        return self.worst(losses, self._sites[rows]) if self.worst else losses.mean()

    def share(self, site):
        return float((self._sites == site).float().mean())

    def batches(self, site):
        """Endless row numbers, of one site or, for None, four times as many of all."""
        rows = torch.arange(len(self._sites))
        rows, size = (rows, SITES * BATCH) if site is None else (rows[self._sites == site], BATCH)
        generator = torch.Generator().manual_seed(site or 0)
        while True:
            yield from rows[torch.randperm(len(rows), generator=generator)].split(size)[:-1]

    @torch.no_grad()
    def score(self, weights):
        """The test accuracy of the model with these weights; for min-max, the worst site's."""
        nn.utils.vector_to_parameters(weights, self.model.parameters())
        images, classes, sites = load("t10k")
        logits = torch.cat([self.model(fashion_mnist.scaled(own)) for own in images.split(500)])
        right = (logits.argmax(1) == classes).float()
        by_site = (right[sites == site].mean() for site in range(SITES))
        return round(float(min(by_site) if self.worst else right.mean()), 4)
