"""Every public name documents its arguments, and has an example that runs."""

import dataclasses
import doctest
import runpy
from pathlib import Path

import numpy as np
import pytest

import dolmpi as dm

ROOT = Path(__file__).parents[1]
public = runpy.run_path(str(ROOT / "docs/site/public.py"))


@pytest.mark.parametrize("name", dm.__all__)
def test_arguments_are_described(name):
    thing = getattr(dm, name)
    if public["is_called"](thing):
        found = public["arguments"](thing)
        missing = [each.name for each, text in found if not text]
    else:
        fields = dataclasses.fields(thing) if dataclasses.is_dataclass(thing) else ()
        described = public["section"](thing, "Attributes")
        names = [field.name for field in fields if not field.name.startswith("_")]
        missing = [name for name in names if name not in described]
    assert missing == []


@pytest.mark.parametrize("name", dm.__all__)
def test_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    thing = getattr(dm, name)
    assert "Examples:" in thing.__doc__ and ">>>" in thing.__doc__.partition("Examples:")[2]
    for example in doctest.DocTestFinder().find(thing, globs={"dm": dm, "np": np}):
        assert doctest.DocTestRunner().run(example).failed == 0
