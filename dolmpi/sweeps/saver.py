"""What of a sweep goes into its folder, on rank 0."""

import json
from collections.abc import Sequence
from typing import Any

import tomli_w

from dolmpi.errors import InputError
from dolmpi.network import Network
from dolmpi.report.page import write_page
from dolmpi.store import reading
from dolmpi.store.names import CELLS, HISTORIES, RESULTS, SPEC
from dolmpi.store.sweep_folder import SweepFolder
from dolmpi.store.trials import Trial
from dolmpi.sweeps import tables
from dolmpi.sweeps.cells import CellSpec, title
from dolmpi.sweeps.dry_run import DryRun

_MOST_NETWORKS, _MOST_NOTES = 6, 40


def begin(folder: SweepFolder, tried: Sequence[DryRun], trials: int) -> list[Trial]:
    """Gives the trials that earlier jobs finished."""
    _refuse_changes(folder, {own.cell.key: own for own in tried})
    cells = [own.cell for own in tried]
    listing = {
        cell.key: {"labels": cell.labels, "spec": cell.table, "facts": facts, "reading": first}
        for cell, facts, first, *_ in tried
    }
    heading = f"# What all cells share. Each cell's whole spec is in {CELLS}.\n"
    contents: dict[str, Any] = {
        CELLS: json.dumps(listing),
        SPEC: heading + tomli_w.dumps(_common([cell.table for cell in cells])),
    }
    captions = {}
    for number, (caption, network) in enumerate(_networks(cells), 1):
        contents[name := f"network-{number}.npz"], captions[name] = network.save, caption
    return folder.begin(
        contents,
        trials,
        needs_python=any(cell.needs_python for cell in cells),
        notes=[*dict.fromkeys(note for own in tried for note in own.notes)][:_MOST_NOTES],
        networks=captions,
    )


def publish(
    folder: SweepFolder, status: str, labels: dict[str, Any], finished: list[Trial], **times: Any
) -> None:
    """Bring the tables and the page up to date. The histories wait for the job's end."""
    cells = reading.grouped(labels, finished)
    with folder.refusing():
        tables.write_results(folder.path / RESULTS, cells)
        if status != "running" and any(cell.trials for cell in cells):
            tables.write_histories(folder.path / HISTORIES, cells)
        folder.mark(status, **times)
    cells = reading.grouped(labels, finished, folder.unfinished.values())
    manifest = folder.manifest
    write_page(reading.Study(folder.path, manifest, cells, manifest["networks"], is_sweep=True))


def _refuse_changes(folder: SweepFolder, tried: dict[str, DryRun]) -> None:
    for key, saved in folder.earlier_cells().items():
        cell = f"the cell {title(saved['labels']) or 'of the plain spec'}"
        if key not in tried:
            reason = f"the grid no longer has {cell}"
        elif change := tried[key].change(saved["facts"], saved["reading"]):
            reason = f"in {cell}, {change}"
        else:
            continue
        raise InputError(
            f"cannot go on with the sweep in {folder.path}: {reason}; choose another folder, "
            "or start afresh with --overwrite (in Python, overwrite=True)"
        )


def _networks(cells: Sequence[CellSpec]) -> list[tuple[str, Network]]:
    """The first few that differ, with their captions."""
    found = {}
    for cell in cells:
        network, labels = cell.spec.network, cell.labels
        caption = labels.get("network") or labels.get("network.graph")
        found[str(caption or str(network).partition(", ")[2]), str(network)] = network
    return [(caption, network) for (caption, _), network in found.items()][:_MOST_NETWORKS]


def _common(specs: list[Any]) -> dict[str, Any]:
    shared: dict[str, Any] = {}
    for key, first in specs[0].items():
        values = [table.get(key) for table in specs]
        if all(isinstance(value, dict) for value in values):
            shared |= {key: inner} if (inner := _common(values)) else {}
        elif all(value == first for value in values):
            shared[key] = first
    return shared
