"""What `compression="auto"` chooses for a given link and gradient."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import dolmpi as dm
from dolmpi.comm.link import Link
from dolmpi.comm.world import World
from dolmpi.problems.site import Site
from dolmpi.runtime import automatic

NETWORK = dm.Network("ring", agents=4, compression="auto")


class FirstOfFour(World):
    size = 4


def choice(size, link, gradient):
    """0 for no compression, and then ever fewer bytes."""
    block = dm.Bilinear(size=size).build(Site(FirstOfFour(), NETWORK.perron, "pooled", 0))
    networks = automatic.candidates(NETWORK, dm.DOL(), block)
    return networks.index(automatic.choose(networks, dm.DOL(), block, link, gradient)[0])


def test_it_compresses_only_where_bytes_take_the_time():
    assert choice(10_000, Link(1e-4, 1e6), gradient=1e-4) == 2
    assert choice(10_000, Link(1e-4, 1e6), gradient=10) == 0
    assert choice(10, Link(0.05, 1e6), gradient=1e-4) == 0


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.floats(-5, -1), st.floats(4, 8), st.floats(-5, 0))
def test_a_slower_link_never_gets_more_bytes(latency, rate, gradient):
    latency, rate, gradient = np.power(10, [latency, rate, gradient])
    slower, faster = (choice(1000, Link(latency, own), gradient) for own in (rate / 3, rate))
    assert slower >= faster


def test_timing_the_gradient_leaves_the_samples_as_they_were(monkeypatch):
    def agent(k):
        return dm.Local(
            gradients=lambda x, y, noise: (x - k + y + noise, x - y),
            sample=lambda rng: rng.normal(),
        )

    monkeypatch.setattr("dolmpi.runtime.assembly.slow_link", lambda world: Link(1, 1))
    timed, plain = (
        dm.solve(dm.Custom(agent, 0.0, 0.0), dm.DOL(0.1), network, steps=5, verbose=False)
        for network in (NETWORK, NETWORK.changed(compression=None))
    )
    np.testing.assert_array_equal(timed.iterates, plain.iterates)
