"""A Cournot game: six firms choose quantities, and each knows only its own costs.

It is a variational inequality. Firm k gives the slope of its own loss in its own quantity, and
zero for the others'.
"""

import numpy as np

import dolmpi as dm

TOP_PRICE = 10.0  # the price is this less the total quantity
unit_cost = np.array([1.0, 1.5, 2.0, 2.5, 3.0, 6.0])


def firm(k):
    def gradients(quantities, batch):
        slopes = np.zeros_like(quantities)
        slopes[k] = unit_cost[k] - (TOP_PRICE - quantities.sum()) + quantities[k]
        return slopes

    return dm.Local(gradients=gradients)


problem = dm.Custom(firm, x0=np.zeros(len(unit_cost)), x_set=dm.Box(lower=0))


def solve(**options):
    network = dm.Network("ring", agents=len(unit_cost))
    return dm.solve(problem, network=network, **options)


if __name__ == "__main__":
    print(solve().x.round(4))
