"""A run is the same after a break, and on any number of ranks."""

import dataclasses
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from launching import launch, mpirun
from safetensors.numpy import load_file
from torch_cases import (
    Pair,
    contents,
    data,
    gan,
    in_float16,
    players,
    regression,
    shard,
    shuffling,
    solve,
    torch,
)

import dolmpi as dm

EXAMPLES = Path(__file__).parents[2] / "examples"


def half_gan(**options):
    return in_float16(gan(**options))


@pytest.mark.parametrize("gan", [gan, half_gan])
@pytest.mark.parametrize("algorithm", [dm.DOL(0.02), dm.OptimisticAdam(0.01)])
def test_a_resumed_run_equals_an_unbroken_one(gan, algorithm, tmp_path):
    whole, resumed = gan(), gan()
    expected = solve(whole, algorithm, steps=12, evaluate_every=4)
    stop = {"callback": lambda progress: progress.step == 6, "out": tmp_path / "run"}
    assert solve(gan(), algorithm, steps=12, evaluate_every=4, **stop).status == "interrupted"
    torch.nn.init.zeros_(resumed.minimiser[0].weight)  # the checkpoint's values count
    result = dm.resume(tmp_path / "run", resumed, verbose=False)
    np.testing.assert_array_equal(result.iterates, expected.iterates)
    np.testing.assert_equal(result.history, expected.history)
    np.testing.assert_array_equal(contents(resumed), contents(whole))


def test_a_resume_refuses_other_data_and_other_frozen_values(tmp_path):
    def loader(agent, last=0.0):
        rows = shard(agent)
        rows[-1] += last * (agent == 1)
        return data.DataLoader(data.TensorDataset(rows), 3, collate_fn=lambda b: b[0][0][None])

    solve(gan(loader=loader), steps=2, out=tmp_path / "run")
    for problem, message in (
        (gan(loader=lambda k: loader(k, last=1.0)), "data of agent 1 has changed"),
        (gan(seed=1, loader=loader), "agents 0, 1, 2 has changed"),
        (gan(loader=loader, shared_batch=True), "shared_batch was False"),
    ):
        with pytest.raises(dm.InputError, match=message):
            dm.resume(tmp_path / "run", problem, steps=4, verbose=False)


def test_a_resume_refuses_other_data_in_a_dataclass(tmp_path):
    problem = regression()
    solve(problem, steps=2, out=tmp_path / "run")

    def loader(agent):
        *others, last = problem.loader(agent)
        return [*others, Pair(last.inputs, last.targets + (agent == 2))]

    with pytest.raises(dm.InputError, match="data of agent 2 has changed"):
        dm.resume(tmp_path / "run", dataclasses.replace(problem, loader=loader), steps=4)


@pytest.mark.parametrize(
    ("steps", "precision", "error"),
    [(4, lambda problem: problem, 1e-5), (8, lambda problem: problem, 1e-5), (8, in_float16, 1e-2)],
)
def test_a_run_of_format_1_resumes_and_gains_its_state_dict(steps, precision, error, tmp_path):
    folder = shutil.copytree(Path(__file__).with_name("version-1"), tmp_path / "run")
    unbroken = regression()
    solve(unbroken, steps=steps)
    dm.resume(folder, precision(regression()), steps=steps, verbose=False)
    saved = load_file(folder / "minimiser.safetensors")
    for key, expected in unbroken.minimiser.state_dict().items():
        np.testing.assert_allclose(saved[key], expected, atol=error)


ON_RANKS = """
import sys
import numpy as np
from mpi4py.MPI import COMM_WORLD as world
from torch_cases import contents, dm, gan, in_float16, nn, shuffling, solve

def loader(agent):
    assert (agent > 0) == world.rank
    return shuffling(agent)

problem = gan(seed=world.rank, loader=loader)
history = solve(problem).history
resumed = gan(seed=world.rank)
dm.resume("broken", resumed, verbose=False)
half = in_float16(gan(seed=world.rank))
nn.utils.spectral_norm(half.maximiser[3])
solve(half)
history["half"] = contents(half)
np.savez(f"rank{world.rank}", fresh=contents(problem), resumed=contents(resumed), **history)

problem.minimiser[3] = nn.Linear(35, 2, bias=bool(world.rank))
try:
    solve(problem)
except dm.InputError as error:
    print(error)
"""


@pytest.mark.launches
def test_two_ranks_with_their_own_starts_give_one_process_answer(tmp_path):
    problem = gan()
    history = solve(problem).history
    half = half_gan()
    torch.nn.utils.spectral_norm(half.maximiser[3])
    solve(half)
    history["half"] = contents(half)
    solve(gan(), out=tmp_path / "broken", callback=lambda progress: progress.step == 4)
    env = {"PYTHONPATH": os.pathsep.join(map(str, Path(__file__).parents[1:3]))}
    done = launch(*mpirun(2), sys.executable, "-c", ON_RANKS, cwd=tmp_path, env=env)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("rank 1's modules differ from rank 0's") == 2
    for rank in (0, 1):
        expected = history | dict.fromkeys(("fresh", "resumed"), contents(problem))
        np.testing.assert_equal(dict(np.load(tmp_path / f"rank{rank}.npz")), expected)


@pytest.mark.system
def test_the_gan_covers_modes_that_no_agent_holds_together(tmp_path):
    done = launch(*mpirun(2), sys.executable, EXAMPLES / "gan.py", cwd=tmp_path)
    assert "8 of 8 modes covered" in done.stdout, done.stdout + done.stderr
    assert (tmp_path / "gan.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.system
def test_adversarial_training_withstands_the_attack():
    done = launch(sys.executable, EXAMPLES / "adversarial_digits.py")
    assert done.returncode == 0, done.stderr
    plain, attacked, clean, robust = map(float, re.findall(r"([\d.]+)%", done.stdout))
    assert min(plain, clean) > 90 and robust > attacked + 30


def test_a_compiled_module_trains_like_a_plain_one():
    def trained(wrap):
        generator, critic = players()
        fake = wrap(generator)

        def loss(real):
            return critic(real).mean() - critic(fake(torch.randn(3, 3))).mean()

        problem = dm.Torch(generator.parameters(), critic, loss, shuffling)
        return solve(problem).iterates, generator[1].running_mean.numpy()

    compiled = trained(lambda module: torch.compile(module, backend="eager"))
    np.testing.assert_equal(compiled, trained(lambda module: module))
