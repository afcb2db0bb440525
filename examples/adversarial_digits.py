"""Adversarial training on scikit-learn's digits, beside plain training, over four agents.

python examples/adversarial_digits.py
mpirun -n 4 python examples/adversarial_digits.py

The maximiser is a perturbation of each batch, so it lives inside the loss and is never exchanged.
"""

import torch
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from torch import nn
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, TensorDataset

import dolmpi as dm

AGENTS, STEPS = 4, 200
RADIUS = 0.15  # how far each pixel, from 0 to 1, may move

pixels, digits = load_digits(return_X_y=True)
train_x, test_x, train_y, test_y = train_test_split(
    torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(digits), random_state=0
)


def loader(agent: int) -> DataLoader:
    shard = TensorDataset(train_x[agent::AGENTS], train_y[agent::AGENTS])
    return DataLoader(shard, batch_size=48, shuffle=True, drop_last=True)


def attacked(model: nn.Module, x: torch.Tensor, y: torch.Tensor, steps: int) -> torch.Tensor:
    """Projected gradient ascent from a random start (Madry and others, 2018)."""
    low, high = (x - RADIUS).clamp(min=0), (x + RADIUS).clamp(max=1)
    x = low + (high - low) * torch.rand_like(x)
    for _ in range(steps):
        (slope,) = torch.autograd.grad(cross_entropy(model(x.requires_grad_()), y), x)
        x = (x.detach() + 2.5 * RADIUS / steps * slope.sign()).clamp(low, high)
    return x


def train(attack_steps: int) -> dm.Result:
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))

    def loss(batch: list[torch.Tensor]) -> torch.Tensor:
        x, y = batch
        return cross_entropy(model(attacked(model, x, y, attack_steps) if attack_steps else x), y)

    def accuracies() -> dict[str, torch.Tensor]:
        tests = {"clean": test_x, "robust": attacked(model, test_x, test_y, steps=20)}
        return {name: (model(x).argmax(1) == test_y).float().mean() for name, x in tests.items()}

    problem = dm.Torch(model, None, loss, loader, metrics=accuracies)
    algorithm = dm.OptimisticAdam(0.02, schedule="cosine")
    network = dm.Network("ring", agents=AGENTS)
    return dm.solve(problem, algorithm, network, steps=STEPS, evaluate_every=STEPS, verbose=False)


if __name__ == "__main__":
    for name, attack_steps in (("plain", 0), ("adversarial", 3)):
        result = train(attack_steps)
        if 0 in result.hosted:
            clean, robust = result.metrics["clean"], result.metrics["robust"]
            print(f"{name} training: test accuracy {clean:.1%}, under attack {robust:.1%}")
