import numpy as np
import pytest
from scipy.sparse import csr_array

import dolmpi as dm
from dolmpi.network import gap, links

AGENTS = 200
EACH, HALF = np.arange(AGENTS), AGENTS // 2


def weighed(speakers, listeners, directed=False):
    graph = links.Graph.of(AGENTS, speakers, listeners, directed)
    return links.weigh(graph, "averaging" if directed else "metropolis").sparse()


def expander():
    """The links of a well-connected graph on the first half of the agents."""
    chords = np.random.default_rng(0).integers(HALF, size=2 * HALF)
    return np.tile(EACH[:HALF], 3), np.r_[(EACH[:HALF] + 1) % HALF, chords]


def flipping_ring():
    """Its slowest disagreement changes sign in each round."""
    shift = np.roll(np.eye(AGENTS), 1, axis=0)
    return csr_array(1e-6 * np.eye(AGENTS) + (0.5 - 5e-7) * (shift + shift.T))


ONE, OTHER = expander()
GRAPHS = {
    **{name: name for name in ("grid", "star", "directed-ring", "one-peer-exponential")},
    "tree": weighed((EACH[1:] - 1) // 2, EACH[1:]),
    "barbell": weighed(np.r_[ONE, ONE + HALF, 0], np.r_[OTHER, OTHER + HALF, HALF]),
    "lollipop": weighed(np.r_[ONE, EACH[HALF:] - 1], np.r_[OTHER, EACH[HALF:]]),
    "two-speed ring": weighed(np.r_[EACH, ONE[:50]], np.r_[EACH + 1, ONE[:50] + 2] % AGENTS, True),
    "matchings": [weighed(EACH[:-1:2], EACH[1::2]), weighed(EACH[1:-1:2], EACH[2::2])],
    "star and ring": ["star", "ring"],
    "flipping ring": flipping_ring(),
}


@pytest.mark.parametrize("method", ["any", "factors", "factors and GMRES"])
@pytest.mark.parametrize("name", GRAPHS)
def test_sparse_methods_find_the_dense_eigenvalue(name, method, monkeypatch):
    network = dm.Network(GRAPHS[name], agents=AGENTS)
    turns = network.A.reshape(-1, AGENTS, AGENTS)
    second = np.sort(abs(np.linalg.eigvals(np.linalg.multi_dot([np.eye(AGENTS), *turns]))))[-2]
    monkeypatch.setattr(gap, "_DENSE_AGENTS", 0)
    if method != "any":
        monkeypatch.setattr(gap._Cycle, "arnoldi", lambda _: None)
    if method == "factors and GMRES":
        monkeypatch.setattr(gap, "_WIDEST_FACTORED", 10)
    assert network.spectral_gap == pytest.approx(1 - second ** (1 / len(turns)), rel=0.01)


@pytest.mark.parametrize(
    ("graph", "exact"),
    [
        ("path", 4 / 3 * np.sin(np.pi / 40_000) ** 2),
        ("ring", 4 / 3 * np.sin(np.pi / 20_000) ** 2),
        ("directed-ring", 2 * np.sin(np.pi / 40_000) ** 2),
        ("star", 1 / 20_000),
    ],
)
def test_tiny_gaps_of_large_networks_match_their_formulas(graph, exact):
    assert dm.Network(graph, agents=20_000).spectral_gap == pytest.approx(exact, rel=1e-3, abs=0)
