"""`dolmpi.predict`: scoring new rows with a run's model."""

import os
from typing import Any

from dolmpi.errors import InputError
from dolmpi.runtime.model import Columns, Model, check_status
from dolmpi.runtime.result import Result


def predict(run: Result | Model | str | os.PathLike[str], rows: Any) -> Columns:
    """Score new rows with a trained model, and return columns with an entry for each.

    `prediction` is a class, of the type that pandas would read, or a number in the label's units.
    Two classes add `score`, which is above zero for the positive class, and in a logistic model
    `probability`, of that class. More classes add `probability_CLASS` for each.
    Missing cells, cells that count as missing and lines that are no rows give an `InputWarning`.

    Args:
        run: a `Result`, its `Model`, or a run folder.
        rows: a file's path, or a table in memory.

    Examples:
        >>> patients = {"dose": [1, 3, 5, 6, 8], "cured": ["no", "yes", "no", "yes", "yes"]}
        >>> result = dm.solve(dm.AUC(data=patients, label="cured"))
        >>> dm.predict(result, {"dose": [0, 9]})["prediction"].tolist()
        ['no', 'yes']
    """
    if isinstance(run, str | os.PathLike):
        return Model.load(run).predict(rows)
    if isinstance(run, Model):
        return run.predict(rows)
    if not isinstance(run, Result):
        raise InputError(f"predict needs a result, a model or a folder, not {type(run).__name__}")
    check_status(run.status, f"the run in {run.folder}" if run.folder else "this run")
    if run.model is None:
        raise InputError("this run has no model: its problem is not on a table")
    return run.model.predict(rows)
