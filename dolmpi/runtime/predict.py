"""`dolmpi.predict`: scoring new rows with the model in a run folder."""

import math
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from dolmpi.data.encoding import Encoding
from dolmpi.errors import InputError
from dolmpi.log import log
from dolmpi.runtime.result import Result, Status
from dolmpi.store.descriptions import read_model
from dolmpi.store.manifest import run_manifest
from dolmpi.store.names import MODEL, SOLUTION


def predict(run: Result | str | os.PathLike[str], rows: Any) -> dict[str, np.ndarray]:
    """Score new rows with a trained model, and return columns with an entry for each.

    `prediction` is a class, of the type that pandas would read, or a number in the label's units.
    Classifiers add `score`, which is above zero for the positive class, and logistic ones
    `probability`, of that class.
    Missing cells, cells that count as missing and lines that are no rows give an `InputWarning`.

    Args:
        run: a run folder, or the `Result` of a run that has one.
        rows: a file's path, a DataFrame or an array.

    Examples:
        >>> from sklearn.datasets import load_breast_cancer
        >>> load_breast_cancer(as_frame=True).frame.to_csv("cancer.csv", index=False)
        >>> result = dm.solve(dm.AUC(data="cancer.csv", label="target"), out="run")
        >>> dm.predict(result, "cancer.csv")["prediction"][:3]
        array([0, 0, 0])
    """
    return _predict(run, rows, typed=True)


def predict_as_spelled(run: Path, rows: Path) -> dict[str, np.ndarray]:
    """With every class as text, for writing to a file."""
    return _predict(run, rows, typed=False)


def _predict(run: Result | str | os.PathLike[str], rows: Any, typed: bool) -> dict[str, np.ndarray]:
    model, x = _read(_folder(run))
    encoding = Encoding.from_json(model["encoding"])
    width = encoding.features.width
    if len(x) < width + (2 if model["output"] == "auc" else model["intercept"]):
        raise InputError(f"{_folder(run) / MODEL} is damaged: it does not fit {SOLUTION}")
    scores = encoding.matrix(rows) @ x[:width]
    if model["intercept"]:
        scores += x[width]
    if model["output"] == "auc":
        scores -= _auc_threshold(x[width], x[width + 1], model["positive_share"])
    columns = {"prediction": encoding.label.decode(scores, typed)}
    if model["output"] == "logistic":
        columns["probability"] = np.exp(-np.logaddexp(0, -scores))
    return columns | ({"score": scores} if encoding.classes else {})


def _auc_threshold(positive_mean: float, negative_mean: float, prior: float) -> float:
    """AUC only ranks, so the cut is that of linear discriminant analysis. At the optimum, where
    the classes' mean scores are `gap` apart, their variances add up to gap (1 - gap)."""
    gap = min(max(positive_mean - negative_mean, 0.0), 1.0)
    return (positive_mean + negative_mean - (1 - gap) * math.log(prior / (1 - prior))) / 2


def _folder(run: Result | str | os.PathLike[str]) -> Path:
    if not isinstance(run, Result):
        return Path(run)
    if run.folder is None:
        raise InputError("this run saved no model to predict with; run it with out=FOLDER")
    return run.folder


def _read(folder: Path) -> tuple[dict[str, Any], np.ndarray]:
    status = run_manifest(folder)["status"]
    if status == Status.DIVERGED:
        raise InputError(f"the run in {folder} diverged, so it has no model to predict with")
    if not (folder / SOLUTION).exists():
        raise InputError(f"the run in {folder} has not ended: it has no {SOLUTION} yet")
    if status == Status.UNCONVERGED:
        log.warning(f"the run in {folder} is unconverged, so its model may be far from the best")
    if not (folder / MODEL).exists():
        raise InputError(f"{folder} has no model to predict with: its problem is not on a table")
    try:
        with np.load(folder / SOLUTION) as solution:
            x = solution["x"]
    except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile) as error:
        raise InputError(f"cannot read {folder / SOLUTION}: {error}") from None
    return read_model(folder), x
