"""A recorded step as text, an operation a line."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from dolmpi.engine import operations as ops
from dolmpi.engine.signal import Signal, Terms


def listing(operations: Sequence[ops.Operation], memories: Mapping[str, Signal]) -> str:
    names = _Names()
    lines = list(_lines(operations, names, ""))
    kept = (f"keep {name} = {names[own.delays]}" for name, own in memories.items() if own.delays)
    return "\n".join([*lines, *kept])


class _Names(dict[Signal, str]):
    """Signals without a name are numbered as they appear."""

    def __getitem__(self, signal: Signal) -> str:
        return signal.name or self.setdefault(signal, f"v{len(self) + 1}")


def _lines(operations: Sequence[ops.Operation], names: _Names, indent: str) -> Iterator[str]:
    for operation in operations:
        text = _expression(operation, names)
        outs = ", ".join(names[signal] for signal in operation.outs)
        yield indent + (f"{outs} = {text}" if outs else text)
        if isinstance(operation, ops.Branch):
            yield from _lines(operation.body, names, indent + "    ")


def _expression(operation: ops.Operation, names: _Names) -> str:
    label: Any = type(operation).__name__.lower()
    inputs = ", ".join(names[signal] for signal in operation.inputs)
    match operation:
        case ops.Sum():
            return _sum(operation.terms, names) + ", in the first step" * operation.first_step_only
        case ops.Send():
            return f"send {_sum(operation.terms, names)}, to {operation.route.weighting}"
        case ops.Post():
            return f"send {inputs} on {operation.channel.name}, to {operation.route.weighting}"
        case ops.Collect():
            return f"{operation.result}({operation.channel.name})"
        case ops.Branch():
            return f"{label} {inputs}:"
        case ops.Gradient() if operation.players != "xy":
            label = f"gradient_{operation.players}"
        case ops.Prox():
            label = f"prox_{ops.segments_of(operation)[operation.segment].name}"
        case ops.Entrywise(function=label) | ops.Draw(distribution=label) | ops.Reduce(how=label):
            pass
        case ops.Apply(function=named) | ops.Aggregate(function=named) | ops.Compute(kernel=named):
            label = getattr(named, "__name__", label).lstrip("_")
    return f"{label}({inputs})"


def _sum(terms: Terms, names: _Names) -> str:
    """Weights that differ between the segments are listed."""
    texts = []
    for (signal, times_step_size), weights in terms.items():
        numbers = [f"{weight + 0.0:g}" for weight in weights]
        factor = numbers[0] if len(set(numbers)) == 1 else f"({', '.join(numbers)})"
        factor = {"1": "", "-1": "-"}.get(factor, f"{factor} ")
        texts.append(f"{factor}{'mu ' * times_step_size}{names[signal]}")
    return " + ".join(texts).replace("+ -", "- ") or "0"
