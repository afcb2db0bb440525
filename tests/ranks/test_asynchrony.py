"""Asynchronous runs on real ranks, one of which really is slow."""

import time

import numpy as np
import pytest
from stragglers import Linear

import dolmpi as dm

pytestmark = pytest.mark.mpi(min_size=2)

CASE = Linear(agents=5)


def network(**keys):
    return dm.Network("exponential", agents=5, asynchronous=True, **keys)


@pytest.mark.parametrize(("algorithm", "compression"), [(None, None), (dm.DOL(0.1), "8bit")])
def test_simulated_delays_do_not_depend_on_the_ranks(algorithm, compression, alone):
    delayed = network(slow_agents=[1], stalls=0.1, late_messages=0.3, compression=compression)
    spread, single = (
        dm.solve(CASE.problem(), algorithm, delayed, steps=40, comm=comm, verbose=False)
        for comm in (None, alone)
    )
    assert np.array_equal(spread.iterates, single.iterates[spread.hosted])
    assert all(map(np.array_equal, spread.stragglers.values(), single.stragglers.values()))


def test_the_default_solver_goes_on_without_a_slow_gradient():
    """One gradient is held until the run is 20 steps further, past its pauses and a `state`."""
    runs, begun = [], []

    def hold_once(k):
        if k == 4 and runs and runs[0].steps >= 5 and not begun:
            begun.append(runs[0].steps)
            deadline = time.monotonic() + 30
            while runs[0].steps < begun[0] + 20 and time.monotonic() < deadline:
                time.sleep(0.005)

    with dm.start(CASE.problem(hold_once), network=network()) as run:
        runs.append(run)
        run.step(15)
        run.state()
        run.step(5000)
        result = run.result()
    assert result.status == "converged" and CASE.error(result) < 1e-6
    assert result.stragglers["oldest"][4] >= 19


def test_a_checkpoint_holds_the_messages_on_their_way(world, monkeypatch):
    """The last rank stalls in its exchanges. Any share of the tracker that a restore lost or
    doubled would move the solution."""
    from dolmpi.comm.mailbox import Mailbox

    send, stalls = Mailbox.send, iter(np.random.default_rng(0).random(1000) < 0.03)

    def late(*arguments, **keywords):
        time.sleep(0.03 * (world.rank == world.size - 1 and next(stalls, False)))
        send(*arguments, **keywords)

    monkeypatch.setattr(Mailbox, "send", late)
    parts = CASE.problem(), dm.DOL(0.1), network(compression="4bit")
    with dm.start(*parts, tol=1e-7) as run:
        run.step(30)
        state = run.state()
    with dm.start(*parts, tol=1e-7) as run:
        run.restore(state)
        run.step(5000)
        result = run.result()
    assert result.status == "converged" and CASE.error(result) < 1e-6
    assert result.stragglers["late_messages"][4] > 0
