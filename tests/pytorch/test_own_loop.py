"""`dm.Optimizer` in whole scripts. tests/ranks/test_optimizer.py has its arithmetic."""

import sys
import textwrap
from pathlib import Path

import pytest
from launching import launch, mpirun
from torch_cases import nn, torch

import dolmpi as dm

START = """
import torch
from mpi4py import MPI
from mpi4py.MPI import COMM_WORLD as world
import dolmpi as dm

model = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.BatchNorm1d(2), torch.nn.Linear(2, 1))
wrap = lambda part: dm.Optimizer(torch.optim.Adam(part.parameters()))

def step(optimizer):
    optimizer.zero_grad()
    model(torch.randn(4, 2)).mean().backward()
    optimizer.step()
"""


def script(text, tmp_path, ranks=2):
    (tmp_path / "train.py").write_text(START + textwrap.dedent(text))
    return launch(*mpirun(ranks), sys.executable, tmp_path / "train.py")


@pytest.mark.launches
def test_a_rank_that_ends_early_hangs_nobody_and_still_gives_its_part(tmp_path):
    text = """
    first, second = wrap(model[:2]), wrap(model[2])
    for _ in range(6 - 3 * world.rank):
        step(first), step(second)
    if world.rank == 0:
        with second.centroid():
            print("steps", int(first.state[model[0].bias]["step"]))
    else:
        MPI.Finalize()
    """
    done = script(text, tmp_path)
    assert (done.returncode, done.stdout) == (0, "steps 3\n"), done.stderr
    assert done.stderr.count("rank 1 has ended while others still step") == 1


@pytest.mark.system
@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("o = wrap(model)\nstep(o); 1 / world.rank; step(o)", "ZeroDivisionError"),
        (
            "import os; os.environ['GLOO_SOCKET_IFNAME'] = 'lo'\n"
            "torch.distributed.init_process_group('gloo', store=torch.distributed.HashStore(), "
            "rank=0, world_size=1)\n1 / world.rank; world.Barrier()",
            "ZeroDivisionError",
        ),
        ("wrap(torch.nn.Linear(2, 2 + world.rank))", "the ranks disagree"),
        ("both = wrap(model[0]), wrap(model[2])\nstep(both[world.rank])", "in one order"),
        ("if world.rank == 0: wrap(model)\nstep(wrap(model))", "every rank must do the same"),
    ],
)
def test_a_failure_on_one_rank_ends_the_job_with_one_message(tmp_path, text, words):
    done = script(text, tmp_path)
    assert done.returncode and done.stderr.count(words) == 1, done.stderr


@pytest.mark.system
def test_the_arithmetic_on_four_ranks():
    tests = Path(__file__).parents[1] / "ranks" / "test_optimizer.py"
    flags = ["-xq", "--with-mpi", "-pno:cacheprovider", "-pno:xdist", "-pno:hypothesispytest"]
    done = launch(*mpirun(4), sys.executable, "-m", "mpi4py", "-m", "pytest", *flags, tests)
    assert done.returncode == 0, done.stdout[-6000:]


@pytest.mark.system
def test_lora_learns_the_topics_of_all_sites():
    pytest.importorskip("peft")
    done = launch(
        *mpirun(4), sys.executable, Path(__file__).parents[2] / "examples" / "lora.py", timeout=400
    )
    assert done.returncode == 0, done.stderr
    assert float(done.stdout.splitlines()[-1].split()[2].rstrip("%")) > 60  # a site has 25%


@pytest.mark.parametrize(
    "kind", ["Adafactor", "Muon", "NAdam", "RMSprop", "Rprop", "SGD", "SparseAdam"]
)
def test_one_agent_is_the_plain_optimizer(kind):
    def run(wrap):
        torch.manual_seed(0)
        model = nn.Embedding(5, 3, sparse=kind == "SparseAdam")
        optimizer = wrap(getattr(torch.optim, kind)(model.parameters(), 0.01))
        for step in range(4):
            optimizer.zero_grad()
            model(torch.tensor([step, 4])).sin().sum().backward()
            optimizer.step()
        return model.weight

    if not hasattr(torch.optim, kind):
        pytest.skip("this torch is older than that optimizer")
    torch.testing.assert_close(run(dm.Optimizer), run(lambda plain: plain))


@pytest.mark.parametrize("has_closure", [False, True])
def test_optimism_solves_a_bilinear_game(has_closure):
    def distance(optimism):
        x, y = nn.Parameter(torch.ones(())), nn.Parameter(torch.ones(()))
        players = torch.optim.SGD([x], 0.3), torch.optim.SGD([y], 0.3, maximize=True)
        optimizer = dm.Optimizer(*players, optimism=optimism)

        def closure():
            optimizer.zero_grad()
            (x * y).backward()

        for _ in range(150):
            optimizer.step(closure if has_closure else closure())
        return x.hypot(y).item()

    assert distance(None) < 0.01 and distance(False) > 10


def test_both_calls_of_a_closure_draw_alike_and_a_held_gradient_is_safe():
    point, draws = nn.Parameter(torch.ones(2)), []
    optimizer = dm.Optimizer(torch.optim.SGD([point], 0.1))

    def closure():
        draws.append(torch.rand(2))
        (loss := point @ draws[-1]).backward()
        return loss

    assert optimizer.step(closure) == draws[0].sum()
    optimizer.step(closure)
    assert draws[2].equal(draws[3]) and not draws[1].equal(draws[2])
    closure()
    held = point.grad
    optimizer.zero_grad()
    closure()
    assert held.equal(draws[-2]) and point.grad.equal(draws[-1])


@pytest.mark.system
def test_a_compiled_model_follows_its_parameters():
    def run(prepare):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(2, 4), nn.BatchNorm1d(4), nn.Tanh(), nn.Linear(4, 1))
        forward, batch = prepare(model), torch.randn(5, 2)
        optimizer = dm.Optimizer(torch.optim.SGD(forward.parameters(), 0.1))
        for _ in range(4):
            optimizer.step(lambda: forward(batch).square().mean().backward())
        with optimizer.centroid():
            return forward(batch)

    compiled = run(lambda model: torch.compile(model, backend="aot_eager"))
    torch.testing.assert_close(compiled, run(lambda model: model))


def test_what_cannot_work_is_refused():
    model = nn.Linear(2, 1)
    sgd = torch.optim.SGD(model.parameters())
    closed = dm.Optimizer(sgd)
    closed.close()
    for words, attempt in {
        "torch.optim optimizer, not Linear": lambda: dm.Optimizer(model),
        "mpirun -n 4": lambda: dm.Optimizer(sgd, network=dm.Network("ring", agents=4)),
        "share a parameter": lambda: dm.Optimizer(sgd, sgd),
        "rows=0": lambda: dm.Optimizer(sgd, rows=0),
        "already": lambda: dm.Optimizer(closed),
        "after close": closed.step,
    }.items():
        with pytest.raises(dm.InputError, match=words):
            attempt()
