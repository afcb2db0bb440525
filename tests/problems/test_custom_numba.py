"""numba gradients: the same run as in Python, with no Python in the step."""

import gc
import sys
import weakref
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np
import pytest
from numba import njit

import dolmpi as dm
from dolmpi.comm.world import World
from dolmpi.problems import jitted
from dolmpi.runtime.run import Run
from dolmpi.spec.spec import Spec

DIRECTED = dm.Network(np.array([[0.7, 0.2, 0.5], [0.3, 0.3, 0.0], [0.0, 0.5, 0.5]]))


class Own(NamedTuple):
    targets: np.ndarray
    breaks_below: float = -np.inf
    shrinks_below: float = -np.inf


@njit
def sample(rng, own):
    return own, own.targets[rng.integers(0, len(own.targets))] + rng.standard_normal()


@njit
def grad_x(x, y, batch):
    own, target = batch
    if x[0, 0] < own.breaks_below:
        raise ArithmeticError("too far")
    gradient = np.empty((1 if x[0, 0] < own.shrinks_below else 3, 2)).T  # not in C's order
    for i, j in np.ndindex(gradient.shape):
        gradient[i, j] = x[i, j] - target + y[i] * j
    return gradient


@njit
def grad_y(x, y, batch, out):
    for i in range(2):
        out[i] += x[i, 1] + 2 * x[i, 2] - y[i] + batch[1]


def plain_grad_y(x, y, batch):
    return x[:, 1] + 2 * x[:, 2] - y + batch[1]


def problem(plain=(), **faults):
    def agent(k):
        functions = grad_x, grad_y, sample
        if k in plain:
            functions = grad_x.py_func, plain_grad_y, sample.py_func
        own = Own(np.arange(k + 2.0), **faults if k == 1 else {})
        return dm.Local(*functions, data=own, rows=k + 1)

    return dm.Custom(agent, np.arange(20, 26).reshape(2, 3), [1, 2])


def solve(problem, algorithm=None, network=DIRECTED, **options):
    return dm.solve(problem, algorithm, network, **{"steps": 40, "verbose": False} | options)


@pytest.mark.parametrize(
    "algorithm", [dm.DOL(), dm.DAGDA(0.05), dm.DMHSGD(0.05)], ids=lambda a: a.kind
)
def test_both_paths_give_the_same_bits(algorithm, capsys):
    notes = {
        (): "gradients run compiled",
        (1,): "gradients run in Python for 1 of 3 agents: agent 1's grad_x is not a numba function",
        (0, 1, 2): "gradients run in Python: agent 0's",
    }
    iterates = []
    for plain, note in notes.items():
        iterates.append(solve(problem(plain), algorithm, verbose=True).iterates)
        assert note in capsys.readouterr().err
    np.testing.assert_array_equal(iterates, [iterates[0]] * 3)
    assert [len(function.signatures) for function in (sample, grad_x, grad_y)] == [1, 1, 1]


def test_the_monitor_uses_up_no_samples():
    often, seldom = (solve(problem(), every=1, evaluate_every=n) for n in (1, 40))
    np.testing.assert_array_equal(often.iterates, seldom.iterates)
    assert np.isfinite(often.history["stationarity"]).all()


def test_steps_enter_no_python_and_randomness_is_restored():
    with ExitStack() as cleanup:
        run = Run(Spec(problem(), dm.DOL(0.05), DIRECTED), World(), cleanup)

        def python_calls(steps):
            calls, sizes, before = [], np.full((steps, 2), 0.05), sys.getprofile()
            sys.setprofile(lambda *event: calls.append(event))
            run.program.run(sizes)
            sys.setprofile(before)
            return len(calls)

        python_calls(1)
        saved, rows = run.block.state(), {k: v.copy() for k, v in run.program.state().items()}
        few, reached = python_calls(5), run.program.points().copy()
        assert python_calls(500) == few
        run.block.restore(saved)
        for name, live in run.program.state().items():
            live[:] = rows[name]
        python_calls(5)
        np.testing.assert_array_equal(run.program.points(), reached)


def test_faults_in_a_compiled_step_name_the_agent():
    with pytest.raises(ArithmeticError, match="too far") as caught:
        solve(problem(breaks_below=15.0), dm.DOL(0.05))
    assert caught.value.__notes__ == ["raised by agent 1"]
    with pytest.raises(dm.InputError, match="agent 1: grad_x returned an array that does not"):
        solve(problem(shrinks_below=15.0), dm.DOL(0.05))


def test_no_users_type_reaches_a_cached_kernel():
    solve(problem())
    assert jitted._answer.signatures
    assert "Own" not in str(jitted._answer.signatures)


def test_closures_scalars_float32_and_declared_signatures(capsys):
    pull = njit("f4(f4, f4, none)")(lambda x, y, _: x - y)

    def agent(k):
        own = np.array([k + 1.0])
        return dm.Local(njit(lambda x, y, _: x - own[0]), pull)

    problem = dm.Custom(agent, np.float32(0), np.float32(0))
    result = solve(problem, network=dm.Network("ring", agents=2), steps=100, verbose=True)
    assert "gradients run compiled" in capsys.readouterr().err
    assert (result.x, result.y) == pytest.approx((1.5, 1.5), rel=1e-5)
    assert result.x.dtype == np.float32


def test_data_that_a_call_cannot_take_falls_back(capsys):
    gradient = njit(lambda x, y, scale: scale * (x - 1))
    local = dm.Local(gradient, gradient, data=np.float32(2))
    assert solve(dm.Custom(lambda k: local, 3, 0), dm.DOL(0.2), steps=99, verbose=True).x < 1.0001
    assert "in Python: agent 0's data is not arrays" in capsys.readouterr().err


def test_only_the_latest_kernels_keep_a_closures_arrays():
    held = []

    def agent(k):
        held.append(weakref.ref(targets := np.ones(2)))
        return dm.Local(njit(lambda x, y, _: x - targets[0]), njit(lambda x, y, _: -y))

    result = dm.solve(dm.Custom(agent, 0.0, 0.0), dm.DOL(0.2), steps=200, verbose=False)
    assert jitted._kernel.cache_info().maxsize
    jitted._kernel.cache_clear()
    for _ in range(3):  # numba's finalisers let go of one layer at a time
        gc.collect()
    assert result.x == pytest.approx(1) and held[0]() is None
