"""numba's cache on shared, full and read-only file systems."""

import errno
import runpy

import numba
import numpy as np
import pytest
from numba.core.codegen import JITCPUCodegen

from dolmpi.engine.jit import cache_folder

CALLEE = "from dolmpi.engine.jit import inlined\n@inlined\ndef gain():\n    return {}\n"
CALLER = "from dolmpi.engine.jit import compiled\n@compiled\ndef scale(x):\n    return gain() * x\n"


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Gives a kernel as a new process would find it."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    (tmp_path / "caller.py").write_text(CALLER)

    def start(gain=2):
        (tmp_path / "callee.py").write_text(CALLEE.format(gain))
        names = runpy.run_path(str(tmp_path / "callee.py"), run_name="functools")
        return runpy.run_path(str(tmp_path / "caller.py"), names, run_name="operator")["scale"]

    return start


def is_loaded(kernel, x):
    assert kernel(x) == 2 * x
    return bool(kernel.stats.cache_hits)


def test_jobs_that_compile_at_once_keep_their_own_code(start, tmp_path):
    """Neither sees the other's files until both have written theirs."""
    folder, values = tmp_path / "__pycache__", (np.float32(1.5), 0.1)
    assert not is_loaded(start(), values[0])
    first = folder.rename(tmp_path / "first")
    assert not is_loaded(start(), values[1])
    for file in first.iterdir():
        assert not (folder / file.name).exists()
        file.rename(folder / file.name)
    assert all(is_loaded(start(), value) for value in values)


def test_another_cpu_or_a_changed_callee_compiles_anew(start, monkeypatch):
    assert not is_loaded(start(), 1.0)
    assert start(gain=3)(1.0) == 3.0
    assert is_loaded(start(), 1.0)
    monkeypatch.setattr(JITCPUCodegen, "magic_tuple", lambda self: ("another", "cpu", ""))
    assert not is_loaded(start(), 1.0)


def test_a_truncated_file_is_replaced(start, tmp_path):
    start()(1.0)
    (file,) = tmp_path.glob("__pycache__/*.nbc")
    file.write_bytes(file.read_bytes()[:100])
    assert [is_loaded(start(), 1.0) for _ in range(2)] == [False, True]


def test_read_only_folders_are_read_and_never_needed(start, tmp_path, monkeypatch):
    def refuse(*args, **keywords):
        raise OSError(errno.EROFS, "Read-only file system")

    start()(1.0)
    saved = list(tmp_path.rglob("*.nbc"))
    monkeypatch.setattr("os.makedirs", refuse)
    monkeypatch.setattr("os.replace", refuse)
    assert cache_folder() is None
    assert [is_loaded(start(), x) for x in (1.0, 1)] == [True, False]
    assert list(tmp_path.rglob("*.nbc")) == saved


@pytest.mark.parametrize(
    ("source", "use"),
    [
        ("GAIN = {}", "GAIN"),
        ("import numpy; GAINS = numpy.full(2000, 1); GAINS[1000] = {}", "GAINS[1000]"),
        ("import types; m = types.ModuleType('m'); m.GAINS = (0, {})", "m.GAINS[1]"),
        ("GAIN = {}", "(lambda: GAIN)()"),
        ("import numba; gain = (lambda g: numba.njit(lambda: g))({})", "gain()"),
    ],
)
def test_a_changed_constant_of_another_file_compiles_anew(source, use, tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    (path := tmp_path / "caller.py").write_text(CALLER.replace("gain()", use))

    def start(gain):
        exec(source.format(gain), names := {})
        return runpy.run_path(str(path), names, run_name="operator")["scale"]

    assert not is_loaded(start(2), 1.0)
    assert start(3)(1.0) == 3.0
    assert is_loaded(start(2), 1.0)
