"""The jobs of skewed_sites.py: Fashion-MNIST at 14 x 14, dealt out to sites by class."""

import gzip
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy, softplus

import dolmpi as dm

FOLDER = Path("/usr/share/datasets/fashion-mnist")  # Debian's dataset-fashion-mnist
BATCH, NOISE, GAP = 32, 16, 0.02


class Setting(NamedTuple):
    classes: list[list[int]]  # of each site
    network: Callable[[int], nn.Module]  # a classifier with so many outputs
    critic: Callable[[], nn.Module]
    rare: int  # the class that the AUC job looks for
    wanted: list[int]  # the classes that the fairness job accepts


def cnn(outputs):
    first = nn.Conv2d(1, 8, 4, stride=2, padding=1), nn.LeakyReLU(0.2)
    second = nn.Conv2d(8, 16, 3, stride=2, padding=1), nn.LeakyReLU(0.2)
    return nn.Sequential(*first, *second, nn.Flatten(), nn.Linear(256, outputs))


def mlp(outputs):
    first = nn.Flatten(), nn.Linear(196, 64), nn.LayerNorm(64), nn.GELU()
    return nn.Sequential(*first, nn.Linear(64, 32), nn.GELU(), nn.Linear(32, outputs))


def shallow_critic():
    return nn.Sequential(nn.Flatten(), nn.Linear(196, 128), nn.LeakyReLU(0.2), nn.Linear(128, 1))


SETTINGS = {
    "first": Setting([[0, 1, 2], [3, 4, 5], [6, 7], [8, 9]], cnn, lambda: mlp(1), 6, [0, 2, 4, 6]),
    "second": Setting([[5, 7, 9], [0, 6], [2, 4], [1, 3, 8]], mlp, shallow_critic, 2, [1, 3, 4, 9]),
}


class Job(NamedTuple):
    model: nn.Module
    maximiser: nn.Module | None
    loss: Callable
    columns: list[torch.Tensor]  # the training data
    sites: torch.Tensor  # of each of its rows
    score: Callable[[], dict[str, float]]  # on the test data
    is_game: bool = False

    def batches(self, site, seed):
        """Endless, from one site's rows."""
        rows = (self.sites == site).nonzero()[:, 0]
        generator = torch.Generator().manual_seed(100 * seed + site)
        while True:
            shuffled = rows[torch.randperm(len(rows), generator=generator)]
            for chosen in shuffled.split(BATCH)[:-1]:
                yield [column[chosen] for column in self.columns]

    def pooled_batches(self, seed):
        """Endless, from all rows, and as large as the four sites' together."""
        generator = torch.Generator().manual_seed(seed)
        while True:
            shuffled = torch.randperm(len(self.sites), generator=generator)
            for chosen in shuffled.split(4 * BATCH)[:-1]:
                yield [column[chosen] for column in self.columns]

    def rows(self, site):
        return int((self.sites == site).sum())


def adam(job, module, **options):
    """With the settings that dm.Torch takes by default."""
    usual = {"lr": 1e-3, "betas": (0.5, 0.999)} if job.is_game else {"lr": 2e-3}
    return torch.optim.Adam(module.parameters(), fused=True, **usual | options)


def train(loss, batches, steps, optimizers, duals=()):
    """A plain loop, with a cosine schedule."""
    schedules = [torch.optim.lr_scheduler.CosineAnnealingLR(each, steps) for each in optimizers]
    for _, batch in zip(range(steps), batches, strict=False):
        for each in (*optimizers, *duals):
            each.zero_grad()
        loss(batch).backward()
        for each in (*optimizers, *duals, *schedules):
            each.step()


@cache
def images(part):
    """Of "train" or "t10k": pixels from -1 to 1, and classes."""
    pixels, classes = (
        np.frombuffer(gzip.decompress((FOLDER / f"{part}-{name}-ubyte.gz").read_bytes()), np.uint8)
        for name in ("images-idx3", "labels-idx1")
    )
    blocks = torch.tensor(pixels[16:]).view(-1, 1, 28, 28).split(5000)
    pooled = torch.cat([nn.functional.avg_pool2d(each.float(), 2) for each in blocks])
    return pooled / 127.5 - 1, torch.tensor(classes[8:]).long()


