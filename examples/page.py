"""PAGE (Li, Bao, Zhang and Richtarik, 2021): a large batch now and then, and else a correction.

Each agent tosses its own coin, and takes and pays for only the gradients of its own branch.
"""

from dataclasses import dataclass

import dolmpi as dm


@dataclass(frozen=True)
class PAGE(dm.Algorithm):
    chance: float = dm.option(0.1, "of a large batch", above=0, at_most=1)
    large: int = dm.option(50, "samples in it", at_least=1)

    def step(self, s: dm.Step, z: dm.Vector) -> dm.Vector:
        old, before = s.memory("estimate"), s.previous("previous", z)
        estimate = s.when(
            s.maximum(s.random() < self.chance, s.number < 1),
            lambda: s.repeat(self.large, lambda mean: mean + s.field(z) / self.large, 0 * z),
            lambda: old + s.field((1, z), (-1, before)),
        )
        return self.descend(s, z, s.keep(old, estimate))


problem = dm.NonconvexPL(noise=0.5)


def solve(**options):
    network = dm.Network("ring", agents=5)
    return dm.solve(problem, PAGE(0.02, tracking=True), network, steps=600, **options)


if __name__ == "__main__":
    solve()
