import re
import sys
from pathlib import Path

import pytest
from launching import launch, mpirun


@pytest.mark.launches
@pytest.mark.timeout(540)
@pytest.mark.parametrize(
    "ranks", [2, *(pytest.param(ranks, marks=pytest.mark.system) for ranks in (1, 5))]
)
def test_on_real_ranks(ranks, tmp_path):
    """`-m mpi4py` and `-x` make a failure on one rank end them all."""
    folder = Path(__file__).parent / "ranks"
    flags = ["-xq", "--with-mpi", "-pno:cacheprovider", "-pno:xdist", "-pno:hypothesispytest"]
    command = [sys.executable, "-m", "mpi4py", "-m", "pytest", *flags, folder]
    env = {"PYTEST_DEBUG_TEMPROOT": str(tmp_path)}
    done = launch(*mpirun(ranks), *command, env=env, timeout=500)  # it is hundreds of tests
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-3000:]
    assert len(re.findall(r"\d+ passed", done.stdout)) == ranks
