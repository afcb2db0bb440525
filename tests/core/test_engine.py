import gc
import tracemalloc
import weakref
from contextlib import ExitStack
from dataclasses import dataclass
from typing import NamedTuple

import cases
import numpy as np
import pytest
from numba import njit
from reference import Recursion, directed_matrix, perron
from scipy import stats

import dolmpi as dm
from dolmpi.comm.world import World
from dolmpi.engine.draws import normal, root_key, subkey, uniform
from dolmpi.engine.jit.calls import Call
from dolmpi.engine.jit.frames import Cycle
from dolmpi.problems.base import Block
from dolmpi.runtime.run import Run
from dolmpi.spec.spec import Spec


class Mixed(NamedTuple):
    flag: bool
    table: np.ndarray
    scale: float
    key: np.uint64


@njit
def copy_arguments(out, count, mixed, other_flag, last):
    if count < 0:
        raise ValueError("negative")
    out[0], out[1], out[2], out[3] = count, mixed.flag, mixed.table[1, 2], mixed.scale
    out[4], out[5], out[6] = mixed.key >> 60, other_flag, last


def test_a_call_passes_every_kind_of_argument_and_its_exceptions():
    out = np.zeros(7)
    mixed = Mixed(
        True, np.arange(24, dtype=np.float32).reshape(3, 8)[:, ::2], 0.5, np.uint64(2**63)
    )
    Cycle([[Call(copy_arguments, out, 3, mixed, False, -1.5)]]).run(0, 1)
    assert out.tolist() == [3, 1, 12, 0.5, 8, 0, -1.5]
    with pytest.raises(ValueError, match="negative"):
        Cycle([[Call(copy_arguments, out, -1, mixed, False, 0.0)]]).run(0, 1)


@njit
def draw(key, streams, length):
    out = np.empty((2, streams, length))
    for stream in range(streams):
        for place in range(length):
            out[0, stream, place] = normal(subkey(key, stream), place)
            out[1, stream, place] = uniform(subkey(key, stream), place)
    return out


def test_draws_have_their_distributions_and_are_independent():
    normals, uniforms = draw(root_key(0, 0), 100_000, 20)
    assert stats.kstest(uniforms[:10_000].ravel(), "uniform").pvalue > 0.01
    edges = np.r_[-np.inf, np.linspace(-4.2, 4.2, 85), np.inf]  # past the ziggurat's tail
    expected = np.diff(stats.norm.cdf(edges)) * normals.size
    assert stats.chisquare(np.histogram(normals, edges)[0], expected).pvalue > 0.01
    neighbours = np.hstack([normals[1:], normals[:-1]])
    assert abs(np.corrcoef(neighbours.T) - np.eye(40)).max() < 5 / np.sqrt(len(normals))


@dataclass(frozen=True)
class Clipped(dm.Algorithm):
    limit: float = 0.5

    def step(self, s, z):
        field = s.apply(lambda g: np.clip(g, -self.limit, self.limit), s.field(z))
        older = s.previous("older", s.previous("old", field))
        return s.combine(z - s.mu * (field + older) / 2)


def test_a_users_algorithm_with_numpy_and_a_longer_memory():
    matrix = directed_matrix()
    result = dm.solve(cases.problem(), Clipped(0.1), matrix, steps=9, verbose=False)
    recursion, fields = Recursion(None, perron(matrix), noise=0.2), []
    z = recursion.z
    for step in range(9):
        fields.append(np.clip(recursion.sampled()(z), -0.5, 0.5))
        z = matrix.T @ (z - 0.1 * (fields[-1] + fields[max(step - 2, 0)]) / 2)
    np.testing.assert_allclose(result.iterates, z, rtol=0, atol=1e-14)


def iterate(rule, steps=4, **keys):
    """One agent's (x, y) after that many steps of size 0.5 from (1, 1)."""
    algorithm = type("Own", (dm.Algorithm,), {"step": staticmethod(rule)})(0.5)
    problem = dm.Bilinear(size=1, x0=1, y0=1, **keys)
    return dm.solve(problem, algorithm, steps=steps, verbose=False).iterates[0].tolist()


def keeps_half(s, z):
    memory = s.memory("half", start=z)
    s.keep(memory, z.x)
    return z + memory


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        (keeps_half, [8, 2]),
        (lambda s, z: 2 * z.x, [16, 0]),
        (lambda s, z: z + s.apply(lambda a: np.multiply(a, 2, out=a), z), [81, 81]),
        (lambda s, z: z + -s.mu / 2 * (s.mu * z), [(7 / 8) ** 4] * 2),
    ],
)
def test_unusual_steps(rule, expected):
    assert iterate(rule) == expected


@pytest.mark.parametrize(
    ("rule", "keys", "message"),
    [
        (lambda s, z: z + s.memory("lost"), {}, "never calls keep for its memory 'lost'"),
        (lambda s, z: s.apply(np.linalg.norm, z), {}, "a row for each agent"),
        (lambda s, z: s.field(z, players="both"), {}, "unknown players"),
        (lambda s, z: s.project(z.x) + z.y, {"y_set": dm.Ball()}, "y has a constraint set"),
    ],
)
def test_mistaken_steps_are_refused(rule, keys, message):
    with pytest.raises(dm.InputError, match=message):
        iterate(rule, **keys)


@pytest.mark.parametrize("key", [{"tracking": True}, {"exact_diffusion": True}, {"storm": 0.5}])
def test_a_key_that_the_step_ignores_is_refused(key):
    with pytest.raises(dm.InputError, match=f"Clipped ignores {next(iter(key))}"):
        dm.solve(dm.Bilinear(), Clipped(0.1, **key))


def test_options_without_the_decorator_are_refused():
    class Bare(dm.DOL):
        pull: float = dm.option(0.1)

    with pytest.raises(dm.InputError, match="needs @dataclass"):
        Bare()


def test_steps_allocate_nothing():
    spec = Spec(dm.Bilinear(size=50_000), dm.DOL(0.1, tracking=True), dm.Network(agents=3))
    with ExitStack() as cleanup:
        run = Run(spec, World(), cleanup)
        run.recorder.every[0] = 100  # nothing here empties the buffer of records
        program, sizes = run.program, np.full((5, 2), 0.1)
        program.run(sizes)
        tracemalloc.start()
        cleanup.callback(tracemalloc.stop)
        program.run(sizes)
        assert tracemalloc.get_traced_memory()[1] < 10_000  # one vector is 2,400,000 bytes


class Constant(Block):
    """Writes its gradient once, and so has no op that holds the buffer."""

    noisy, evaluation_cost = False, 0.0

    def gradients(self, queries):
        queries[0].out[:] = 1
        self.buffer = weakref.ref(queries[0].out.base)
        return []


def test_a_buffer_that_sums_know_only_by_its_address_stays_alive():
    def build(self, site):
        return Constant(self, site, np.zeros((1, 1)), np.zeros((1, 1)))

    spec = Spec(type("Own", (dm.Problem,), {"build": build})(), dm.DGDA(0.5), dm.Network(agents=1))
    with ExitStack() as cleanup:
        run = Run(spec, World(), cleanup)
        gc.collect()
        assert run.block.buffer() is not None
        run.program.run(np.full((4, 2), 0.5))
        assert run.program.points().tolist() == [[-2, 2]]
