"""Telling the user how a run goes: a bar on a terminal, plain lines in a log, and a summary."""

import math
import os
import sys
import textwrap
import time
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from dolmpi.engine.prefixes import unprefixed
from dolmpi.log import log
from dolmpi.runtime.result import Result, Status
from dolmpi.runtime.run import Run
from dolmpi.spec.kinds import kind_of
from dolmpi.spec.spec import Spec
from dolmpi.supervision.environment import TERMINAL_WIDTH
from dolmpi.supervision.notifications import is_supervised, notify
from dolmpi.wording import agents_named, aligned, by_rows, counted, encodable, listed, printable

_FIRST_LINE_SECONDS, _LINE_SECONDS = 1.0, 60.0
_MOST_LINES = 12  # of a table by site or by group


class _SupervisorsBar:
    """A file for tqdm. Launchers pass on whole lines only, so the supervisor draws the bar."""

    encoding = "utf-8"

    def write(self, text: str) -> None:
        notify("bar", text.strip("\r").rstrip())

    def flush(self) -> None:
        pass


class Display:
    """Writes to standard error."""

    def __init__(self, run: Run, shown: bool) -> None:
        self._run, self._shown = run, shown
        self._bar: Any = None
        self._total = run.spec.settings.steps if run.spec.settings.is_fixed else None
        self._began = time.monotonic()
        self._next_line = _FIRST_LINE_SECONDS

    def __enter__(self) -> Self:
        if not self._shown:
            return self
        run = self._run
        log.info("\n".join([*describe(run.spec, run.world.size), *run.block.notes]))
        if run.steps:
            log.info(f"resuming from step {run.steps:,}")
        width = int(os.environ.get(TERMINAL_WIDTH, 0)) if is_supervised() else 0
        if width or sys.stderr.isatty():
            from tqdm import tqdm

            layout = "{percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt} [{remaining} left{postfix}]"
            self._bar = tqdm(
                total=self._total,
                initial=run.steps,
                bar_format=layout if self._total else "step {n:,} [{elapsed}{postfix}]",
                ncols=width - 1 if width else None,
                nrows=24,
                leave=False,
                file=_SupervisorsBar() if width else None,
            )
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def update(self) -> None:
        if not self._shown:
            return
        step, history = self._run.steps, self._run.monitor.history
        metrics = {name: own for name, own in history.latest.items() if name in history.followed}
        if self._bar is not None:
            self._bar.set_postfix_str(_metrics(dict(list(metrics.items())[:2])), refresh=False)
            self._bar.update(step - self._bar.n)
        elif (elapsed := time.monotonic() - self._began) >= self._next_line:
            self._next_line = elapsed + min(elapsed, _LINE_SECONDS)
            of_total = f" of {self._total:,}" if self._total else ""
            log.info(f"step {step:,}{of_total}: {_metrics(metrics)}".removesuffix(": "))


def describe(spec: Spec, ranks: int) -> list[str]:
    """The problem, the network and the step sizes of a spec that is filled in."""
    algorithm = spec.algorithm
    extras = [name for name in ("tracking", "exact_diffusion", "storm") if getattr(algorithm, name)]
    if algorithm.schedule != "constant":
        extras.append(f"{algorithm.schedule} schedule")
    sizes = [
        f"{key} = {mu:g}" for key in ("mu_x", "mu_y") if (mu := getattr(algorithm, key)) is not None
    ]
    return [
        f"{spec.problem.kind}: {spec.network}, on {counted(ranks, 'rank')}",
        f"{kind_of(algorithm)}: {', '.join(sizes + extras)}",
    ]


