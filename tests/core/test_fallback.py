"""Runs with numba's compiler off, and with a release that breaks its private interfaces."""

import json
import sys

import numba
import numpy as np
import pytest
from launching import launch, mpirun

import dolmpi as dm
from dolmpi.engine.jit import support

RUNS = """
import json, numba, numpy as np, dolmpi as dm

@numba.njit
def gradient(x, y, batch):
    return x + y - 1

network = dm.Network("directed-ring", agents=3, link_failure=0.2)
problems = [
    dm.Custom(lambda k: dm.Local(gradient, gradient), np.zeros(2), np.ones(2), y_set=dm.Simplex()),
    dm.AUC(data="rows.csv", label="c", batch=2),
    dm.Logistic(data="rows.csv", label="c", batch=2),
    dm.Bilinear(size=2),
]
algorithm = dm.DOL(0.1, tracking=True)
results = [dm.solve(own, algorithm, network, steps=12, verbose=False) for own in problems]
if results[0].hosted.start == 0:
    print(json.dumps([result.x.tolist() for result in results]))
"""


@pytest.fixture
def solved(tmp_path):
    rows = np.random.default_rng(0).standard_normal((12, 2))
    (tmp_path / "rows.csv").write_text("a,b,c\n" + "".join(f"{a},{b},{a > b}\n" for a, b in rows))

    def solved(*launcher, **env):
        done = launch(*launcher, sys.executable, "-c", RUNS, cwd=tmp_path, env=env)
        assert done.returncode == 0, done.stderr
        return np.concatenate(json.loads(done.stdout)), done.stderr

    return solved


@pytest.mark.launches
def test_with_the_compiler_off_ranks_give_the_same_answers_in_silence(solved):
    found, said = solved(*mpirun(2), NUMBA_DISABLE_JIT="1")
    np.testing.assert_allclose(found, solved()[0], rtol=0, atol=1e-12)
    assert not said


@pytest.mark.system
@pytest.mark.parametrize("is_broken", [False, True])
def test_an_untested_numba_is_checked_and_used_only_if_it_passes(solved, tmp_path, is_broken):
    """The change reaches the self-check's process too."""
    change = "import numba; numba.version_info = numba.version_info._replace(short=(9, 0))\n"
    change += "import numba.core.caching as c; del c.IndexDataCacheFile" * is_broken
    (site := tmp_path / "site").mkdir()
    (site / "sitecustomize.py").write_text(change)
    paths = ":".join([str(site), dm.__path__[0].removesuffix("dolmpi")])
    found, said = solved(PYTHONPATH=paths, NUMBA_CACHE_DIR=str(tmp_path / "cache"))
    np.testing.assert_allclose(found, solved()[0], rtol=0, atol=1e-12)
    assert said.count("fails dolmpi's self-check") == 4 * is_broken  # once a run
    assert len(list(tmp_path.glob("cache/dolmpi-checked-*"))) == (not is_broken)


def test_the_installed_numba_can_be_used():
    assert numba.version_info.short >= support.TESTED[0]
    assert support.find_obstacle() is None
