"""A GAN with spectral normalisation learns to draw clothes, from sites with 2 or 3 kinds each.

mpirun -n 4 python examples/image_gan.py [--picture image_gan.png]
"""

import argparse
from pathlib import Path

import torch
from fashion_mnist import CLASSES, FOLDER, load, scaled
from torch import nn
from torch.nn.functional import softplus
from torch.nn.utils.parametrizations import spectral_norm
from torch.utils.data import DataLoader

import dolmpi as dm

NOISE = 32

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("--steps", type=int, default=1500)
parser.add_argument("--data", type=Path, default=FOLDER)
parser.add_argument("--picture", default="image_gan.png")
options = parser.parse_args()

torch.manual_seed(0)
generator = nn.Sequential(
    *(nn.Linear(NOISE, 784), nn.Unflatten(1, (16, 7, 7)), nn.GroupNorm(1, 16), nn.ReLU()),
    *(nn.ConvTranspose2d(16, 16, 4, stride=2, padding=1), nn.GroupNorm(1, 16), nn.ReLU()),
    *(nn.ConvTranspose2d(16, 1, 4, stride=2, padding=1), nn.Tanh()),
)
critic = nn.Sequential(
    *(spectral_norm(nn.Conv2d(1, 16, 4, stride=2, padding=1)), nn.LeakyReLU(0.2)),
    *(spectral_norm(nn.Conv2d(16, 16, 4, stride=2, padding=1)), nn.LeakyReLU(0.2)),
    *(nn.Flatten(), spectral_norm(nn.Linear(784, 64)), nn.LeakyReLU(0.2)),
    spectral_norm(nn.Linear(64, 1)),
)
images, _, sites = load("train", options.data)


def fakes(count: int) -> torch.Tensor:
    return generator(torch.randn(count, NOISE))


def loss(real: torch.Tensor) -> torch.Tensor:
    on_real, on_fake = critic(torch.cat([scaled(real), fakes(len(real))])).chunk(2)
    return -(softplus(-on_real) + softplus(on_fake)).mean()


def loader(site: int) -> DataLoader:
    return DataLoader(images[sites == site], 16, shuffle=True)


def draw(path: str) -> None:
    from matplotlib.figure import Figure

    held = torch.cat([scaled(images[sites == site][:16]) for site in range(len(CLASSES))])
    titles = "What the sites hold, two rows each", "What the generator draws"
    figure = Figure(figsize=(8, 4.3), layout="constrained")
    for axes, shown, title in zip(figure.subplots(1, 2), (held, fakes(64)), titles, strict=True):
        sheet = shown.detach().view(8, 8, 28, 28).transpose(1, 2).reshape(224, 224)
        axes.imshow(sheet, cmap="gray_r", vmin=-1, vmax=1)
        axes.set(title=title, xticks=[], yticks=[])
    figure.savefig(path, dpi=80)


problem = dm.Torch(generator, critic, loss, loader, shared_batch=True)
result = dm.solve(problem, network=dm.Network("ring", agents=len(CLASSES)), steps=options.steps)

if 0 in result.hosted:  # every rank has the trained generator; one draws it
    draw(options.picture)
