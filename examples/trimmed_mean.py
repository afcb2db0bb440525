"""One of seven agents lies about its iterate. A trimmed mean of the messages withstands it."""

from dataclasses import dataclass

import numpy as np

import dolmpi as dm

SOLUTION = np.array([1.0, -2.0]), np.array([3.0, 0.5])


def trimmed_mean(own, messages, weights):
    """In each entry, without the largest and the smallest that the others sent."""
    return np.vstack([own, np.sort(messages, axis=0)[1:-1]]).mean(axis=0)


@dataclass(frozen=True)
class WithALiar(dm.Algorithm):
    trims: bool = dm.option(True, "or else combine as usual")

    def step(self, s: dm.Step, z: dm.Vector) -> dm.Vector:
        adapted = z - s.mu * s.field(z)
        is_liar = s.agent < 1
        sent = s.where(is_liar, 100 * s.random(like=z), adapted)
        mixed = s.aggregate(trimmed_mean, sent) if self.trims else s.combine(sent)
        return s.where(is_liar, adapted, mixed)


def agent(k):
    """Their gradients differ, and all vanish at the solution."""
    bend, (best_x, best_y) = 1 + k / 7, SOLUTION
    return dm.Local(
        lambda x, y, _: bend * (x - best_x) + (y - best_y),
        lambda x, y, _: (x - best_x) - bend * (y - best_y),
    )


problem = dm.Custom(agent, np.zeros(2), np.zeros(2), solution=SOLUTION)


def solve(trims=True, **options):
    network = dm.Network("complete", agents=7)
    return dm.solve(problem, WithALiar(0.1, trims=trims), network, steps=300, **options)


if __name__ == "__main__":
    for trims in (True, False):
        print(f"trims = {trims}: mse {solve(trims, verbose=False).metrics['mse']:.2g}")
