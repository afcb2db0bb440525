"""What makes two runs the same run: ranks must agree on it, and so must a resume."""

import dataclasses
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dolmpi.comm.world import World
from dolmpi.engine.machine import FRESH
from dolmpi.errors import InputError
from dolmpi.network import Network
from dolmpi.problems.base import Block
from dolmpi.spec.probe import differing, probe
from dolmpi.wording import agents_named

if TYPE_CHECKING:
    from dolmpi.spec.spec import Spec

Facts = dict[str, str]

NUMBER_TYPE, _SHARES = "the number type", "the agents' shares of the data"
_MAY_CHANGE: tuple[str, ...] = ("steps", "budget", "tol", "problem.ordinal")
_MAY_CHANGE += ("checkpoint.every_seconds", "checkpoint.lost_data")
DATA_KEYS = ("problem.data", "problem.payoffs", "problem.matrices")  # known by their contents


def flattened(table: Mapping[str, Any], skip: Iterable[str] = (), prefix: str = "") -> Facts:
    """Each value in a few words, by its dotted key."""
    facts: Facts = {}
    for name, value in table.items():
        if (key := f"{prefix}{name}") not in skip:
            is_table = isinstance(value, dict)
            facts |= flattened(value, skip, f"{key}.") if is_table else {key: _brief(value)}
    return facts


def spec_facts(spec: "Spec", skip: Iterable[str] = ()) -> Facts:
    facts = flattened(spec.to_table(""), [*skip, "network.graph", "network.rule"])
    return facts | {"the graph": _graph(spec.network)}


def dimensions(block: Block) -> Facts:
    facts = {NUMBER_TYPE: str(block.start.dtype)}
    for segment, rule in zip(block.segments, block.sets, strict=True):
        player, shape = segment.name, segment.shape
        facts[f"the shape of {player}"] = str(tuple(shape))
        table = {"kind": type(rule).__name__, **rule.to_table()} if rule else {}
        facts |= flattened(table, prefix=f"{player}_set.")
    return facts


def refuse_disagreement(world: World, facts: Facts) -> None:
    """Collective, inside `together`."""
    for key, first, own in _differences(world.broadcast(facts), facts):
        raise InputError(
            f"the ranks disagree on {key}: rank 0 has {first}, and rank {world.rank} has {own}"
        )


def fixed_facts(spec: "Spec", block: Block) -> Facts:
    """What may not change while a run goes on, but for its data and its code."""
    facts = spec_facts(spec, _MAY_CHANGE + DATA_KEYS) | dimensions(block)
    if isinstance(test := getattr(spec.problem, "test", None), Path) and test.is_file():
        facts["problem.test"] = _contents(test)
    elif isinstance(test, Path) and test.is_dir():
        parts = (_contents(part).encode() for part in sorted(test.rglob("*")) if part.is_file())
        facts["problem.test"] = f"a folder{_checksum(parts)}"
    if spec.settings.objective == "pooled":
        facts[_SHARES] = _brief(block.weights)
    return facts


def changes(saved: Facts, now: Facts, spec: "Spec") -> list[tuple[str, str, str]]:
    """Each key that differs, with what it was and is. One that a later version has added is no
    change while it has its default."""
    known = {key: value for key, value in _defaults(spec).items() if now.get(key) == value}
    return _differences(known | saved, now)


def identify(spec: "Spec", block: Block) -> dict[str, Any]:
    """Collective: on rank 0, all that a resume must find unchanged, as JSON can hold it."""
    world, checksums = block.site.world, list(block.fingerprints())
    has_checksums = any(world.allgather(any(checksums)))
    readings = [] if has_checksums else probe(partial(_gradients_near_start, block))
    gathered = world.gather((checksums, readings))
    if world.rank:
        return {}
    return {
        "facts": fixed_facts(spec, block),
        "checksums": [each for own, _ in gathered for each in own],
        "gradients": [each for _, own in gathered for each in own],
    }


