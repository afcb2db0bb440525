"""What `dolmpi submit` does before it needs SLURM."""

import argparse
import os
import subprocess
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from dolmpi.cli import submit
from dolmpi.errors import InputError
from dolmpi.supervision import batch_job, batch_script, slurm
from dolmpi.supervision.library import Library

TABLE = ["--set=problem.kind=auc", "--set=network.agents=2"]


@pytest.fixture
def dry_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("spec.toml").write_text("[problem]\nkind = 'bilinear'")
    Path("rows.csv").write_text("a,b\n1,0\n2,1\n3,0\n4,1\n")

    def run(*words):
        parser, before = argparse.ArgumentParser(), sorted(tmp_path.iterdir())
        submit.configure(parser)
        assert submit.run(parser.parse_args([*words, "--dry-run"])) == 0
        assert sorted(tmp_path.iterdir()) == before
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize(
    ("vendor", "plugin", "launcher"),
    [("Open MPI", "pmix", "mpirun"), ("MPICH", "pmi2", "'srun --mpi=pmi2'"), ("?", None, "mpirun")],
)
def test_srun_is_used_where_it_has_the_librarys_plugin(
    dry_run, monkeypatch, vendor, plugin, launcher
):
    monkeypatch.setattr(batch_job, "find_library", lambda: Library(vendor, "5", plugin))
    monkeypatch.setattr(slurm, "ask", lambda *_: "srun: MPI types are...\nsrun: none\nsrun: pmi2")
    script = dry_run("spec.toml", "-n", "4", "--time", "4", "--sbatch=--mem=8G")
    assert f"--launcher {launcher} " in script
    for option in ("ntasks=4", "time=4", "signal=B:USR1@60", "requeue", "mem=8G"):
        assert f"\n#SBATCH --{option}\n" in script


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["absent.toml"], "cannot read .*absent.toml"),
        (["."], "not a run folder"),
        (["spec.toml", "--set=stpes=3"], "did you mean 'steps'"),
        (["spec.toml", "-n=3", "--set=network.agents=2"], r"more ranks \(3\) than agents \(2\)"),
        (["spec.toml", "-n=1", "--nodes=2"], "at least one a node"),
        (["spec.toml", "--time=4h"], "HH:MM:SS"),
        (["spec.toml", "--sbatch=mem=4G"], "long option"),
        (["spec.toml", "--out=."], "is in use"),
        (["spec.toml", "--out=rows.csv/run"], "cannot write"),
        (["spec.toml", *TABLE, "--set=problem.data=absent.csv"], "does not exist"),
        (["spec.toml", *TABLE, "--set=problem.data=rows.csv", "--set=problem.label=zz"], "'zz'"),
    ],
)
def test_mistakes_are_found_before_the_queue(dry_run, words, cause):
    with pytest.raises(InputError, match=cause):
        dry_run(*words)


@pytest.mark.parametrize("pattern", ["site{agent}.csv", "site{agent:02}.csv"])
def test_the_agents_own_files_may_be_on_the_nodes_alone(dry_run, pattern):
    assert "#SBATCH" in dry_run("spec.toml", *TABLE, f"--set=problem.data={pattern}")


@pytest.mark.parametrize(
    ("limit", "seconds"),
    [
        ("2", 30),
        ("2:40", 40),
        ("0:04:00", 60),
        ("0-1", 120),
        ("0-0:2", 30),
        ("0", 120),
        ("0:5", 15),
    ],
)
def test_the_warning_fits_the_time_limit(limit, seconds):
    assert batch_script.warning_seconds(limit) == seconds


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0")))
@example("""a b'c"$(d) `e` %j \\ !\n#SBATCH --hold\r\n""")
@example("caf\udce9")
def test_users_text_stays_text(text):
    script = batch_script.script_text(
        [f"--job-name={text}"], f"printf %s {batch_script.shell_word(text)}"
    )
    assert len(script.splitlines()) == 3
    done = subprocess.run(["bash"], input=script.encode(), capture_output=True, timeout=30)
    assert done.stdout == os.fsencode(text)


def test_this_machines_memory_does_not_limit_the_job(dry_run, monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1")
    assert "exec " in dry_run("spec.toml", *TABLE, "--set=problem.data=rows.csv")


@pytest.mark.parametrize(
    ("words", "ranks"),
    [
        ("--nodes=2 --sbatch=--ntasks-per-node=4", 8),
        ("--sbatch=--nodes=3-5", 3),
        ("-n=6 --nodes=2 --sbatch=--ntasks-per-node=4", 6),
        ("-n=6 --sbatch=--ntasks=7", 7),
    ],
)
def test_the_ranks_are_counted_from_all_the_options(words, ranks, dry_run):
    with pytest.raises(InputError, match=rf"more ranks \({ranks}\)"):
        dry_run("spec.toml", "--set=network.agents=2", *words.split())
