"""A GAN learns eight Gaussians on a circle, although each of four agents holds only two of them.

python examples/gan.py [--seed N] [--picture gan.png]
mpirun -n 4 python examples/gan.py
"""

import argparse
import math

import torch
from torch import nn
from torch.nn.functional import softplus

import dolmpi as dm

AGENTS, MODES, SPREAD = 4, 8, 0.1
NOISE, WIDTH, BATCH = 2, 64, 64
ANGLES = torch.arange(MODES) * 2 * math.pi / MODES
CENTRES = 2 * torch.stack([ANGLES.cos(), ANGLES.sin()], dim=1)


def mlp(inputs: int, outputs: int) -> nn.Module:
    hidden = nn.Linear(inputs, WIDTH), nn.Tanh(), nn.Linear(WIDTH, WIDTH), nn.Tanh()
    return nn.Sequential(*hidden, nn.Linear(WIDTH, outputs))


def real_points(agent: int, count: int) -> torch.Tensor:
    """From modes 2k and 2k + 1, and no others."""
    return CENTRES[2 * agent + torch.randint(2, (count,))] + SPREAD * torch.randn(count, 2)


def loader(agent: int):
    """Any iterable of batches serves as well as a DataLoader."""
    return real_points(agent, 40 * BATCH).split(BATCH)


def coverage(points: torch.Tensor) -> dict[str, float]:
    """A point is good within three standard deviations of a mode, and a mode is covered by good
    points that make up at least half of its fair share."""
    distances, nearest = torch.cdist(points, CENTRES).min(dim=1)
    shares = nearest[distances < 3 * SPREAD].bincount(minlength=MODES) / len(points)
    return {"modes": (shares >= 0.5 / MODES).sum().item(), "good": shares.sum().item()}


def draw(generated: torch.Tensor, path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 3.9), layout="constrained")
    left, right = figure.subplots(1, 2, sharex=True, sharey=True)
    for agent in range(AGENTS):
        left.scatter(*real_points(agent, 500).T, s=3, linewidths=0, label=f"agent {agent}")
    left.legend(loc="center", markerscale=4, frameon=False)
    left.set(title="What each agent holds", aspect="equal", xlim=(-2.7, 2.7), ylim=(-2.7, 2.7))
    right.scatter(*generated.T, s=3, linewidths=0, color="0.2")
    right.set(title="What the generator draws", aspect="equal")
    figure.savefig(path, dpi=90, bbox_inches="tight")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=1500)
    parser.add_argument("--picture", default="gan.png")
    options = parser.parse_args()

    torch.manual_seed(options.seed)
    generator, critic = mlp(NOISE, 2), mlp(2, 1)
    for parameter in critic[0].parameters():
        parameter.data *= 3  # sharp enough from the start to tell neighbouring modes apart

    def fakes(count: int) -> torch.Tensor:
        return generator(torch.randn(count, NOISE))

    def loss(real: torch.Tensor) -> torch.Tensor:
        """The original minimax value. It drops modes less readily than the non-saturating loss."""
        on_real, on_fake = critic(torch.cat([real, fakes(len(real))])).chunk(2)
        return -(softplus(-on_real) + softplus(on_fake)).mean()

    def metrics() -> dict[str, float]:
        return coverage(fakes(2000))

    problem = dm.Torch(generator, critic, loss, loader, metrics=metrics, shared_batch=True)
    algorithm = dm.OptimisticAdam(5e-3, schedule="cosine")
    network = dm.Network("ring", agents=AGENTS)
    result = dm.solve(problem, algorithm, network, steps=options.steps, seed=options.seed)

    if 0 in result.hosted:  # every rank has the trained generator; one draws it
        generated = fakes(2000).detach()
        print("{modes} of 8 modes covered, {good:.0%} good points".format(**coverage(generated)))
        draw(generated, options.picture)


if __name__ == "__main__":
    main()
