"""Phrases that messages, summaries and reports share."""

import sys
from collections.abc import Iterable


def listed(items: Iterable[object], most: int = 8) -> str:
    """The first few items, and how many more there are."""
    names = [str(item) for item in items]
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def printable(text: str) -> str:
    """The user's text on one line, with nothing that would steer a terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def encodable(text: str) -> str:
    """With escapes for what standard output cannot show."""
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)
