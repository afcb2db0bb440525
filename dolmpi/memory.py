"""Refusing work that cannot fit in memory, before it is allocated."""

import os
import re
import resource
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from dolmpi.errors import InputError
from dolmpi.wording import byte_size

_PROCESS, _CGROUPS = Path("/proc/self"), Path("/sys/fs/cgroup")
_LOCAL_RANKS = (
    "OMPI_COMM_WORLD_LOCAL_SIZE",
    "MPI_LOCALNRANKS",
    "MV2_COMM_WORLD_LOCAL_SIZE",
    "PALS_LOCAL_SIZE",
)


class TooLargeError(InputError):
    """The work does not fit here. It may on another machine, or on more ranks."""


class _Limit(NamedTuple):
    name: str
    size: int
    used: int  # by this process
    is_shared: bool  # among the ranks on the node


def require_memory(size: int, what: str, *, on_every_rank: bool = False, ranks: int = 1) -> None:
    """Raise a TooLargeError unless this process can allocate `size` more bytes.

    Args:
        size: the bytes needed.
        what: the subject of the message, which goes on with "would need 8 GB of memory".
        on_every_rank: whether each of the launcher's ranks on this node needs as much.
        ranks: how many need as much, before they are launched.

    >>> require_memory(8 * 1000 * 1000, "a 1,000 x 1,000 matrix")
    """
    ranks = _ranks_on_node() if on_every_rank else ranks
    for limit in sorted(_limits(), key=lambda limit: limit.size):
        copies = ranks if limit.is_shared else 1
        if copies * (int(size) + limit.used) <= limit.size:
            continue
        each = f" on each of this node's {copies} ranks" * (copies > 1)
        used = f", with {byte_size(copies * limit.used)} in use" * (
            copies * int(size) <= limit.size
        )
        raise TooLargeError(
            f"{what} would need {byte_size(size)} of memory{each}, "
            f"and {limit.name} {byte_size(limit.size)}{used}"
        )


def memory_limit() -> str:
    """The tightest limit, as a clause."""
    limit = min(_limits(), key=lambda limit: limit.size)
    return f"{limit.name} {byte_size(limit.size)}"


def out_of_memory(error: MemoryError) -> str:
    """What to say, after a subject, of an allocation that has failed."""
    detail = f" ({error})" if str(error) else ""
    return f"ran out of memory{detail}; {memory_limit()}"


def per_node(counts: str) -> list[int]:
    """Each node's count, from SLURM's "4(x2),3"."""
    groups = re.findall(r"(\d+)(?:\(x(\d+)\))?", counts)
    return [int(count) for count, nodes in groups for _ in range(int(nodes or 1))]


def _limits() -> Iterator[_Limit]:
    page, mapped, resident, data = os.sysconf("SC_PAGE_SIZE"), 0, 0, 0
    with suppress(OSError):  # only Linux says what is in use
        pages = [int(count) for count in (_PROCESS / "statm").read_text().split()]
        mapped, resident, data = page * pages[0], page * (pages[1] - pages[2]), page * pages[5]
    yield _Limit("this machine has", page * os.sysconf("SC_PHYS_PAGES"), resident, True)
    if job := _slurm_limit():
        yield _Limit("the SLURM job's limit (--mem) is", job, resident, True)
    for size in _cgroup_limits(_PROCESS, _CGROUPS):
        yield _Limit("the container's or job's limit (its cgroup) is", size, resident, True)
    for flag, kind, used in ("v", resource.RLIMIT_AS, mapped), ("d", resource.RLIMIT_DATA, data):
        if (size := resource.getrlimit(kind)[0]) != resource.RLIM_INFINITY:
            yield _Limit(f"the process's limit (ulimit -{flag}) is", size, used, False)


def _slurm_limit() -> int:
    """0 where there is none."""
    per_cpu = _number("SLURM_MEM_PER_CPU") * _number("SLURM_CPUS_ON_NODE")
    return (_number("SLURM_MEM_PER_NODE") or per_cpu) << 20


@cache
def _cgroup_limits(process: Path, root: Path) -> list[int]:
    """Of this process's group and the groups above it, in either version of cgroups."""
    files = []
    with suppress(OSError):
        for line in (process / "cgroup").read_text(errors="surrogateescape").splitlines():
            _, controllers, group = line.split(":", 2)
            if controllers in ("", "memory"):
                name = "memory.limit_in_bytes" if controllers else "memory.max"
                own = Path(group.lstrip("/"))
                files += [root / controllers / each / name for each in (own, *own.parents)]
    limits = []
    for file in files:
        with suppress(OSError, ValueError):  # "max" is no limit
            limits.append(int(file.read_text()))
    return limits


def _ranks_on_node() -> int:
    if ranks := max(map(_number, _LOCAL_RANKS)):
        return ranks
    counts = per_node(os.environ.get("SLURM_STEP_TASKS_PER_NODE", ""))
    return dict(enumerate(counts)).get(_number("SLURM_NODEID"), 1)


def _number(variable: str) -> int:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else 0
