"""The result of ``explain``: attributions, and what is needed to read them."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, fields
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from .. import _storage
from .._inputs.axes import channel_axis
from .._inputs.labels import by_name
from .._inputs.tables import as_table, is_tensor
from .._storage import without_other_labels
from .._types import Array
from . import (
    _cells,
    _combining,
    _grouping,
    _hashing,
    _ranking,
    _scales,
    _summary,
    _words,
)
from ._html import render
from ._labels import summary
from ._mixed import MixedTable
from ._shap import to_shap, to_shap_images, to_shap_texts
from ._view import DATA, Viewable


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Explanation(Viewable):
    """Attributions for one row or many, with the data and outputs behind them.

    Integers, slices and masks select rows; a name or a list of names selects features;
    ``explanation[rows, features]`` does both. An integer drops the row axis of every
    field. The name of one of several inputs selects it, with its own axes.
    A pandas mask selects by label. ``a + b``, ``a - b`` and ``0.3 * a`` act on the
    attributions, base values and outputs of the same rows, or of two means. See
    :ref:`reading`.

    Parameters
    ----------
    values : ndarray or CSR matrix of shape (n_rows, n_features)
        The attributions. Those of images have the shape of the images.
    feature_names : ndarray of str of shape (n_features,)
        The input columns, the words, or a name such as ``x[3, 1]`` for each cell.
    base_values : ndarray of shape (n_rows,), default=None
        The output at the reference. None for DFAX, whose scores do not add up.
    outputs : ndarray of shape (n_rows,), default=None
        The model's own value of the explained quantity. None for DFAX.
    residuals : ndarray of shape (n_rows,), default=None
        The numerical error: ``outputs - base_values`` less the attributions of all
        features. Selecting features does not change it. None for DFAX.
    targets : ndarray of shape (n_rows,), default=None
        The class, or the index of the output, that is explained in each row.
    data : DataFrame, ndarray or CSR matrix, default=None
        The explained rows, shaped like ``values``. With ``expand``, it keeps the terms
        sparse beside the other columns, and ``np.asarray`` gives its cells.
    std_errors : ndarray, default=None
        The standard errors of ``values``, where the engine is not exact or the
        baselines were sampled.
    output_name : str, default=None
        The explained quantity, such as ``"prediction"`` or ``"log-odds"``.
    documents : ndarray of str of shape (n_rows,), default=None
        The explained texts, if the model reads raw documents.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn.linear_model import LinearRegression
    >>> from skcig import IGExplainer
    >>> X = pd.DataFrame({"rooms": [2, 3, 4, 7], "age": [40, 10, 30, 0]})
    >>> model = LinearRegression().fit(X, 50 * X["rooms"] - 2 * X["age"])
    >>> explanation = IGExplainer(model).fit(X).explain(X)
    >>> explanation[0].values.round(6)
    array([-100.,  -40.])
    >>> explanation[:2].top(1).round(6)
       row  rank feature  value  attribution
    0    0     1   rooms      2       -100.0
    1    1     1   rooms      3        -50.0
    >>> explanation.importance().round(6).to_dict()
    {'rooms': 75.0, 'age': 30.0}
    >>> explanation.group({"house": ["rooms", "age"]})[0].to_frame().round(6)
       house
    0 -140.0
    """

    __module__ = "skcig"

    # Above NumPy's scalars, so that `np.float64(2) * a` is ours; below its arrays.
    __array_priority__ = -1

    def as_input(self) -> Any:
        """Return the attributions in the shape and structure of the explained input.

        Returns
        -------
        ndarray, CSR matrix, DataFrame, Series, tuple, dict or list
            A tuple or dict of inputs gets another, and a frame gets a frame.
            A text that is explained word by word gets a Series of its words, in order,
            and several texts a list of those. A word of a pair is named after its side.
        """
        if self._word_ends is not None:
            if not self._is_row:
                return [row.as_input() for row in self]
            return _words.by_word(self)
        if self._bundle is not None:
            if self._inputs is not self._bundle:
                raise ValueError(
                    "Features were selected or grouped, so they no longer have the "
                    "shape of the input. Call as_input first, or use to_frame."
                )
            parts = self._bundle.split(self.values.copy())
            for i, names in self._bundle.headers.items():
                parts[i] = (
                    pd.Series(parts[i], names)
                    if self._is_row
                    else pd.DataFrame(parts[i], self._index, names)
                )
            return self._bundle.pack(parts)
        if isinstance(self.data, pd.DataFrame):
            return _cells.as_frame(self.values, self._index, list(self.data.columns))
        if isinstance(self.data, pd.Series):
            return pd.Series(self.values.copy(), self.data.index, name=self.data.name)
        return self.values.copy()

    def to_frame(self) -> pd.DataFrame:
        """Return the attributions with a column per feature and the data's index.

        Returns
        -------
        DataFrame of shape (n_rows, n_features)
            Its columns are sparse if ``values`` is.
        """
        table = self._table()
        return _cells.as_frame(table.values, table._index, list(self.feature_names))

    def to_shap(self, *, image: bool | None = None, text: bool | None = None) -> Any:
        """Convert to the object that shap's plots take.

        Parameters
        ----------
        image : bool, default=None
            True is for ``shap.plots.image``: channels come last, and the pixels are
            scaled to lie between 0 and 1. False gives flat rows, for the other plots.
            None is True if a row has three axes, with 1, 3 or 4 channels at one end.
        text : bool, default=None
            True is for ``shap.plots.text``: each row has its own words, in order. What
            falls on no word, as a vectorizer's absent terms do, comes last. None is
            True if the model was explained word by word.

        Returns
        -------
        shap.Explanation
            Dense, with categories coded as numbers in ``data`` and spelled out in
            ``display_data``. The base values of DFAX scores are 0.
        """
        table, shape = self._own._table(), self._row_shape
        if text is None and image is None:
            text = self._word_ends is not None
        if text:
            converted = to_shap_texts(table)
        elif image or (image is None and channel_axis(shape) is not None):
            converted = to_shap_images(table, shape)
        else:
            converted = to_shap(table)
        return converted[0] if self._is_row else converted

    def importance(
        self, sample_weight: Any = None, *, signed: bool = False
    ) -> pd.Series:
        """Average each feature's attributions over the rows.

        Parameters
        ----------
        sample_weight : array-like of shape (n_rows,), default=None
            Frequencies: a weight of 2 is a row given twice.
        signed : bool, default=False
            Average the attributions themselves, not their absolute values.

        Returns
        -------
        Series of shape (n_features,)
            Indexed by feature, in the order of ``feature_names``.
        """
        table = self._table()
        weights = _summary.row_weights(table, sample_weight)
        means = _summary.average(table.values if signed else abs(table.values), weights)
        return pd.Series(means, index=list(self.feature_names), name="importance")

    def summary(self, by: Any = None, sample_weight: Any = None) -> pd.DataFrame:
        """Give each feature's mean attribution and importance, with 95% intervals.

        The intervals are for the sampling of the rows. They leave out the errors of
        the model and of the explainer, and are NaN for fewer than two rows.

        Parameters
        ----------
        by : str or array-like of shape (n_rows,), default=None
            The cohorts, at most 1,000: a feature's name, or a label for each row.
            Missing values are a cohort too.
        sample_weight : array-like of shape (n_rows,), default=None
            Frequencies: a weight of 2 is a row given twice.

        Returns
        -------
        DataFrame
            Columns ``mean``, ``mean_low``, ``mean_high``, ``importance`` (the mean
            absolute attribution), ``importance_low`` and ``importance_high``. Indexed
            by ``feature``, or by ``cohort`` and ``feature``.
        """
        summary = _summary.summarise(self._table(), by, sample_weight)
        return summary.set_axis(without_other_labels(summary.index))

    def top(
        self,
        k: int,
        *,
        by: str = "auto",
        present: bool = False,
        exclude: Any = None,
        wording: Mapping[str, str | Callable[[Any], str]] | None = None,
        export: bool = False,
    ) -> pd.DataFrame:
        """List the strongest reasons for each row.

        Parameters
        ----------
        k : int
            The most features to list for a row. An attribution of zero, or of the
            wrong sign, is never listed.
        by : {"auto", "abs", "positive", "negative"}, default="auto"
            How to rank. ``"auto"`` is ``"abs"``, or ``"positive"`` for the DFAX scores
            of a class.
        present : bool, default=False
            Keep to features that are neither zero nor missing in the row, such as
            the words that a document contains.
        exclude : str or list of str, default=None
            Features that are never listed. The attributions stay as they are.
        wording : dict of str to str or callable, default=None
            Adds a ``text`` column. Each feature or group maps to a format string, with
            ``{value}`` and in a change ``{before}``, or to a function of the value.
            The others, and phrases that need a missing value, get a plain text such
            as "name = value".
        export : bool, default=False
            Give each column one type, so that the frame can be saved as it is, and
            flag close calls.

        Returns
        -------
        DataFrame
            Columns ``row`` (the label in the data's index), ``rank`` (from 1),
            ``feature``, ``value`` and ``attribution``. With ``export``, ``number`` and
            ``label`` replace ``value``, and ``close`` is true where the lead over the
            next feature, listed or not, is within the reference's and engine's error.
            A change also has ``before``, or ``number_before`` and ``label_before``.
        """
        table = self._table()
        return _ranking.top_features(table, k, by, present, exclude, wording, export)

    def group(
        self, groups: Any = None, *, axis: int | tuple[int, ...] | None = None
    ) -> "Explanation":
        """Add up the attributions of related features.

        Parameters
        ----------
        groups : dict of str to list of str, or array of int, default=None
            The features in each group; the others are kept, after the groups. Or a
            mask, such as superpixels, that is broadcast to the shape of a row: the
            cells that hold 3 become ``"group 3"``.
        axis : int or tuple of int, default=None
            In place of ``groups``: the axes of a row to keep, while the others are
            added up. The axis of the rows is not counted. One of several inputs that
            lacks them is added up whole, so ``()`` gives a total for each input.

        Returns
        -------
        Explanation
            A group of several features has no value of its own in ``data``, and NaN
            in ``std_errors``. Images that are grouped by a mask keep it, and their
            pixels, for :func:`skcig.plot.image`.
        """
        if (groups is None) == (axis is None):
            raise TypeError("Pass either groups or axis.")
        table, regions = self._table(), None
        if axis is not None:
            partition = _grouping.by_axis(self._inputs, axis)
        elif isinstance(groups, Mapping):
            partition = _grouping.by_names(self.feature_names, groups)
            members = partition[1][: len(groups)]
            if self._is_by_word:  # each text has words of its own
                _words.warn_of_later_uses(self.feature_names, members)
            else:
                digests = _grouping.digests(table, (list(groups), members))
                table = table._with(_members=digests)
        else:
            if isinstance(groups, pd.Series):
                groups = by_name(self.feature_names, groups, "groups")
            mask = np.asarray(as_table(groups) if is_tensor(groups) else groups)
            partition = _grouping.by_mask(self._row_shape, mask, len(table))
            regions = _grouping.regions_of(table, self._row_shape, mask)
            table = table._with(_members=_grouping.digests(table, partition))
        grouped = _grouping.group(table, partition, regions)
        return grouped[0] if self._is_row else grouped

    def factors(self) -> Array:
        """Read attributions on a log or logit scale as multipliers.

        Returns
        -------
        ndarray, shaped like ``values``
            ``exp(values)``, always dense. A row's factors multiply
            ``exp(base_values)`` into ``exp(outputs)``: odds, or a log-link prediction.
        """
        _scales.require_log(self)
        return np.exp(_cells.dense(self.values))

    def mean(self, sample_weight: Any = None) -> "Explanation":
        """Average the rows, to explain the mean output.

        Parameters
        ----------
        sample_weight : array-like of shape (n_rows,), default=None
            Frequencies: a weight of 2 is a row given twice.

        Returns
        -------
        Explanation
            A single row, with no ``data``, and no target unless all rows share one.
        """
        return _combining.mean(self, sample_weight)

    @staticmethod
    def concat(explanations: Iterable["Explanation"]) -> "Explanation":
        """Join the rows of several explanations.

        Parameters
        ----------
        explanations : list of Explanation
            Of one quantity and the same features, in any order. Single rows will do.
            Groups are matched by name alone, so the superpixels of different images
            can be drawn, but not averaged.

        Returns
        -------
        Explanation
            With the features in the order of the first.
        """
        is_one = isinstance(explanations, Explanation)
        parts: list[Any] = [explanations] if is_one else list(explanations)
        for part in parts:
            if not isinstance(part, Explanation):
                raise TypeError(
                    f"concat takes a list of Explanations, got a {type(part).__name__} "
                    "among them."
                )
        return _combining.concat(parts)

    def __sub__(self, other: "Explanation") -> "Explanation":
        if not isinstance(other, Explanation):
            return NotImplemented
        return _combining.subtract(self, other)

    def __add__(self, other: "Explanation") -> "Explanation":
        if not isinstance(other, Explanation):
            return NotImplemented
        return _combining.add(self, other)

    def __radd__(self, other: int) -> "Explanation":
        is_start_of_sum = isinstance(other, Real) and other == 0
        return self if is_start_of_sum else NotImplemented

    def __mul__(self, factor: float) -> "Explanation":
        if not isinstance(factor, Real):
            return NotImplemented
        return _combining.multiply(self, float(factor))

    __rmul__ = __mul__

    def __truediv__(self, divisor: float) -> "Explanation":
        if not isinstance(divisor, Real):
            return NotImplemented
        return self * (1 / float(divisor))

    def __neg__(self) -> "Explanation":
        return self * -1

    def __repr__(self) -> str:
        return f"<Explanation of {summary(self)}>"

    def _repr_html_(self) -> str:
        return render(self._own)

    def __getstate__(self) -> dict[str, Any]:
        own = self._own
        stored = {field.name: getattr(own, field.name) for field in fields(own)}
        stored["_support_errors"] = _cells.compact(own._support_errors)
        return {"format": _storage.FORMAT, "fields": _storage.pack_rows(stored)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        _storage.check_format(state, "Explanation")
        self.__dict__.update(_storage.unpack(state["fields"]))
        self.__dict__["_support_errors"] = _cells.spread(
            self._support_errors, self.shape
        )
        self.__dict__["_is_change"] = self._is_change or self._before is not None
        self.__dict__["_is_by_word"] = self._is_by_word or self._word_ends is not None

    @property
    def _own(self) -> "Explanation":
        """What is handed on: without the words of texts that are no longer in it."""
        return _hashing.with_own_words(_words.without_other_words(self))

    def _only_row(self) -> "Explanation":
        batch = self
        if isinstance(batch.data, MixedTable):
            batch = batch._map(lambda t: t.to_frame(self.feature_names), DATA)
        if batch._word_ends is not None:
            batch = batch._select_features(_words.in_order(batch._word_ends))
        else:
            batch = _words.without_other_words(batch)
        return batch._map(_cells.drop_row_axis)
