"""Results whose features are terms, where the table's columns are not quite those."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from .._engines.paths import Estimate, Layout
from .._explanation import _hashing
from .._explanation._mixed import MixedTable
from .._explanation._view import DATA
from .._explanation.explanation import Explanation
from .._inputs import dense, take_columns, take_rows
from .._model.features import Rows
from .._model.vectorizers import Vocabulary
from .._types import Array, Indices, Matrix, Sparse, Table
from .results import Attributions
from .route import Points, Route

_OTHER = "(other)"  # all that is made of a text beside its terms, such as its length


class Documents:
    """The terms of raw texts. One that several members of a model know counts once."""

    def __init__(self, columns: Any, vocabulary: Vocabulary) -> None:
        self._owners, self.names = pd.factorize(columns)
        self._vocabulary = vocabulary

    def by_term(self, result: Attributions) -> Attributions:
        errors = result.std_errors  # whose sum bounds the error of a sum
        errors = None if errors is None else self._summed(errors)
        return replace(result, values=self._summed(result.values), std_errors=errors)

    def shown(self, explanation: Explanation, *rows: Rows) -> Explanation:
        """Give the fields that are still by column to an explanation by term."""
        if (n := len(self.names)) < len(self._owners):
            errors = explanation._support_errors
            if errors is not None:
                errors = np.broadcast_to(self._summed(errors[:1]), explanation.shape)
            means = partial(_mean_by_owner, owners=self._owners, n_owners=n)
            explanation = explanation._map(means, DATA, _support_errors=errors)
        return _named(explanation, [(self._vocabulary, own.documents) for own in rows])

    def _summed(self, values: Matrix) -> Matrix:
        return _sum_by_owner(values, self._owners, len(self.names))


class Expansion:
    """A table's columns, with each text column of ``expand`` replaced by its terms."""

    def __init__(self, route: Route) -> None:
        texts, columns = list(route.settings.expand), route.model.schema.names
        self._route, self._texts = route, texts
        self._vocabularies, of_points = self._read(route)
        runs = [
            pd.unique(of_points[route.layout.owners == j]) if j in texts else [name]
            for j, name in enumerate(columns)
        ]
        self.names = np.concatenate(runs, dtype=object)
        if not (index := pd.Index(self.names, dtype=object)).is_unique:
            twice = index[index.duplicated()][0]
            raise ValueError(f"With expand, a term is named {twice!r}, as a column is.")
        #: The table's column behind each feature.
        self._sources = np.arange(len(runs)).repeat([len(run) for run in runs])
        self._is_term = np.isin(self._sources, texts)
        self._is_other = index.isin([f"{columns[j]}: {_OTHER}" for j in texts])
        self._owners = {route: index.get_indexer(of_points)}

    @property
    def route_by_terms(self) -> Route:
        """The route whose features are the terms."""
        owners, n = self._owners[self._route], len(self.names)
        layout = replace(self._route.layout, owners=owners, n_features=n)
        return replace(self._route, layout=layout)

    def by_column(self, errors: Array) -> Array:
        """The norm of the errors of each column's terms."""
        return np.sqrt(np.bincount(self._sources, errors**2))

    def by_terms_on(self, route: Route, rows: Points) -> Points:
        """The same points, and so the same paths, with each term as a feature."""
        if route not in self._owners:  # some rows have fallen back
            index = pd.Index(self.names, dtype=object)
            self._owners[route] = index.get_indexer(self._read(route)[1])
        if ((owners := self._owners[route]) < 0).any():
            raise ValueError("Some rows need terms that fit did not see: drop expand.")
        layout = replace(rows.layout, owners=owners, n_features=len(self.names))
        return replace(rows, layout=layout)

    def joined(self, whole: Attributions, own: Attributions | Estimate) -> Attributions:
        """A result by column, with the terms of one from :meth:`by_terms_on`."""
        terms = dense(own.values) * self._is_term
        # By Shapley's rule, many terms take another share of a jump than one text does.
        # The columns keep their shares, and the terms divide the text's among them.
        rest = dense(whole.values) - self._totals(terms)
        moved = self._divided(rest, np.abs(terms))
        errors = None
        if whole.std_errors is not None or own.std_errors is not None:
            columns = _errors(whole)[:, self._sources]
            errors = np.where(self._is_term, np.hypot(_errors(own), moved), columns)
        return replace(whole, terms=terms + moved, term_errors=errors)

    def by_term(self, result: Attributions) -> Attributions:
        empty = sparse.csr_array((0, len(self.names)))
        values = empty if result.terms is None else result.terms
        return replace(result, values=values, std_errors=result.term_errors)

    def shown(self, explanation: Explanation, *rows: Rows) -> Explanation:
        """Give the fields that are still by column to an explanation by term."""
        if (errors := explanation._support_errors) is not None:
            errors = self._support_errors(errors, explanation.values)
        explanation = explanation._map(self._data, DATA, _support_errors=errors)
        columns = [
            (vocabulary, take_columns(own.table, j))
            for j, vocabulary in self._vocabularies.items()
            for own in rows
        ]
        return _named(explanation, columns)

    def _support_errors(self, errors: Array, values: Sparse) -> Sparse:
        """Each column's error, divided among its terms in the manner of a norm."""
        squares = sparse.coo_array(values.power(2))
        at = squares.row, self._sources[squares.col]
        totals = dense(self._totals(squares.tocsr()))
        squares.data = errors[at] * np.sqrt(squares.data / totals[at].clip(1e-300))
        return squares.tocsr()

    def _data(self, table: Table) -> MixedTable:
        """The other columns as they are, and the terms as the model gets them."""
        route, owners = self._route, self._owners[self._route]
        used = np.flatnonzero(self._is_term[owners] & ~self._is_other[owners])
        blank = take_rows(route.model.sample, [0]).copy()
        for j in self._texts:
            if isinstance(blank, pd.DataFrame):
                blank.isetitem(j, "")  # whatever the dtype, as a category lacks ""
            else:
                blank[:, j] = ""
        # A step may centre the terms, but one that a text lacks must be shown as 0.
        zero = dense(route.points(blank)[0])[:, used]
        parts = [sparse.csr_array((0, len(used)))]
        for _, rows in route.chunks(table):
            points = route.points(rows)[0][:, used]
            parts.append(sparse.csr_array(points - zero if zero.any() else points))
        terms = _mean_by_owner(sparse.vstack(parts), owners[used], len(self.names))
        plain = np.flatnonzero(~self._is_term)
        others = pd.DataFrame(take_columns(table, self._sources[plain]), copy=True)
        return MixedTable(terms, others.set_axis(plain, axis=1)).blanked(self._is_other)

    def _totals(self, values: Matrix) -> Matrix:
        return _sum_by_owner(values, self._sources, self._sources[-1] + 1)

    def _divided(self, amounts: Array, sizes: Array) -> Array:
        """An amount for each column, divided among its terms by their sizes."""
        totals = self._totals(sizes)[:, self._sources]
        shares = np.where(self._is_term, sizes / np.where(totals, totals, 1), 1)
        return amounts[:, self._sources] * shares

    def _read(self, route: Route) -> tuple[dict[int, Vocabulary], Any]:
        """Each text's vocabulary, and the feature of each column of a point."""
        columns, owners = route.model.schema.names, route.layout.owners
        names, terms = columns[owners], route.part.space.lineage.all_terms
        vocabularies = {}
        for j in self._texts:
            own = np.flatnonzero(owners == j)
            names[own] = f"{columns[j]}: {_OTHER}"
            if not len(own := own[terms["place"][own] >= 0]):
                raise ValueError(
                    f"expand names {columns[j]!r}, which does not reach the model as "
                    "terms. It must go to a CountVectorizer, TfidfVectorizer or "
                    "HashingVectorizer in a ColumnTransformer, with no later step in "
                    "that branch that mixes the terms, as TruncatedSVD does, and not "
                    "inside a part that stages_ lists as a black box."
                )
            which, vectorizers = pd.factorize(terms["vectorizer"][own])
            vocabularies[j] = Vocabulary(list(vectorizers), f"{columns[j]}: ")
            for i, vectorizer in enumerate(vectorizers):
                its = own[which == i]
                names[its] = vocabularies[j].names(vectorizer)[terms["place"][its]]
        return vocabularies, names


