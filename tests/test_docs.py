"""Runs each page's examples in order, in an empty folder in which `data` is the public data.

A block opened as ```LANGUAGE file=NAME is written to NAME. ```sh blocks run in bash, and a page's
```python blocks share one namespace. Other blocks are only shown.
"""

import os
import re
import sys
import sysconfig
from pathlib import Path

import pytest
from launching import launch

import dolmpi as dm

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w*)(?: file=(\S+))?\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def examples(page):
    blocks = BLOCK.findall(page.read_text())
    return [block for block in blocks if block[1] or block[0] in ("sh", "python")]


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples(page, tmp_path, monkeypatch, request):
    code = "".join(text for _, _, text in examples(page))
    if "import torch" in code:
        pytest.importorskip("torch")
    if re.search(r"(?<![\w/])data/", code):
        (tmp_path / "data").symlink_to(request.getfixturevalue("public_data"))
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)
    namespace = {"__name__": "__main__"}
    for language, name, text in examples(page):
        if name:
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text)
        elif language == "python":
            exec(compile(text, page.name, "exec"), namespace)
        else:
            done = launch("bash", "-ec", text)
            assert done.returncode == 0, f"{text}\n{done.stderr}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text()))
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.system
def test_the_site_builds_with_every_page_name_and_anchor(tmp_path):
    pytest.importorskip("mkdocstrings")
    config = ROOT / "mkdocs.yml"
    done = launch(sys.executable, "-m", "mkdocs", "build", "--strict", "-f", config, "-d", tmp_path)
    assert done.returncode == 0, done.stderr
    reference = "".join(page.read_text() for page in tmp_path.glob("api/*.html"))
    assert all(re.search(rf'id="dolmpi[\w.]+\.{name}"', reference) for name in dm.__all__)
    assert "track the pooled direction" in reference  # an option's help
