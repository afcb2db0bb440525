"""MkDocs hooks. The site mirrors the checkout, so that a link works in both."""

import os
import re
from collections import defaultdict
from pathlib import Path

from mkdocs.structure.files import File, Files, InclusionLevel

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
SOURCE_LINK = re.compile(r"(?<=\]\()[\w./-]+\.(?:py|toml|sbatch)(?=\))")
TOPICS = {
    "Running": ["runtime", "sweeps", "report", "network", "errors"],
    "Estimators": ["estimators"],
    "Problems": ["problems", "sets", "games"],
    "Algorithms": ["algorithms", "engine", "options"],
    "PyTorch": ["torch"],
}
# The classes of these packages only describe a run, and their methods are internal.
DESCRIPTIONS = {"algorithms", "problems", "sets"}
# Where only some members are for users.
MEMBERS = {
    "Algorithm": ["step", "estimate", "descend", "track", "describe"],
    "Codec": ["encode", "decode"],
    "Model": ["coefficients", "intercept", "load", "predict", "export"],
    "Network": ["A", "spectral_gap", "is_complete", "centralized", "save"],
    "Run": ["step", "state", "restore", "result"],
    "Vector": ["x", "y", "only", "scaled"],
}


def public_names() -> dict[str, list[str]]:
    """By topic, in the order of TOPICS."""
    stub, by_package = (ROOT / "dolmpi/__init__.pyi").read_text(), defaultdict(list)
    for package, module, name in re.findall(r"from \.(\w+)(\S*) import (\w+)", stub):
        by_package[package].append(f"dolmpi.{package}{module}.{name}")
    topics = {
        topic: [name for package in packages for name in by_package.pop(package, [])]
        for topic, packages in TOPICS.items()
    }
    assert not by_package, f"give these a topic: {list(by_package)}"
    return {topic: sorted(names, key=_functions_first) for topic, names in topics.items() if names}


def _functions_first(path: str) -> tuple[bool, str]:
    name = path.rpartition(".")[2]
    return name[0].isupper(), name


def _entry(path: str) -> str:
    package, *_, name = path.split(".")[1:]
    members = MEMBERS.get(name, False if package in DESCRIPTIONS or name == "Torch" else None)
    options = {} if members is None else {"members": members, "inherited_members": False}
    return f"::: {path}\n    options: {options}"


def on_config(config):
    config.nav[-1]["Reference"] += [f"api/{topic.lower()}.md" for topic in public_names()]


def on_files(files, config):
    found = [file for file in files if file.src_dir != config.docs_dir]  # the theme's
    images = [path for kind in ("png", "svg") for path in ROOT.glob(f"[de]*/*.{kind}")]
    for path in PAGES + images:
        found.append(File(str(path.relative_to(ROOT)), str(ROOT), config.site_dir, False))
    for topic, names in public_names().items():
        text = "\n\n".join([f"# {topic}", *map(_entry, names)])
        found.append(File.generated(config, f"api/{topic.lower()}.md", content=text))
    linked = {
        os.path.relpath(page.parent / link, ROOT)
        for page in PAGES
        for link in SOURCE_LINK.findall(page.read_text())
    }
    for name in linked:
        text = f"# `{name}`\n\n````{name.rpartition('.')[2]}\n{(ROOT / name).read_text()}````"
        hidden = InclusionLevel.NOT_IN_NAV
        found.append(File.generated(config, f"{name}.md", content=text, inclusion=hidden))
    return Files(found)


def on_page_markdown(markdown, page, **_):
    """Linked source files become pages, and the reference's first page lists its names."""
    if page.file.src_uri == "docs/reference.md":
        for topic, names in public_names().items():
            links = (f"[`{name.rpartition('.')[2]}`][{name}]" for name in names)
            markdown += f"\n## {topic}\n\n{', '.join(links)}\n"
    return SOURCE_LINK.sub(r"\g<0>.md", markdown)