def summary(result: Result, resumption: Callable[[int | None], str] | None = None) -> str:
    """`resumption(steps)` is what to type to go on with the run, perhaps for more steps."""
    seconds = result.seconds_per_step
    pace = f"{seconds * 1e6:,.1f} us" if seconds < 1e-3 else f"{seconds * 1e3:,.1f} ms"
    lines = [f"{result.status} after {result.steps:,} steps, {pace} a step"]
    lines[0] += f": {result.reason}" * bool(result.reason)
    width = max(map(len, result.metrics))
    for heading, metrics in by_rows(result.metrics, result.rows).items():
        lines += [f"{heading}:"] * bool(heading)
        lines += [f"  {name:{width}}  {_number(name, value)}" for name, value in metrics.items()]
    if result.rows:
        lines += _table("site", result.sites) + _table("group", result.groups)
    lines += _stragglers(result.stragglers) if result.stragglers else []
    if result.missing:
        lines.append(f"this answer lacks the data of {agents_named(result.missing)}")
    if result.wire_bytes is not None:
        lines.append(
            f"the agents exchanged {result.history['bytes'][-1] / 1e6:,.2f} MB; with the monitor "
            f"and checkpoints, this job's ranks sent {result.wire_bytes / 1e6:,.2f} MB"
        )
    if result.best_step is not None:
        lines.append(f"the modules hold the best model, that of step {result.best_step:,}")
    if result.unsaved:
        lines.append(f"NOT saved: {result.unsaved}")
    elif result.folder:
        lines.append(f"saved in {result.folder}")
    if resumption and (result.unsaved or result.status is Status.INTERRUPTED):
        lines.append(f"to go on: {resumption(None)}")
    elif resumption and result.status is Status.UNCONVERGED:
        lines.append(f"to go on: {resumption(10 * max(result.most_steps, 100))}")
    return "\n".join(lines)


def _table(key: str, columns: Mapping[str, np.ndarray]) -> list[str]:
    """Of the test rows, if there are any. A long one shows its worst lines."""
    if len(columns.get(key, ())) < 2:
        return []
    prefix = "test_" * ("test_rows" in columns)
    shown = unprefixed(prefix, columns)
    heading = f"by {key}, on the {'test' if prefix else 'training'} rows"
    order = np.arange(len(columns[key]))
    if len(order) > _MOST_LINES:
        name = next(name for name in ("loss", "rmse", "auc", "accuracy", "rows") if name in shown)
        heading += f"; the {_MOST_LINES} of {len(order):,} with the worst {name}"
        order = np.argsort(shown[name] * (-1 if name in ("loss", "rmse") else 1))[:_MOST_LINES]
    rows = [
        {key: encodable(printable(str(columns[key][at])))[:40]}
        | {
            name: None if np.isnan(own[at]) else own[at].item()
            for name, own in shown.items()
            if name != key
        }
        for at in order
    ]
    return [f"{heading}:", textwrap.indent(aligned(rows), "  ")]


def _stragglers(table: dict[str, np.ndarray]) -> list[str]:
    """The slowest few."""
    seconds = table.get("seconds_a_gradient", np.ones(1))
    kinds = (
        ("slow, against the median", seconds / (np.median(seconds) or 1), 1.5, "{:.1f} times"),
        ("steps without its gradient", table["stale_steps"], 0.01, "{:.0%}"),
        ("late messages", table["late_messages"], 0.01, "{:.0%}"),
    )
    lines = []
    for name, values, least, form in kinds:
        worst = (at for at in np.argsort(-values, kind="stable") if values[at] >= least)
        if slow := listed((f"agent {at} ({form.format(values[at])})" for at in worst), 3):
            lines.append(f"{name}: {slow}")
    return lines or ["no agent was slow"]


def _metrics(metrics: dict[str, float]) -> str:
    measured = (item for item in metrics.items() if not math.isnan(item[1]))
    return ", ".join(f"{name} {value:.4g}" for name, value in measured)


def _number(name: str, value: float) -> str:
    decibels = f" ({10 * math.log10(value):.1f} dB)" if name == "mse" and value > 0 else ""
    return f"{value:.6g}{decibels}"