def dealt(setting, part):
    """Pixels, classes and sites."""
    pixels, classes = images(part)
    site_of = {label: site for site, own in enumerate(setting.classes) for label in own}
    return pixels, classes, torch.tensor([site_of[label] for label in range(10)])[classes]


def classification(setting):
    model, (pixels, classes, sites) = setting.network(10), dealt(setting, "train")

    def score():
        pixels, classes, sites = dealt(setting, "t10k")
        right = (model(pixels).argmax(1) == classes).float()
        return {
            "accuracy": right.mean(),
            "worst site": min(right[sites == k].mean() for k in range(4)),
        }

    def loss(batch):
        return cross_entropy(model(batch[0]), batch[1])

    return Job(model, None, loss, [pixels, classes, sites], sites, score)


def worst_site(setting):
    job, worst = classification(setting), dm.WorstGroup(4)

    def loss(batch):
        return worst(cross_entropy(job.model(batch[0]), batch[1], reduction="none"), batch[2])

    return job._replace(maximiser=worst, loss=loss)


def auc(setting):
    """One class against the rest, thinned to 3% of the rows. One site has all the positives."""
    model, objective = setting.network(1), dm.PairwiseAUC()
    pixels, classes, sites = dealt(setting, "train")
    positive = classes == setting.rare
    kept = ~positive | (positive.cumsum(0) <= 0.03 / 0.97 * (~positive).sum())

    def score():
        pixels, classes = images("t10k")
        scores, positive = model(pixels)[:, 0], classes == setting.rare
        return {"AUC": (scores[positive, None] > scores[~positive]).float().mean()}

    def loss(batch):
        return objective(model(batch[0]), batch[1])

    return Job(model, objective, loss, [pixels[kept], positive[kept].float()], sites[kept], score)


def fairness(setting):
    """Accept four classes. The groups are the dark and the bright half of the images."""
    model, fair = setting.network(1), dm.Fairness(GAP)
    median = images("train")[0].mean((1, 2, 3)).median()

    def columns(part):
        pixels, classes = images(part)
        labels = torch.isin(classes, torch.tensor(setting.wanted)).float()
        return [pixels, labels, (pixels.mean((1, 2, 3)) > median).long()]

    def measured(part):
        pixels, labels, groups = columns(part)
        accepted = torch.cat([model(each)[:, 0] > 0 for each in pixels.split(1000)]).float()
        gap = accepted[groups == 0].mean() - accepted[groups == 1].mean()
        return (accepted == labels).float().mean(), gap.abs()

    def score():
        accuracy, gap = measured("t10k")
        return {"accuracy": accuracy, "gap": measured("train")[1], "test gap": gap}

    def loss(batch):
        return fair(model(batch[0]), *batch[1:])

    return Job(model, fair, loss, columns("train"), dealt(setting, "train")[2], score)


def gan(setting):
    hidden = nn.Linear(NOISE, 96), nn.LayerNorm(96), nn.LeakyReLU(0.2)
    generator = nn.Sequential(*hidden, nn.Linear(96, 196), nn.Tanh(), nn.Unflatten(1, (1, 14, 14)))
    critic = setting.critic()
    pixels, _, sites = dealt(setting, "train")

    def score():
        noise = torch.randn(10_000, NOISE, generator=torch.Generator().manual_seed(0))
        return {"distance": frechet_distance(generator(noise), images("t10k")[0])}

    def loss(batch):
        fake = generator(torch.randn(len(batch[0]), NOISE))
        on_real, on_fake = critic(torch.cat([batch[0], fake])).chunk(2)
        return -(softplus(-on_real) + softplus(on_fake)).mean()

    return Job(generator, critic, loss, [pixels], sites, score, is_game=True)


def frechet_distance(*samples):
    """Squared, between Gaussians fitted to pixels that run from 0 to 1."""
    first, second = (each.flatten(1).double().T / 2 for each in samples)
    cross = torch.linalg.eigvals(first.cov() @ second.cov()).real.clamp(0).sqrt().sum()
    spreads = first.var(1).sum() + second.var(1).sum() - 2 * cross
    return (first.mean(1) - second.mean(1)).square().sum() + spreads


JOBS = {job.__name__: job for job in (classification, worst_site, auc, fairness, gan)}
