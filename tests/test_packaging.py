"""dolmpi as installed, away from the checkout. Its dependencies come from this environment."""

import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from launching import launch, outcome

ROOT = Path(__file__).parents[1]


def pip(*words):
    subprocess.run(
        [sys.executable, "-m", "pip", "--quiet", *map(str, words)], check=True, timeout=200
    )


@pytest.mark.system
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs(source, tmp_path):
    if source == "wheel":
        pip("wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT)
        (requirement,) = tmp_path.glob("dolmpi-*.whl")
    elif (ROOT / ".git").exists():
        requirement = f"git+{ROOT.as_uri()}"
    else:
        pytest.skip("this is not a git checkout")
    site = tmp_path / "site"
    pip("install", "--no-deps", "--target", site, requirement)
    env = {"PYTHONPATH": f"{site}:{sysconfig.get_path('purelib')}"}
    where = launch(sys.executable, "-c", "import dolmpi; print(dolmpi)", cwd=tmp_path, env=env)
    assert str(site) in where.stdout
    (tmp_path / "spec.toml").write_text('[problem]\nkind = "bilinear"\n')
    done = launch(
        site / "bin" / "dolmpi", "run", "spec.toml", "-n", 2, "--json", cwd=tmp_path, env=env
    )
    assert outcome(done)["metrics"]["mse"] < 0.01
    assert list(tmp_path.glob("runs/*/report.html"))
