"""`compression="auto"`, with a link that is said to be slow, and `dm.Optimizer` on such a link."""

import copy
import tomllib

import numpy as np
import pytest
from launching import torch_on_at_most

import dolmpi as dm
from dolmpi.comm import link

SLOW = link.Link(latency=0.01, rate=100)


@pytest.fixture
def slow(world, monkeypatch):
    if world.size == 1:
        pytest.skip("one rank has no link")
    monkeypatch.setenv("DOLMPI_SHARED_MEMORY", "0")
    monkeypatch.setattr(link, "measure", lambda world: SLOW)


def solve(compression, steps, **options):
    network = dm.Network("ring", agents=5, compression=compression)
    details = dm.Bilinear(size=200), dm.DOL(0.05, tracking=True), network
    return dm.solve(*details, steps=steps, every=10, **options)


def test_on_a_fast_link_auto_changes_nothing(world, capsys):
    automatic = solve("auto", 20)
    assert capsys.readouterr().err.count("the link is fast") == (world.rank == 0)
    np.testing.assert_array_equal(automatic.iterates, solve(None, 20, verbose=False).iterates)


def test_the_choice_is_saved_and_a_resume_repeats_it(world, slow, common_path, capsys, monkeypatch):
    solve("auto", 10, out=common_path)
    assert capsys.readouterr().err.count('chose compression="4bit"') == (world.rank == 0)
    saved = tomllib.loads((common_path / "spec.toml").read_text())
    assert saved["network"]["compression"] == "4bit"
    monkeypatch.delenv("DOLMPI_SHARED_MEMORY")
    resumed = dm.resume(common_path, steps=20, verbose=False)
    np.testing.assert_array_equal(resumed.iterates, solve("4bit", 20, verbose=False).iterates)


class Loop:
    def __init__(self, world, optimizer="Adam", **options):
        self.torch = torch = torch_on_at_most(2)
        torch.manual_seed(0)
        self.model = torch.nn.Linear(64, 64).double()
        self.inputs = world.rank + torch.randn(8, 64).double()
        self.inner = getattr(torch.optim, optimizer)(self.model.parameters(), 0.01)
        graph = "ring" if options["compression"] == "auto" else "complete"
        network = dm.Network(graph, agents=world.size, **options)
        self.optimizer = dm.Optimizer(self.inner, network=network)

    def train(self, batches):
        for _ in batches:
            self.optimizer.zero_grad()
            self.model(self.inputs).sin().mean().backward()
            self.optimizer.step()
        return self.model.weight.detach().numpy().copy()


def test_ranks_meet_only_to_exchange_and_stay_alike(world, monkeypatch):
    loop, meetings = Loop(world, compression="rank2+4bit", local_steps=4), []
    loop.inner.param_groups[0]["lr"] *= 1 + world.rank
    start, own = loop.train(range(4)), loop.optimizer._world
    monkeypatch.setattr(
        own, "start_maximum", lambda x, f=own.start_maximum: meetings.append(1) or f(x)
    )
    end = loop.train(loop.optimizer.batches(range(12 - 3 * (world.rank > 0))))
    assert len(meetings) == 3 + 2  # and the epoch's start and end
    assert (end != start).any() and all((each == end).all() for each in world.allgather(end))
    assert loop.inner.param_groups[0]["lr"] == 0.01 * (1 + world.rank)
    loop.optimizer.close()


def test_an_overflow_between_exchanges_costs_only_that_gradient(world):
    loop = Loop(world, compression="8bit", local_steps=4)
    scaler = loop.torch.amp.GradScaler("cpu")
    for step in range(8):
        loop.optimizer.zero_grad()
        factor = np.inf if (step, world.rank) == (1, 0) else 1
        scaler.scale(factor * loop.model(loop.inputs).sin().mean()).backward()
        scaler.step(loop.optimizer)
        scaler.update()
    assert loop.inner.state[loop.model.weight]["step"] == 2
    assert loop.model.weight.isfinite().all()
    loop.optimizer.close()


@pytest.mark.parametrize(("kind", "every"), [("Adam", 4), ("SGD", 1)])
def test_a_loop_chooses_once_and_its_state_repeats_that(
    world, slow, capsys, monkeypatch, kind, every
):
    first = Loop(world, kind, compression="auto")
    first.train(range(18))
    told = capsys.readouterr().err
    assert told.count("compression auto") == told.count(f"local_steps={every}") == (not world.rank)
    saved = copy.deepcopy([first.model.state_dict(), first.optimizer.state_dict()])
    expected = first.train(range(7))
    first.optimizer.close()
    monkeypatch.delenv("DOLMPI_SHARED_MEMORY")
    second = Loop(world, kind, compression="auto")
    second.model.load_state_dict(saved[0])
    second.optimizer.load_state_dict(saved[1])
    np.testing.assert_array_equal(second.train(range(7)), expected)
    second.optimizer.close()


def test_a_torch_problem_gets_a_complete_graph_and_resumes_on_it(world, slow, common_path):
    torch = torch_on_at_most(2)

    def run(network, steps, out=None):
        torch.manual_seed(0)
        model, rows = torch.nn.Linear(64, 64), torch.randn(4, 5, 8, 64)
        problem = dm.Torch(
            model, None, lambda x: model(x).sin().mean(), lambda k: list(rows[k]), optimizer=list
        )
        if network is None:
            return dm.resume(out, problem, steps=steps, verbose=False).x
        return dm.solve(problem, network=network, steps=steps, out=out, verbose=False).x

    run(dm.Network("ring", agents=4, compression="auto"), 6, common_path)
    chosen = dm.Network("complete", agents=4, compression="rank8+4bit")  # as the run is short
    np.testing.assert_array_equal(run(None, 13, common_path), run(chosen, 13))
