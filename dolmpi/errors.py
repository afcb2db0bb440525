"""The error for input that the user can correct."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from dolmpi.wording import listed


class InputError(ValueError):
    """Bad input. The message names the cause; the command prints it once and exits with 2.

    Examples:
        >>> try:
        ...     dm.Network("rng", agents=4)
        ... except dm.InputError as error:
        ...     print(error)
        unknown graph 'rng'; did you mean 'ring'?
    """


class InputWarning(UserWarning):
    """Input that was read, but not all as it stands: a word where a number belongs, say.

    Examples:
        >>> import warnings
        >>> warnings.simplefilter("error", dm.InputWarning)  # refuse such input
    """


def unknown(what: str, name: str, known: Iterable[str]) -> InputError:
    """The error for a name that is not among `known`, with the nearest one that is."""
    spellings = {str(option).lower(): str(option) for option in known}
    by_key = {dotted.rpartition(".")[2]: full for dotted, full in reversed(spellings.items())}
    guesses = by_key | spellings
    nearest = difflib.get_close_matches(str(name).lower(), guesses, n=1, cutoff=0.5)
    if nearest:
        return InputError(f"unknown {what} {name!r}; did you mean {guesses[nearest[0]]!r}?")
    return InputError(f"unknown {what} {name!r}; choose from {listed(spellings.values(), 20)}")


@contextmanager
def blaming(agent: int) -> Iterator[None]:
    """Name the agent in any error from the user's code inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"agent {agent}: {error}") from None
    except SystemExit as error:  # its code would pass for the run's own
        raise RuntimeError(f"agent {agent}'s code called sys.exit({error.code!r})") from error
    except Exception as error:
        error.add_note(f"raised by agent {agent}")
        raise
