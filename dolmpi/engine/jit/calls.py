"""What an executor makes of a step's operations: calls that take no arguments."""

from collections.abc import Callable
from typing import Any

Op = Callable[[], object]


class Call:
    """`kernel(*args)`, for a numba function that returns None. Compiled code can make this call.

    Arguments are arrays, 64-bit numbers, flags and (named) tuples of these. Numbers are fixed from
    here on; whatever changes between steps lives in an array.
    """

    frame: Any = None  # the arguments as compiled code passes them, once it needs them
    needs: Any = None  # what must stay alive, as the arguments know it only by its address

    def __init__(self, kernel: Any, *args: Any) -> None:
        self.kernel, self.args = kernel, args

    def __call__(self) -> None:
        self.kernel(*self.args)
