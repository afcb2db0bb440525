"""Doctor, and ranks that start as singletons."""

import sys

import pytest
from launching import DOLMPI, dolmpi, launch, mpirun

from dolmpi.supervision.environment import launched_size
from dolmpi.supervision.library import find_library

# A foreign launcher: two processes that are told their rank in a way that the library cannot use.
FOREIGN = """#!/bin/sh
if [ "$1" = --version ]; then echo "{version}"; exit; fi
shift 2
export MV2_COMM_WORLD_SIZE=2
SLURM_PROCID=1 "$@" &
SLURM_PROCID=0 "$@"
code=$?; wait; exit $code
"""
SCRIPT = """
from mpi4py import MPI
import dolmpi as dm
from dolmpi.comm.world import World
from dolmpi.supervision.joining import join

for comm in (World(), MPI.COMM_SELF):
    with join(comm) as world:
        print("alone by choice")
dm.solve(dm.Bilinear())
print("solved")
"""


@pytest.fixture
def foreign(tmp_path, monkeypatch):
    monkeypatch.setenv("OMPI_MCA_btl_sm_backing_directory", str(tmp_path))  # aborts leave files
    version = "HYDRA 4.0" if find_library().vendor == "Open MPI" else "mpiexec (Open MPI) 5.0"
    launcher = tmp_path / "mpiexec"
    launcher.write_text(FOREIGN.format(version=version))
    launcher.chmod(0o755)
    return launcher


@pytest.mark.launches
def test_doctor_exchanges_on_two_ranks():
    done = dolmpi("doctor")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "match     yes" in done.stdout
    assert "works: 2 ranks" in done.stdout


@pytest.mark.launches
def test_doctor_finds_a_foreign_launcher_whose_ranks_are_refused(foreign):
    patch = f"import dolmpi.supervision.launcher as l; l.find_launcher = lambda: {str(foreign)!r}"
    done = launch(
        sys.executable, "-c", f"{patch}; from dolmpi.cli.main import main; main()", "doctor"
    )
    assert done.returncode == 1
    assert "match     no" in done.stdout
    assert done.stdout.count("each would run the whole job alone") == 1


@pytest.mark.launches
def test_solve_refuses_singletons_once(foreign):
    done = launch(foreign, "-n", 2, sys.executable, "-uc", SCRIPT)
    assert done.returncode == 2
    assert (done.stdout.count("alone by choice"), done.stdout.count("solved")) == (4, 0)
    assert done.stderr.count("that library's own mpiexec") == 1
    assert "Traceback" not in done.stderr


@pytest.mark.launches
def test_a_missing_library_is_named_once():
    absent = {"MPI4PY_LIBMPI": "absent"}
    alone = dolmpi("doctor", env=absent)
    assert (alone.returncode, alone.stdout.count("finds no MPI library")) == (1, 1)
    launched = launch(*mpirun(2), *DOLMPI, "doctor", env=absent)
    assert launched.returncode != 0
    assert launched.stderr.count("finds no MPI library") == 1


@pytest.mark.parametrize(
    ("variables", "size"),
    [
        ({"SLURM_NTASKS": "4", "SLURM_PROCID": "0"}, None),  # a batch script
        ({"SLURM_STEP_NUM_TASKS": "4"}, 4),
        ({"SLURM_STEP_NUM_TASKS": "2", "OMPI_COMM_WORLD_SIZE": "8"}, 8),  # mpirun's own srun
        ({"SLURM_STEP_NUM_TASKS": "1", "PMI_SIZE": "8", "MPI_LOCALNRANKS": "8"}, 8),
        ({"PMIX_RANK": "3"}, 0),
    ],
)
def test_the_innermost_launcher_counts(variables, size, monkeypatch):
    monkeypatch.setattr("os.environ", variables)
    assert launched_size() == size
