"""Economic dispatch: 30 towns meet their joint demand at the least cost, and send only a price."""

import numpy as np

import dolmpi as dm

TOWNS = 30
rng = np.random.default_rng(0)
steepness, base_cost = rng.uniform(0.5, 2, TOWNS), rng.uniform(1, 9, TOWNS)
capacity, demand = rng.uniform(1, 4, TOWNS), rng.uniform(0.5, 2.5, TOWNS)


def town(k):
    """J_k = steepness power^2 / 2 + base_cost power + price (demand - power)."""

    def gradients(power, price, batch):
        return steepness[k] * power + base_cost[k] - price, demand[k] - power

    return dm.Local(gradients=gradients, sets={"power": dm.Box(0, capacity[k])})


variables = {"power": dm.Variable(0.0, private=True), "price": dm.Variable(0.0, maximise=True)}
problem = dm.Custom(town, variables=variables)


def solve(**options):
    network = dm.Network("ring", agents=TOWNS)
    return dm.solve(problem, dm.DOL(0.1, exact_diffusion=True), network, tol=1e-9, **options)


if __name__ == "__main__":
    answer = solve().variables
    print(f"price {answer['price']:.4f}, supply {answer['power'].sum():.4f} of {demand.sum():.4f}")
