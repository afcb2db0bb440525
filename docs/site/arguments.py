"""A Griffe extension that lists all of a public name's arguments, inherited options included."""

import re
import runpy
from pathlib import Path

import griffe

import dolmpi

public = runpy.run_path(str(Path(__file__).with_name("public.py")))


class Arguments(griffe.Extension):
    def on_package(self, *, pkg, **_):
        for name in dolmpi.__all__:
            thing = getattr(dolmpi, name)
            found = pkg[f"{thing.__module__.removeprefix('dolmpi.')}.{name}"]
            kinds = griffe.DocstringSectionKind
            sections = found.docstring.parsed = [
                each
                for each in found.docstring.parse("google", warnings=False)
                if each.kind not in (kinds.parameters, kinds.attributes)
            ]
            if entries := public["section"](thing, "Attributes"):
                rows = [griffe.DocstringAttribute(key, description=entries[key]) for key in entries]
                sections.insert(-1, griffe.DocstringSectionAttributes(rows))
            if public["is_called"](thing):
                rows = [_row(*each) for each in public["arguments"](thing)]
                sections.insert(-1, griffe.DocstringSectionParameters(rows))


def _row(parameter, text):
    default = None if parameter.default is parameter.empty else repr(parameter.default)
    if choices := re.search(r"Literal\[(.*?)\]", str(parameter.annotation)):
        text = f"{text.rstrip('.')}. Names: `{choices[1]}`"
    if default not in (None, "None"):
        text = f"{text.rstrip('.')}. Default: `{default}`"
    return griffe.DocstringParameter(parameter.name, description=text.rstrip(".") + ".")
