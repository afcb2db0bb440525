"""`dolmpi check`: load all that a run would, say what was found, and stop."""

import argparse
import statistics
from contextlib import closing
from typing import Any

import numpy as np

from dolmpi.cli.arguments import add_json, add_ranks, add_spec
from dolmpi.cli.output import diverting_prints, print_outcome
from dolmpi.engine.machine import FRESH
from dolmpi.errors import InputError
from dolmpi.problems.base import Block
from dolmpi.runtime.assembly import prepare
from dolmpi.runtime.display import describe
from dolmpi.spec.file import parse_assignments
from dolmpi.spec.kinds import kind_of
from dolmpi.spec.spec import Spec
from dolmpi.spec.stored import load_spec
from dolmpi.supervision.joining import join
from dolmpi.wording import aligned, printable

MOST_LISTED, FIRST_LISTED = 20, 5  # agents: all up to the one, and beyond it the first few

Facts = dict[str, Any]


def configure(parser: argparse.ArgumentParser) -> None:
    add_spec(parser)
    add_ranks(parser)
    add_json(parser)


def run(args: argparse.Namespace) -> int:
    with join() as world:
        with diverting_prints(args.json):
            loaded = load_spec(args.spec, parse_assignments(args.set), world)
            spec, block, network = prepare(loaded, world)
            with closing(block):
                _try_gradients(block)
        if world.rank == 0:
            facts = _facts(spec, block, network.spectral_gap)
            lines = *describe(spec, world.size), *block.notes, *_lines(facts)
            print_outcome("\n".join(lines), facts, args.json)
    return 0


def _try_gradients(block: Block) -> None:
    is_finite = np.isfinite(block.answer(block.query(block.start, FRESH))).all(axis=1)
    if not is_finite.all():
        agent = block.site.hosted[is_finite.argmin()]
        raise InputError(f"agent {agent}'s gradient is not finite at the start")


def _facts(spec: Spec, block: Block, gap: float) -> Facts:
    algorithm, steps = spec.algorithm, spec.settings.most_steps

    def sizes(step: int) -> list[float]:
        is_adaptive = algorithm.mu_x is None
        return [] if is_adaptive else algorithm.step_sizes(step, step + 1, gap)[0].tolist()

    shapes = getattr(block, "table", block).shapes  # as stated, not as the default solver has them
    return {
        "problem": spec.problem.kind,
        "notes": list(block.notes),
        "x_shape": shapes[0],
        "y_shape": shapes[1],
        "agents": spec.network.agents,
        "spectral_gap": gap,
        "objective": spec.settings.objective,
        "algorithm": kind_of(algorithm),
        "mu_x": algorithm.mu_x,
        "mu_y": algorithm.mu_y,
        "schedule": algorithm.schedule,
        "steps": spec.settings.steps,
        "most_steps": steps,
        "tol": spec.settings.tol,
        "first_step": sizes(0),
        "last_step": sizes(max(steps - 1, 0)),
        **_by_agent(spec, block),
    }


def _by_agent(spec: Spec, block: Block) -> dict[str, list[Any]]:
    dataset: Any = getattr(block, "dataset", None)
    columns = {
        "rows": getattr(dataset, "counts", getattr(block, "rows", None)),
        "positives": dataset.positives if getattr(dataset, "binary", False) else None,
        "perron": spec.network.perron,
        "weights": block.weights,
    }
    numbers = {key: column.tolist() for key, column in columns.items() if column is not None}
    return {"names": [str(name) for name in spec.network.names], **numbers}


def _lines(facts: Facts) -> list[str]:
    sizes = [f"{np.prod(facts[key], dtype=int):,}" for key in ("x_shape", "y_shape")]
    ranges = [
        f"{name} = {first:.3g}" if first == last else f"{name} from {first:.3g} to {last:.3g}"
        for name, first, last in zip(
            ("mu_x", "mu_y"), facts["first_step"], facts["last_step"], strict=False
        )
    ]
    lines = {
        "unknowns": "{} in x, {} in y".format(*sizes),
        "spectral gap": f"{facts['spectral_gap']:.3g}",
        "objective": facts["objective"],
        "steps": f"{_length(facts)}, with {' and '.join(ranges) or 'adaptive step sizes'}",
    }
    return ["", *(f"{name:14}{text}" for name, text in lines.items()), "", _agents(facts)]


def _length(facts: Facts) -> str:
    most, tol = facts["most_steps"], facts["tol"]
    if tol is not None:
        return f"until tol = {tol:g} is met, at most {most:,}"
    if facts["steps"] is None:
        return f"until the answer is right, at most {most:,}"
    return f"{most:,}"


def _agents(facts: Facts) -> str:
    titles = {
        "rows": "rows",
        "positives": "positives",
        "perron": "Perron weight",
        "weights": "weight in objective",
    }
    columns = {title: facts[key] for key, title in titles.items() if key in facts}
    agents = facts["agents"]
    rows: list[dict[str, object]] = [
        {"agent": printable(facts["names"][k])}
        | {title: each[k] for title, each in columns.items()}
        for k in range(agents if agents <= MOST_LISTED else FIRST_LISTED)
    ]
    if agents <= MOST_LISTED:
        return aligned(rows)
    rows.append({"agent": "..."} | dict.fromkeys(columns))
    for name, summarise in (("least", min), ("median", statistics.median), ("most", max)):
        rows.append({"agent": name} | {title: summarise(each) for title, each in columns.items()})
    return f"{aligned(rows)}\n--json lists all {agents:,} agents"
