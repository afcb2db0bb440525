"""`dolmpi doctor`. Under a launcher it tests that launch; otherwise it makes one of two ranks."""

import argparse
import platform
import re
import shutil
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from dolmpi.comm.world import World
from dolmpi.errors import InputError
from dolmpi.supervision.environment import launched_size
from dolmpi.supervision.joining import join
from dolmpi.supervision.launcher import find_launcher, is_one_machine, launch_environment
from dolmpi.supervision.library import Library, find_library
from dolmpi.supervision.slurm import srun_for
from dolmpi.wording import listed

FAILED = 1
_SECONDS = 180  # the first exchange compiles its kernels


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "To test another launcher, start this under it: srun -n 2 dolmpi doctor"
    parser.add_argument("--expect-ranks", type=int, help=argparse.SUPPRESS)


def run(args: argparse.Namespace) -> int:
    if args.expect_ranks or launched_size() not in (None, 1):
        return _exchange(args.expect_ranks)
    _show("dolmpi", f"{version('dolmpi')}, Python {platform.python_version()} ({sys.executable})")
    _show("cache", _cache_folder())
    try:
        library = find_library()
        _show("library", f"{library.vendor} {library.version}, mpi4py {version('mpi4py')}")
        launcher = find_launcher()
    except InputError as error:
        _show("fault", f"{error}. Runs in one process need no MPI")
        return FAILED
    matches = _show_launcher(launcher, library)
    if shutil.which("sbatch"):
        _show("SLURM", f"jobs start their ranks with {srun_for(library) or 'mpirun'}")
    return 0 if _try_two_ranks(launcher) and matches else FAILED


def _show(name: str, text: str) -> None:
    print(f"{name:<9} {text}", flush=True)


def _cache_folder() -> str:
    from dolmpi.engine.jit import cache_folder

    return (
        cache_folder()
        or "no folder is writable, so new code compiles each run; set NUMBA_CACHE_DIR"
    )


def _show_launcher(launcher: str, library: Library) -> bool:
    """Whether it is of the library's family."""
    said = _bounded([launcher, "--version"]).stdout
    is_open_mpi = bool(re.search("Open ?(MPI|RTE)", said))
    family = "Open MPI" if is_open_mpi else "Hydra" if "HYDRA" in said else said.partition("\n")[0]
    number = re.search(r"\d+(\.\d+)+", said)
    _show("launcher", f"{launcher} ({family} {number[0] if number else 'of unknown version'})")
    matches = is_open_mpi == (library.vendor == "Open MPI")
    fix = f"no; put {library.vendor}'s mpiexec first on PATH, or keep to one MPI wheel"
    _show("match", "yes" if matches else fix)
    other = shutil.which("mpirun")
    if matches and other and Path(other).resolve().parent != Path(launcher).resolve().parent:
        _show(
            "warning", f"typing mpirun starts {other}, of another installation; use the one above"
        )
    return matches


def _try_two_ranks(launcher: str) -> bool:
    doctor = [sys.executable, "-P", "-m", "dolmpi", "doctor", "--expect-ranks=2"]
    done = _bounded([launcher, "-n", "2", *doctor])
    works = done.returncode == 0
    if not works:
        _show("exchange", f"failed, with exit code {done.returncode}:")
    print(done.stdout if works else done.stdout + done.stderr, end="")
    return works


def _bounded(command: list[str]) -> subprocess.CompletedProcess[str]:
    """Ends a launcher that hangs with TERM, on which it ends its ranks."""
    pipe, env = subprocess.PIPE, launch_environment(is_one_machine())
    with subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, env=env, text=True
    ) as process:
        try:
            out, err = process.communicate(timeout=_SECONDS)
        except subprocess.TimeoutExpired:
            process.terminate()
            out, err = "", f"no answer in {_SECONDS} seconds; check firewalls and host names\n"
    return subprocess.CompletedProcess(command, process.returncode, out, err)


def _exchange(ranks: int | None) -> int:
    """A few steps over a ring of the ranks, which must give the bits that one process gives."""
    with join() as world:
        if ranks not in (None, world.size):
            raise InputError(
                f"{world.size} of {ranks} ranks joined; the launcher does not suit MPI"
            )
        import dolmpi as dm

        ring = dm.Network("ring", agents=world.size)
        spread, alone = (
            dm.solve(dm.Bilinear(), dm.DOL(0.1), ring, steps=10, verbose=False, comm=comm)
            for comm in (world, World())
        )
        agree = all(world.allgather((spread.iterates == alone.iterates[spread.hosted]).all()))
        hosts = listed(dict.fromkeys(world.gather(platform.node())))
        if world.rank == 0 and agree:
            _show("exchange", f"works: {world.size} ranks on {hosts} give one process's answer")
        elif world.rank == 0:
            _show("exchange", f"wrong: {world.size} ranks on {hosts} differ from one process")
    return 0 if agree else FAILED
