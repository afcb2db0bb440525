"""`dolmpi.Model`: a trained linear model, with the encoding of its table."""

import math
import os
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from dolmpi.data.encoding import Encoding
from dolmpi.errors import InputError
from dolmpi.log import log
from dolmpi.store.descriptions import read_model
from dolmpi.store.manifest import run_manifest
from dolmpi.store.names import MODEL, SOLUTION

Columns = dict[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class Model:
    """A linear model that was trained on a table: `result.model`, or `Model.load(folder)`.

    A row's score is `intercept` plus the sum of its features times their `coefficients`. That is
    the predicted number, or the log-odds of the second class. With more classes, each has a score.

    Attributes:
        output: what a score is: "linear", "logistic", "softmax", or for "auc" only a ranking.
        classes: their values, with the positive one last; empty if the label is a number.
        encoding: how rows become standardised features.
        weights: of those features, with a row for each score.
        offsets: what each score adds to that.

    Examples:
        >>> flats = {"area": [30, 50, 60, 90], "rent": [400, 600, 700, 1000]}
        >>> model = dm.solve(dm.Adversarial(data=flats, label="rent", radius=0)).model
        >>> round(model.coefficients["area"]), round(model.intercept)
        (10, 100)
        >>> model.predict({"area": [40]})["prediction"].round()
        array([500.])
    """

    output: str
    classes: np.ndarray
    encoding: Encoding = field(repr=False)
    weights: np.ndarray = field(repr=False)
    offsets: np.ndarray = field(repr=False)

    @classmethod
    def of(cls, description: Mapping[str, Any], x: np.ndarray) -> "Model":
        """From what `Block.model` gives, and the solution."""
        encoding, output = description["encoding"], description["output"]
        width, count = encoding.features.width, len(encoding.classes) if output == "softmax" else 1
        rows = np.array(x, float).reshape(count, -1)
        offsets = rows[:, width] if description["intercept"] else np.zeros(count)
        if output == "auc":
            offsets = offsets - _auc_threshold(
                x[width], x[width + 1], description["positive_share"]
            )
        return cls(output, encoding.label.typed_classes(), encoding, rows[:, :width], offsets)

    @classmethod
    def load(cls, folder: str | os.PathLike[str]) -> "Model":
        """The model of the run in that folder."""
        folder = Path(folder)
        check_status(run_manifest(folder)["status"], f"the run in {folder}")
        if not (folder / SOLUTION).exists():
            raise InputError(f"the run in {folder} has not ended: it has no {SOLUTION} yet")
        if not (folder / MODEL).exists():
            raise InputError(f"{folder} has no model: its problem is not on a table")
        try:
            with np.load(folder / SOLUTION) as solution:
                x = solution["x"]
        except (OSError, EOFError, ValueError, KeyError, zipfile.BadZipFile) as error:
            raise InputError(f"cannot read {folder / SOLUTION}: {error}") from None
        saved = read_model(folder)
        saved["encoding"] = encoding = Encoding.from_json(saved["encoding"])
        size = encoding.features.width + (2 if saved["output"] == "auc" else saved["intercept"])
        if x.shape != (size * (len(encoding.classes) if saved["output"] == "softmax" else 1),):
            raise InputError(f"{folder / MODEL} is damaged: it does not fit {SOLUTION}")
        return cls.of(saved, x)

    @cached_property
    def coefficients(self) -> dict[str, Any]:
        """What a unit of each feature adds to the score, in the data's own units.

        A date counts in days, and `city=Oslo` is 1 or 0. With three or more classes, each value
        is an array with an entry for each.
        """
        slopes = self.in_own_units()[0]
        values = slopes[0].tolist() if len(slopes) == 1 else slopes.T
        return dict(zip(self.encoding.feature_names, values, strict=True))

    @property
    def intercept(self) -> Any:
        """The score of a row whose features are all zero, in the data's own units."""
        levels = self.in_own_units()[1]
        return levels.item() if len(levels) == 1 else levels

    def in_own_units(self) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients as a matrix with a row for each score, and the intercepts."""
        (centre, scale), label = self.encoding.features.scaling(), self.encoding.label
        slopes = label.scale * self.weights / scale
        return slopes, label.mean + label.scale * self.offsets - slopes @ centre

    def predict(self, rows: Any) -> Columns:
        """As `dolmpi.predict`."""
        return self.columns(self.scores(rows))

    def scores(self, rows: Any) -> np.ndarray:
        """One for each row; or with three or more classes, a row of them."""
        scores = self.encoding.matrix(rows) @ self.weights.T + self.offsets
        label = self.encoding.label
        return (scores[:, 0] if len(self.offsets) == 1 else scores) * label.scale + label.mean

    def decisions(self, scores: np.ndarray) -> np.ndarray:
        """The class for each of these, or the number."""
        if not len(self.classes):
            return scores
        return self.classes[scores.argmax(axis=1) if scores.ndim == 2 else (scores > 0).astype(int)]

    def log_probabilities(self, scores: np.ndarray) -> np.ndarray:
        """A column for each class."""
        if scores.ndim == 1:
            return -np.logaddexp(0, np.column_stack([scores, -scores]))
        return scores - np.logaddexp.reduce(scores, axis=1, keepdims=True)

    def columns(self, scores: np.ndarray) -> Columns:
        columns = {"prediction": self.decisions(scores)}
        if self.output == "softmax":
            names = (f"probability_{name}" for name in self.encoding.classes)
            return columns | dict(zip(names, np.exp(self.log_probabilities(scores)).T, strict=True))
        if self.output == "logistic":
            columns["probability"] = np.exp(self.log_probabilities(scores)[:, 1])
        return columns | ({"score": scores} if len(self.classes) else {})

    def export(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Write a file that needs no dolmpi.

        Args:
            path: a `.py` file is a module whose `predict(rows)` needs only Python's standard
                library. A `.json` file holds the same model, and a `.csv` file its coefficients.
            overwrite: replace a file that is there.
        """
        from dolmpi.runtime.export import export

        export(self, Path(path), overwrite)


def check_status(status: str, run: str) -> None:
    if status == "diverged":
        raise InputError(f"{run} diverged, so it has no model")
    if status == "unconverged":
        log.warning(f"{run} is unconverged, so its model may be far from the best")


def _auc_threshold(positive_mean: float, negative_mean: float, prior: float) -> float:
    """AUC only ranks, so the cut is that of linear discriminant analysis. At the optimum, where
    the classes' mean scores are `gap` apart, their variances add up to gap (1 - gap)."""
    gap = min(max(positive_mean - negative_mean, 0.0), 1.0)
    return (positive_mean + negative_mean - (1 - gap) * math.log(prior / (1 - prior))) / 2
