"""In a command, a warning about the user's input is a plain message."""

import warnings
from typing import Any

from dolmpi.errors import InputWarning
from dolmpi.log import log


def show_plainly() -> None:
    show = warnings.showwarning

    def show_warning(message: Any, category: type[Warning], *place: Any, **others: Any) -> None:
        if issubclass(category, InputWarning):
            log.warning("%s", message)
        else:
            show(message, category, *place, **others)

    warnings.showwarning = show_warning
    warnings.simplefilter("default", InputWarning)  # PYTHONWARNINGS=ignore is meant for libraries
