"""Whether this numba's private interfaces can be used."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numba

TESTED = (0, 61), (0, 68)  # the first and the last release of numba
DISABLED = "NUMBA_DISABLE_JIT is set"

_IS_CHECKING = "DOLMPI_SELF_CHECK"
_CHECK_SECONDS = 300


def find_obstacle() -> str | None:
    """A release that was not tested must pass a self-check. That runs once, and in a process of
    its own, since a changed calling convention crashes."""
    if numba.config.DISABLE_JIT:
        return DISABLED
    if TESTED[0] <= numba.version_info.short <= TESTED[1] or _IS_CHECKING in os.environ:
        return None
    folder = Path(numba.config.CACHE_DIR or Path(__file__).with_name("__pycache__"))
    passed = folder / f"dolmpi-checked-{numba.__version__}-{Path(__file__).stat().st_mtime_ns}"
    if passed.exists():
        return None
    command = [sys.executable, "-P", "-m", "dolmpi.engine.jit.self_check"]
    environment = os.environ | {_IS_CHECKING: "1"}
    try:
        subprocess.run(
            command, env=environment, capture_output=True, timeout=_CHECK_SECONDS, check=True
        )
    except (OSError, subprocess.SubprocessError):
        newest = ".".join(map(str, TESTED[1]))
        return f"numba {numba.__version__} fails dolmpi's self-check; numba {newest} passes it"
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        passed.touch()
    return None
