"""`dolmpi sweep`."""

import argparse
import hashlib
import json
from pathlib import Path
from typing import TYPE_CHECKING

from dolmpi.cli.arguments import add_json, add_ranks, add_restarts, add_spec
from dolmpi.cli.output import diverting_prints, print_outcome
from dolmpi.comm.world import World
from dolmpi.errors import InputError
from dolmpi.supervision.failure import EXIT_CODES
from dolmpi.supervision.joining import join
from dolmpi.supervision.launcher import resume_command
from dolmpi.supervision.notifications import notify
from dolmpi.wording import aligned, encodable

if TYPE_CHECKING:
    from dolmpi.sweeps.result import SweepResult

_MOST_LISTED = 20


def configure(parser: argparse.ArgumentParser) -> None:
    add_spec(parser)
    parser.add_argument(
        "--grid",
        action="extend",
        nargs="+",
        default=[],
        metavar="KEY=V1,V2",
        help="values to try for a key of the spec, such as algorithm.mu_x=0.05,0.1",
    )
    parser.add_argument("--trials", type=int, help="runs of each cell, with consecutive seeds")
    add_ranks(parser)
    parser.add_argument("--out", type=Path, help="the folder (default: runs/SPEC-sweep-CHECKSUM)")
    parser.add_argument("--overwrite", action="store_true", help="replace a sweep that is there")
    add_restarts(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> int:
    with join() as world:
        with diverting_prints(args.json):
            result = _work(args, world)
        return _conclude(result, args.json, world)


def resume(args: argparse.Namespace) -> int:
    """For `dolmpi resume`, where its folder is a sweep's."""
    if args.steps is not None or args.set:
        with join():
            raise InputError(f"{args.folder} holds a sweep, which --steps and --set cannot change")
    vars(args).update(spec=args.folder, grid=[], trials=None, out=None, overwrite=False)
    return run(args)


def _work(args: argparse.Namespace, world: World) -> "SweepResult":
    from dolmpi.runtime.loop import Outputs
    from dolmpi.spec.file import parse_assignments
    from dolmpi.store.names import is_sweep
    from dolmpi.sweeps.grid import parse_grid
    from dolmpi.sweeps.scheduler import run_sweep
    from dolmpi.sweeps.sweep import plan, saved_plan

    if world.broadcast(is_sweep(args.spec)):
        if args.grid or args.set or args.out:
            raise InputError(
                f"{args.spec} is a sweep's folder; to change more than --trials, name a spec"
            )
        (cells, trials), out = saved_plan(args.spec, args.trials, world), args.spec
    else:
        grid, changes = parse_grid(args.grid), parse_assignments(args.set)
        cells, trials = plan(args.spec, grid, args.trials, changes, world.size)
        # The same command finds the same folder, and goes on from where it stopped.
        digest = hashlib.sha256(json.dumps([(cell.key, cell.table) for cell in cells]).encode())
        out = args.out or Path(f"runs/{args.spec.stem}-sweep-{digest.hexdigest()[:6]}")
    return run_sweep(cells, trials, world, Outputs(out, args.overwrite))


def _conclude(result: "SweepResult", as_json: bool, world: World) -> int:
    statuses = {trial.status for cell in result.cells for trial in cell.trials}
    status = str(result.status)
    if status == "finished" and statuses and statuses <= {"diverged", "unconverged"}:
        status = "unconverged" if "unconverged" in statuses else "diverged"
    code = world.broadcast(EXIT_CODES[status])
    if world.rank == 0:
        from dolmpi.report.summary import main_metric

        metric, ranking = main_metric(result.cells), result.ranking()
        text = _describe(result, metric, ranking, world.size)
        facts = {"status": str(result.status), "cells": len(ranking), "trials": result.trials}
        rest = {"metric": metric, "ranking": ranking, "folder": str(result.folder)}
        print_outcome(text, facts | rest, as_json)
        notify("exit", code)
    return code


def _describe(result: "SweepResult", metric: str, ranking: list[dict], ranks: int) -> str:
    from dolmpi.report import summary

    assert result.folder
    done, lines = sum(row["trials"] for row in ranking), []
    if done:
        axes = list(ranking[0])[1 : list(ranking[0]).index("trials")]
        titles = _titles(metric, result.trials)
        if "gradient_calls" in summary.sort_keys(result.cells, metric):
            titles = {"gradient_calls": "gradient calls"} | titles
        rows = [
            {axis: "" if row[axis] is None else str(row[axis]) for axis in axes}
            | {key: row[key] for key in ("trials", "diverged")}
            | {title: _number(row[key]) for key, title in titles.items()}
            for row in ranking[:_MOST_LISTED]
        ]
        rule = f"ranked {summary.ranking_rule(result.cells, metric)}"
        lines = ["", rule, aligned(rows), *["..."] * (len(ranking) > _MOST_LISTED), ""]
    lines.append(f"{result.status}, with {done:,} of {len(ranking) * result.trials:,} trials done")
    lines[-1] = "; ".join([lines[-1], *summary.failures(result.cells)])
    lines.append(f"saved in {result.folder}: see report.html and results.csv")
    if result.status == "interrupted":
        lines.append(f"to go on: the same command, or {resume_command(result.folder, ranks)}")
    return encodable("\n".join(lines))


def _titles(metric: str, trials: int) -> dict[str, str]:
    spread = {"median": f"median {metric}", "p10": "10%", "p90": "90%"}
    return spread if trials > 1 else {"median": metric}


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.0f}" if 1e4 <= value < 1e7 else f"{value:.4g}"