def terms_of(route: Route) -> Documents | Expansion | None:
    """How the features of a result differ from the table's columns, if they do."""
    features, estimator = route.model.features, route.model.estimator
    if route.settings.expand:
        return Expansion(route)
    if features.n_text_steps:
        return Documents(features.terms(estimator), features.vocabulary(estimator))
    return None


def _named(
    explanation: Explanation, columns: Sequence[tuple[Vocabulary, Any]]
) -> Explanation:
    """Name any hashed terms after the words in some columns of texts."""
    words: dict[str, list[str]] = {}
    for vocabulary, texts in columns:
        for number, own in vocabulary.hashed(texts).items():
            words.setdefault(number, []).extend(own)
    if not words:
        return explanation
    by_row = np.bitwise_or.reduce([own.words(texts) for own, texts in columns])
    return _hashing.with_words(explanation._with(_hashed_words=by_row), words)


def _errors(result: Attributions | Estimate) -> Array:
    errors = result.std_errors
    return np.zeros(result.values.shape) if errors is None else dense(errors)


def _sum_by_owner(values: Matrix, owners: Indices, n_owners: int) -> Matrix:
    return Layout(owners, n_owners, np.zeros(len(owners), dtype=bool)).fold(values)


def _mean_by_owner(values: Sparse, owners: Indices, n_owners: int) -> Sparse:
    """The value of a term that several vectorizers make, such as those of folds."""
    shares = sparse.diags_array(1 / np.bincount(owners)[owners])
    return sparse.csr_array(_sum_by_owner(values @ shares, owners, n_owners))
