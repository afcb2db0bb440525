import json
import sys

import pytest
from launching import launch

pytestmark = [pytest.mark.system, pytest.mark.launches]

STEPS, LARGE = 30, 5000
SCRIPT = f"""
import json
import numpy as np
from mpi4py import MPI
import dolmpi as dm
from dolmpi.comm import window

in_reach, made = [], window.Window
window.Window = lambda *a: in_reach.append(a[1][0].nonzero()[0].tolist()) or made(*a)

links = np.eye(6) + np.roll(np.eye(6), 1, axis=1) + 2 * np.roll(np.eye(6), 3, axis=1)
Game = type("Game", (dm.Bilinear,), {{}})  # the user's own, so agents stay on their ranks
same = []
for size in (20, {LARGE}):
    run = Game(size=size), dm.DOL(0.1), dm.Network(links / 4)
    spread, alone = (
        dm.solve(*run, steps={STEPS}, verbose=False, comm=comm) for comm in (None, MPI.COMM_SELF)
    )
    same.append(np.array_equal(spread.iterates, alone.iterates[spread.hosted]))
    same.append(np.array_equal(spread.history["mse"], alone.history["mse"]))
ranks = MPI.COMM_WORLD.gather([same, in_reach])
if ranks:
    print(json.dumps(ranks))
"""


@pytest.fixture
def two_hosts(make_hosts):
    return make_hosts(2)


def test_two_hosts_over_tcp_give_the_one_host_answer(two_hosts, tmp_path):
    (tmp_path / "job.py").write_text(SCRIPT)
    done = launch(*two_hosts.mpirun(2, ranks_each=2), sys.executable, tmp_path / "job.py")
    assert done.returncode == 0, done.stderr
    same, in_reach = zip(*json.loads(done.stdout.splitlines()[-1]), strict=True)
    assert all(map(all, same))
    # Rows are read in place on their own host, and sent to the other.
    assert in_reach == ([[0, 1]] * 2,) * 2 + ([[2, 3]] * 2,) * 2
    assert min(map(two_hosts.bytes_sent, (1, 2))) > STEPS * 3 * (2 * LARGE * 8)


LATE_SCRIPT = """
import json
import numpy as np
import dolmpi as dm

def local(k):
    return dm.Local(gradients=lambda x, y, _: (x - k + y / 2, x / 2 - y), rows=1 + k)

problem, found = dm.Custom(local, np.zeros(5000), np.zeros(5000)), []
for compression in (None, "8bit"):
    network = dm.Network("ring", agents=4, asynchronous=True, compression=compression)
    result = dm.solve(problem, dm.DGDA(0.2), network, tol=1e-5, verbose=False)
    error, late = abs(result.x - 1.6).max(), result.stragglers["late_messages"].max()
    found.append([result.status, error, late])
print(json.dumps(found) if 0 in result.hosted else "", end="")
"""


def test_an_asynchronous_run_goes_on_without_a_slow_link_s_messages(two_hosts, tmp_path):
    (tmp_path / "job.py").write_text(LATE_SCRIPT)
    two_hosts.limit(50)
    done = launch(*two_hosts.mpirun(2), sys.executable, tmp_path / "job.py")
    assert done.returncode == 0, done.stderr
    statuses, errors, late = zip(*json.loads(done.stdout), strict=True)
    assert set(statuses) == {"converged"} and max(errors) < 1e-6 and late[0] > 0.1
