"""The public class: it checks its arguments at once, and explains when it is shown."""

import re
import warnings
from functools import cached_property
from html import escape
from os import PathLike
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from .._base import BaseExplainer
from .._chunks import slices
from .._explanation import _cells, _grouping
from .._explanation._mixed import MixedTable
from .._explanation.explanation import Explanation
from .._inputs import dense, spaced_rows, take_rows
from .._inputs.classes import is_predicted
from .._model.gaps import with_nan
from .._types import Table
from .._warnings import warn
from . import effects, inputs, page, sections
from .bars import largest
from .sections import Section

_MAX_EFFECTS = 14
# Each class that the charts speak of costs one more pass, over this many rows.
_ROWS_PER_CLASS = 1000
_ROWS_PER_TICK = 250


class Report:
    """One HTML file that explains a model to a reader who has no Python.

    It says what is explained and how exactly, which features matter, and how each of
    them acts. Unless ``cases`` is given, all that it shows is of 10 rows or more. Save
    it, or leave it as the last line of a notebook's cell. See :ref:`report`.

    Parameters
    ----------
    explainer : CIGExplainer, IGExplainer or DFAXExplainer
        Fitted. Its ``target`` and ``output`` choose what the report explains.
    X : frame, array or sparse matrix of shape (n_rows, n_columns)
        The rows to describe. Of more than 5,000, a random 5,000 are explained.
    y : array-like of shape (n_rows,), default=None
        The true outcomes, to show which features add to the error. Not for DFAX.
    by : column name or array-like of shape (n_rows,), default=None
        Up to 30 cohorts or periods to compare.
    cases : list of row labels, or int, default=None
        Up to 1,000 rows to show one by one, with their labels and values, behind a
        search box. A number takes that many from the top of ``X``.
    title : str, default=None
        The heading of the page.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from sklearn.linear_model import Ridge
    >>> from skcig import CIGExplainer, Report
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    >>> explainer = CIGExplainer(Ridge()).fit(X, y)
    >>> report = Report(explainer, X, y, by="sex", title="Diabetes after a year")
    >>> report
    <Report on 442 rows>
    >>> report.save("diabetes.html")  # doctest: +SKIP
    """

    __module__ = "skcig"

    def __init__(
        self,
        explainer: Any,
        X: Any,
        y: Any = None,
        by: Any = None,
        cases: Any = None,
        title: str | None = None,
    ) -> None:
        page.check_installed()
        if not isinstance(explainer, BaseExplainer):
            raise TypeError(
                f"Report needs a fitted explainer, got {type(explainer).__name__}. "
                "Pass one such as CIGExplainer(model).fit(X)."
            )
        check_is_fitted(explainer)
        table = inputs.read_table(X)
        n_features = table.shape[1]
        if getattr(explainer, "expand", None) is not None:
            n_features = len(explainer.get_feature_names_out())
        rows = inputs.sample(table, n_features)
        self._explainer: Any = explainer
        self._title, self._n_rows = title, table.shape[0]
        # The explainer holds a frame's own dtypes and nulls to the model.
        is_frame = isinstance(X, pd.DataFrame) or nw.dependencies.is_polars_dataframe(X)
        own = X if is_frame else table
        self._sample = take_rows(own, rows)
        self._cohorts = None if by is None else inputs.read_cohorts(by, X, table, rows)
        listed = inputs.read_cases(0 if cases is None else cases, table)
        self._cases = take_rows(own, listed)
        self._case_labels = _cells.row_labels(table, table.shape[0])[listed]
        self._y = None if y is None else inputs.paired(X, table, y, "y").iloc[rows]
        self._terms: _grouping.Partition | None = None
        self._html = ""
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the real work will give them again
            self._try_a_few_rows()

    def save(self, path: str | PathLike[str]) -> None:
        """Explain the rows, unless that is done, and write the page.

        Parameters
        ----------
        path : str or path-like
            The file. One that exists is replaced only once the new one is whole.
        """
        with page.replacing(path) as file:
            file.write(self._page())

    def __repr__(self) -> str:
        return f"<Report on {self._n_rows:,} rows>"

    def _repr_html_(self) -> str:
        # In a frame of its own, the page's styles and the notebook's stay apart.
        return (
            '<iframe title="Report" sandbox="allow-scripts" width="100%" height="720" '
            f'style="border:1px solid #ccc" srcdoc="{escape(self._page())}"></iframe>'
        )

    def _try_a_few_rows(self) -> None:
        """Let the explainer refuse wrong columns or outcomes now, and not later."""
        first = take_rows(self._sample, slice(1))
        if self._explainer.explain(first).documents is not None:
            raise ValueError(inputs.NOT_A_TABLE)
        if self._y is None:
            return
        if not hasattr(self._explainer, "explain_loss"):
            raise ValueError(
                "y shows which features add to the error, and DFAX's scores add up to "
                "nothing. Leave y out, or use CIGExplainer."
            )
        # One row of each class, or of the first few numbers, and one that has none.
        outcomes = pd.DataFrame(self._y).reset_index(drop=True)
        lacking = outcomes.isna().any(axis=1).to_numpy().argmax()
        rows = np.union1d(outcomes.drop_duplicates().index[:20], lacking)
        self._explainer.explain_loss(take_rows(self._sample, rows), self._y.iloc[rows])

    def _page(self) -> str:
        if not self._html:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                self._html = self._compose()
            # Every chunk of rows gives the same warnings, with numbers of its own.
            kinds = {re.sub(r"\d", "", str(w.message)): w for w in reversed(caught)}
            for first in kinds.values():
                warn(str(first.message), first.category)
        return self._html

    def _compose(self) -> str:
        explainer, target = self._explainer, None
        classes = getattr(explainer, "classes_", None)
        is_binary = isinstance(classes, np.ndarray) and len(classes) == 2
        # With two classes, one direction for all rows is easier to read than their own.
        if is_binary and is_predicted(explainer.target):
            target = explainer.classes_[1]
        explanation = self._explain("Explaining", self._sample, target=target)
        found: dict[str, Any] = {
            "subject": sections.subject(explainer, explanation),
            "ranking": sections.ranking(explanation),
            "effects": self._effects(explanation),
        }
        if explanation.base_values is not None:
            found["accuracy"] = sections.accuracy(explainer, explanation)
        if self._cohorts is not None:
            compared = explanation
            if sections.is_by_class(explanation):  # a mean over classes means little
                target = sections.most_uneven_class(explanation, self._cohorts)
                compared = self._explain("Comparing", self._sample, target=target)
            found["cohorts"] = sections.cohorts(compared, self._cohorts)
        if self._y is not None:
            loss = self._explain("Explaining errors", self._sample, y=self._y)
            found["errors"] = sections.errors(loss)
        if len(self._case_labels):
            rows = self._explain("Explaining cases", self._cases)
            found["cases"] = sections.cases(self._case_labels, rows)
        return page.render(
            title=self._title,
            n_rows=self._n_rows,
            n_explained=len(explanation),
            min_rows=inputs.MIN_ROWS,
            percent=sections.percent,
            **found,
        )

    def _effects(self, explanation: Explanation) -> list[Section]:
        """A chart for each leading feature, and of several classes, for one of them."""
        sizes = pd.DataFrame({"value": explanation.importance().to_numpy()})
        if self._terms is not None:  # the pooled ones have no value to chart
            sizes = sizes[[_cells.has_values(explanation.data, j) for j in sizes.index]]
        classes = sections.predicted_classes(explanation)
        if not classes and sections.is_by_class(explanation):  # all of them are rare
            classes = {pd.Series(explanation.targets).mode()[0]: explanation}
        importances = {label: rows.importance() for label, rows in classes.items()}
        few, toward, found = spaced_rows(self._sample, _ROWS_PER_CLASS), {}, []
        for j in largest(sizes, _MAX_EFFECTS).index:
            shown = explanation
            if classes:
                # An effect on one class and an effect on another cannot share a curve.
                label = max(classes, key=lambda label: importances[label].iloc[j])
                if label not in toward:
                    toward[label] = self._explain("Charting", few, target=label)
                shown = toward[label]
            if shown.base_values is None:
                effect = effects.densities(self._explainer, shown, j)
            else:
                is_category = shown.feature_names[j] in self._explainer._categories
                effect = effects.effect(shown, j, is_category=is_category)
            name, quantity = shown.feature_names[j], sections.in_plain_words(shown)
            target = shown.targets[0] if hasattr(self._explainer, "classes_") else None
            found.append(
                effect | {"name": name, "quantity": quantity, "target": target}
            )
        return found

    def _explain(
        self, task: str, table: Table, *, target: Any = None, y: Any = None
    ) -> Explanation:
        """Explain rows, or their loss, with a progress bar if there are many."""
        from tqdm.auto import tqdm

        explainer, n_rows, parts = self._explainer, table.shape[0], []
        if target is not None and isinstance(explainer.classes_, list):
            own = explainer.target  # one of several outputs, perhaps with a class
            target = (own[0] if isinstance(own, tuple) else own, target)
        delay = 0 if self._n_rows > self._sample.shape[0] else 3
        with tqdm(total=n_rows, desc=task, unit="row", delay=delay) as progress:
            for rows in slices(n_rows, _ROWS_PER_TICK):
                chunk = take_rows(table, rows)
                parts.append(
                    explainer.explain(chunk, target=target)
                    if y is None
                    else explainer.explain_loss(chunk, y.iloc[rows])
                )
                progress.update(chunk.shape[0])
        whole = Explanation.concat(parts)
        if isinstance(whole.data, MixedTable):
            # Chosen once, so that all the sections agree.
            self._terms = self._terms or inputs.pooled_terms(whole)
            whole = inputs.with_terms_in_words(_grouping.group(whole, self._terms))
        whole = whole._map(dense, ("values", "data", "std_errors"))
        names = enumerate(whole.feature_names)
        gaps = {j: self._gaps[name] for j, name in names if name in self._gaps}
        return whole._with(data=with_nan(whole.data, gaps))

    @cached_property
    def _gaps(self) -> dict[str, list[float]]:
        """By feature, the numbers that the model reads as missing."""
        explainer = self._explainer
        gaps = explainer._gaps_in(explainer._align(self._sample).table)
        return {explainer._schema.names[j]: values for j, values in gaps.items()}