def refuse_change(
    saved: dict[str, Any], now: dict[str, Any], spec: "Spec", folder: Path | None
) -> None:
    """Of two results of `identify`."""
    opening = f"cannot resume {folder}: " if folder else ""
    changed = changes(saved["facts"], now["facts"], spec)
    for key, was, value in changed:
        if key != _SHARES:  # which is better told by the agents whose data has changed
            raise InputError(f"{opening}{key} was {was}, and is now {value}")
    pairs = enumerate(zip_longest(saved["checksums"], now["checksums"], fillvalue=""))
    # Format 1 lacks the part of a checksum after a "+".
    edited = [agent for agent, (was, value) in pairs if was not in (value, value.split("+")[0])]
    moved = differing(saved["gradients"], now["gradients"], now["facts"][NUMBER_TYPE])
    agents = sorted({*moved, *edited})
    if agents or changed:
        sources = (getattr(spec.problem, key.split(".")[1], None) for key in DATA_KEYS)
        place = "".join(f" in {source}" for source in sources if isinstance(source, Path))
        whose = f" of {agents_named(agents)}" if agents else ""
        what = "data or gradient" if saved["gradients"] else "data"
        raise InputError(f"{opening}the {what}{whose}{place} has changed")


def _differences(first: Facts, second: Facts) -> list[tuple[str, str, str]]:
    rows = ((key, first.get(key, "none"), second.get(key, "none")) for key in first | second)
    return [row for row in rows if row[1] != row[2]]


def _defaults(spec: "Spec") -> Facts:
    names = "problem", "algorithm", "monitor"
    sections = {f"{name}.": getattr(spec, name) for name in names}
    sections |= {"": spec.settings, "network.": spec.network.options}
    return {
        prefix + field.name: _brief(field.default)
        for prefix, options in sections.items()
        for field in dataclasses.fields(options)
    }


def _brief(value: Any) -> str:
    """A file goes by its last name, as hosts mount folders in different places."""
    if isinstance(value, str):
        return repr(Path(value).name if value.startswith("/") else value)
    if isinstance(value, np.generic | int | float):
        return repr(np.asarray(value).item())
    if not isinstance(value, np.ndarray | list | tuple):
        return "a Python object"
    with suppress(TypeError, ValueError, RuntimeError):
        numbers = np.asarray(value, float, order="C")
        is_long = numbers.size > 8
        return (
            f"{numbers.shape} numbers{_checksum([numbers])}" if is_long else f"{numbers.tolist()}"
        )
    return f"[{', '.join(map(_brief, value))}]"


def _graph(network: Network) -> str:
    kinds = "<i8", "<i8", "<f8"
    arrays = [
        np.ascontiguousarray(array, kind)
        for turn in network.turns
        for array, kind in zip(turn[1:], kinds, strict=True)
    ]
    links = sum(len(turn.values) - turn.agents for turn in network.turns)
    return f"{network.agents} agents and {links} links{_checksum(arrays)}"


def _contents(path: Path) -> str:
    with path.open("rb") as file:
        return f"a file{_checksum(iter(lambda: file.read(1 << 20), b''))}"


def _checksum(buffers: Iterable[Any]) -> str:
    total = 0
    for buffer in buffers:
        total = zlib.crc32(buffer, total)
    return f" with checksum {total:08x}"


def _gradients_near_start(block: Block) -> np.ndarray:
    wave = np.cos(np.arange(block.start.shape[1], dtype=block.start.dtype))
    points, before = block.start.copy(), block.state()
    for rule, columns in zip(block.sets, block.columns(), strict=True):
        points[:, columns] += 0 if rule else 0.01 * (1 + wave[columns])
    try:
        return block.answer(block.query(points, FRESH))
    except Exception:  # if the user's code is at fault, the run's own first step will report it
        return np.full_like(points, np.nan)
    finally:
        block.restore(before)
