"""What each public name says of its arguments, for the API reference and for its test."""

import dataclasses
import inspect
import re
from typing import Any

import dolmpi
from dolmpi.network.options import NetworkOptions

# Users get these from dolmpi, and never construct them.
_RECEIVED = {
    *("GameResult", "Model", "Progress", "Result", "Run", "Status", "Step", "SweepResult"),
    "Vector",
}


def is_called(thing: Any) -> bool:
    is_exception = inspect.isclass(thing) and issubclass(thing, Exception)
    return thing.__name__ not in _RECEIVED and not is_exception


def section(thing: Any, title: str) -> dict[str, str]:
    """The entries under that title in the docstring. `a, b: text` describes both names."""
    found = re.search(rf"^{title}:\n((?: .*\n?)+)", inspect.cleandoc(thing.__doc__ or ""), re.M)
    entries = re.findall(r"^    (\S[^:]*): (.*(?:\n     .*)*)", found[1] if found else "", re.M)
    return {
        name.lstrip("*"): " ".join(text.split())
        for names, text in entries
        for name in names.split(", ")
    }


def arguments(thing: Any) -> list[tuple[inspect.Parameter, str]]:
    """Each parameter with its text: from `Args:`, a base class's, or the help of its `option`."""
    sources = [thing, NetworkOptions] if thing is dolmpi.Network else [thing]
    parameters, texts = {}, {}
    for source in sources:
        parameters = inspect.signature(source).parameters | parameters
        for field in dataclasses.fields(source) if dataclasses.is_dataclass(source) else ():
            texts[field.name] = field.metadata.get("help", "")
    for owner in reversed(getattr(thing, "__mro__", [thing])):
        texts |= section(owner, "Args")
    order = [*inspect.signature(thing).parameters, *parameters]
    return [(parameters[name], texts.get(name, "")) for name in dict.fromkeys(order)]
