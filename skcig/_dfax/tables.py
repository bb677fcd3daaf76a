"""What DFAX learns, from a classifier's labels or from a regressor's values."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .._inputs import columns_of, take_columns
from .._inputs.classes import are_continuous, check_predictions
from .._masking import update_background
from .._model.fitted import FittedModel
from .._storage import FEW_LEVELS, record
from .._types import Array, Table
from .._warnings import warn

if TYPE_CHECKING:
    from .._density import Gaussian, Profile, Sinne


@record("densities")
@dataclass(frozen=True, eq=False)
class Tables:
    """The stored state of a fitted explainer.

    Attributes
    ----------
    profile : dict
        The tables, as ``Profile.to_state`` gives them.
    background : table or None
        Rows whose values ``score`` masks with.
    checked : bool
        Whether the classes have been checked since rows were last added.
    mean : float or None
        A regressor's mean prediction; None for a classifier.
    output : int or None
        The one that was tabulated, of a regressor with several outputs.
    """

    profile: dict[str, Any]
    background: Table | None = None
    checked: bool = False
    mean: float | None = None
    output: int | None = None

    def to_store(self, check_rows: Table) -> "Tables":
        """The same tables without ids or free text, but for those of the check rows."""
        from .._density.points import concealed  # late, as it imports Numba

        levels = dict(self.profile.get("levels", {}))
        background = self.background
        for j in [j for j in levels if len(levels[j]) > FEW_LEVELS]:
            (shown,) = columns_of(take_columns(check_rows, [j]))
            levels[j] = concealed(levels[j], shown)
        if isinstance(background, pd.DataFrame):
            # A category's dtype lists every level. The schema gives it back on use.
            categories = background.select_dtypes("category")
            background = background.astype(dict.fromkeys(categories, object))
        profile = self.profile | {"levels": levels}
        return replace(self, profile=profile, background=background)


@dataclass(frozen=True, eq=False)
class Batch:
    """Training rows, with the model that predicts them or its predictions ``y``."""

    table: Table
    weights: Array
    model: FittedModel | None
    y: Any
    n_jobs: int | None

    def is_regression(self) -> bool:
        if self.model is None:
            return are_continuous(self._given())
        return self.model.is_regressor()

    def add_classes(
        self, kernel: "Gaussian | Sinne", earlier: "Profile", background: Table | None
    ) -> tuple[Tables, "Profile"]:
        """Add the rows to those of earlier batches, by their predicted class."""
        model, table, weights = self.model, self.table, self.weights
        labels = self._given() if model is None else model.labels(table, self.n_jobs)
        if model is None:
            _warn_of_whole_floats(labels)
        profile = earlier.add(kernel, table, labels, weights)
        if model is not None and model.has_probabilities:
            seen = profile.density.counts.sum() - weights.sum()
            schema = model.features.schema
            background = update_background(schema, background, seen, table, weights)
        return Tables(profile.to_state(), background), profile

    def split_values(
        self, kernel: "Gaussian | Sinne", empty: "Profile", target: Any
    ) -> tuple[Tables, "Profile"]:
        """Tabulate the rows by their side of the mean prediction."""
        from .._density import mean_prediction  # late, as it imports Numba

        model, table, weights = self.model, self.table, self.weights
        if model is None:
            output, background = None, None
            values = self._given().astype(np.float64)
        else:
            output = model.output_index(target)
            values = model.values(table, output, self.n_jobs)
            background = update_background(
                model.features.schema, None, 0, table, weights
            )
        profile = empty.of_regressor(kernel, table, values, weights)
        mean = mean_prediction(values, weights)
        return Tables(profile.to_state(), background, mean=mean, output=output), profile

    def _given(self) -> np.ndarray:
        y = check_predictions(self.y, self.table.shape[0])
        is_boxed = y.dtype == object and "float" in pd.api.types.infer_dtype(y)
        return y.astype(np.float64) if is_boxed else y


def _warn_of_whole_floats(y: np.ndarray) -> None:
    """Two values give the same two groups either way, but more are ambiguous."""
    if y.dtype.kind == "f" and (n_values := len(np.unique(y))) > 2:
        warn(
            f"y holds whole floats, from {y.min():g} to {y.max():g}, which are read as "
            f"{n_values:,} classes. If they are classes, pass y.astype(int). If they "
            "are a regressor's predictions, pass the model as estimator, or pass "
            "y + 0.5, since a shift changes no score."
        )
