"""What the history counts is what the hosts' interfaces carry."""

import json
import sys

import pytest
from launching import launch

pytestmark = [pytest.mark.system, pytest.mark.launches]

SCRIPT = """
import json
import numpy as np
import dolmpi as dm

game = dm.Bilinear(size=50_000, mean_x=np.arange(4), var_a=0, var_x=0, var_y=0)
network = dm.Network("exponential", agents=4, compression="4bit")
result = dm.solve(game, dm.DOL(0.25, tracking=True), network, tol=1e-9, verbose=False)
assert abs(result.y + 1.5).max() < 1e-9 and abs(result.x).max() < 1e-9
if 0 in result.hosted:
    print(json.dumps([result.history["bytes"][-1], result.wire_bytes, result.steps]), flush=True)
"""


@pytest.fixture
def hosts(make_hosts):
    return make_hosts(4)


def printed(script, launcher, folder):
    """Its first line, as the launcher may add lines of its own."""
    (folder / "job.py").write_text(script)
    done = launch(*launcher, sys.executable, folder / "job.py")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[0])


def test_the_interfaces_agree_with_the_history(hosts, tmp_path):
    history, total, steps = printed(SCRIPT, hosts.mpirun(4), tmp_path)
    sent = [hosts.bytes_sent(host) for host in hosts.numbers]
    assert history < steps * 16 * 100_000 * 8 / 15  # messages a step, numbers, and their bytes
    assert history < total < sum(sent) < 1.1 * history
    assert sum(sent) < 1.02 * total
    assert sent[0] < 1.15 * min(sent)


PLACING = """
import json
import networkx as nx
import numpy as np
from mpi4py import MPI
import dolmpi as dm

network = dm.Network(nx.path_graph([0, 2, 1, 3]))
own = dm.Custom(lambda k: dm.Local(lambda x, y, _: y, lambda x, y, _: x), 1.0, 1.0)
placed, tied, alone = (
    dm.solve(problem, dm.DOL(0.1), network, steps=20, verbose=False, comm=comm)
    for problem, comm in ((dm.Bilinear(), None), (own, None), (dm.Bilinear(), MPI.COMM_SELF))
)
assert np.array_equal(placed.iterates, alone.iterates[placed.hosted])
if agents := MPI.COMM_WORLD.gather([placed.hosted[0], tied.hosted[0]]):
    print(json.dumps(agents), flush=True)
"""


def test_neighbours_share_a_host_unless_their_data_may_be_tied_to_a_rank(hosts, tmp_path):
    agents = printed(PLACING, hosts.mpirun(2, ranks_each=2), tmp_path)
    assert agents == [[0, 0], [2, 1], [1, 2], [3, 3]]


MEASURING = """
import json
from dolmpi.comm.link import slow_link
from dolmpi.supervision.joining import join

with join(None) as world:
    link = slow_link(world)
    if world.rank == 0:
        print(json.dumps(link), flush=True)
"""


def test_a_limited_link_is_found_to_be_slow(hosts, tmp_path):
    hosts.limit(5)
    _, rate = printed(MEASURING, hosts.mpirun(2), tmp_path)
    assert 0.5e6 < 8 * rate < 10e6
