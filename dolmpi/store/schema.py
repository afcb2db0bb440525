"""Reading JSON that must have a given form."""

import json
from pathlib import Path
from typing import Any

from dolmpi.errors import InputError

_LARGEST = 10**18


def read_json(path: Path, form: Any = dict) -> Any:
    try:
        value = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError):
        raise InputError(f"{path} is damaged: it is not JSON") from None
    return checked(value, form, path)


def checked(value: Any, form: Any, path: Path) -> Any:
    if (keys := misfit(value, form)) is not None:
        what = f"{'.'.join(keys)!r} is missing or" if keys else "it is"
        raise InputError(f"{path} is damaged: {what} not as dolmpi writes it")
    return value


def misfit(value: Any, form: Any) -> list[str] | None:
    """The keys that lead to the first part of `value` that does not have its form, if any.

    A form is a type, where `int` and `float` are counts and amounts; a test; `[form]` for a list;
    a tuple of forms for a list of that length; or a dict of them by key. There "key?" may be
    absent, and "*" stands for every key.
    """
    if isinstance(form, dict) and isinstance(value, dict):
        forms = dict.fromkeys(value, form["*"]) if "*" in form else form
        for name, inner in forms.items():
            key = name if name in value else name.removesuffix("?")
            keys = misfit(value[key], inner) if key in value else [] if key == name else None
            if keys is not None:
                return [key, *keys]
        return None
    if isinstance(form, list | tuple) and isinstance(value, list):
        items = form * len(value) if isinstance(form, list) else form
        fits = len(items) == len(value) and all(own is None for own in map(misfit, value, items))
    elif form is int or form is float:
        fits = type(value) in (int, form) and 0 <= value <= _LARGEST
    else:
        fits = isinstance(value, form) if isinstance(form, type) else callable(form) and form(value)
    return None if fits else []
