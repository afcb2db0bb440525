"""dolmpi as installed, away from the checkout. Its dependencies come from this environment."""

import ast
import re
import shlex
import subprocess
import sys
import sysconfig
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path
from urllib.parse import quote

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
        manual = (ROOT / "docs" / "running.md").read_text()
        (line,) = re.findall(r"^pip install .*git\+file.*$", manual, re.MULTILINE)
        _, _, requirement = shlex.split(line.replace("/path/to/checkout", quote(str(ROOT))))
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


def test_every_imported_library_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    lines = project["dependencies"] + project["optional-dependencies"]["torch"]
    declared = {normal(re.split(r"[^\w.-]", line)[0]) for line in lines}
    imported = set()
    for path in (ROOT / "dolmpi").rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                names = [getattr(node, "module", alias.name) for alias in node.names]
                imported |= {name.partition(".")[0] for name in names}
    providers = packages_distributions()
    assert [
        module
        for module in imported - sys.stdlib_module_names - {"dolmpi"}
        if not declared & set(map(normal, providers.get(module, [module])))
    ] == []


def normal(name):
    return name.lower().replace("_", "-")
