"""What the history counts is what the hosts' interfaces carry."""

import sys

import pytest
from cluster import namespaces
from launching import launch, outcome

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
    print(json.dumps([result.history["bytes"][-1], result.wire_bytes, result.steps]))
"""


@pytest.fixture
def hosts():
    try:
        with namespaces.hosts(4) as made:
            yield made
    except namespaces.Unavailable as reason:
        pytest.skip(str(reason))


def test_the_interfaces_agree_with_the_history(hosts, tmp_path):
    (job := tmp_path / "job.py").write_text(SCRIPT)
    history, total, steps = outcome(launch(*hosts.mpirun(4), sys.executable, job))
    sent = [hosts.bytes_sent(host) for host in hosts.numbers]
    assert history < steps * 16 * 100_000 * 8 / 15  # messages a step, numbers, and their bytes
    assert history < total < sum(sent) < 1.1 * history
    assert sum(sent) < 1.02 * total
    assert sent[0] < 1.15 * min(sent)
