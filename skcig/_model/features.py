"""From the user's X to the table of features: for documents, that of their terms."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn import config_context

from .._inputs import Schema, as_table, dtypes_of, sample_rows, take_rows, unbatched
from .._inputs.bundles import check_seen
from .._inputs.spelling import text_levels, warn_of_misspellings
from .._storage import record, without_unused
from .._types import Array, Mask, Table
from .anatomy import run_steps
from .changes import stale_error
from .library import library_of
from .records import check_records, like_records
from .vectorizers import Vocabulary, anatomy_of, text_anatomy


@dataclass(frozen=True, eq=False)
class Rows:
    """Validated input."""

    #: The 2-D table of features.
    table: Table
    #: The raw texts.
    documents: NDArray[np.object_] | None = None
    #: Whether the user passed one row rather than a table of one row.
    single: bool = False
    #: Those of the table's columns, where they depend on the rows, as words do.
    names: NDArray[np.object_] | None = None
    #: The rows as the user passed them, for their labels.
    given: Any = None


@record("features")
@dataclass(frozen=True, eq=False)
class Features:
    """What ``fit`` learned of the table of features."""

    schema: Schema
    #: Some of its rows, on which the model is inspected.
    sample: Table
    #: How many of the model's steps turn documents into that table.
    n_text_steps: int = 0
    #: The texts seen in each column.
    levels: dict[int, list[str]] = field(default_factory=dict)
    #: Those of the sample's rows, unless they are all equal.
    weights: Array | None = None
    #: The categories whose dtypes no longer list all their levels.
    unlisted: list[int] = field(default_factory=list)

    @classmethod
    def learn(
        cls, schema: Schema, table: Table, model: Any, weights: Array | None = None
    ) -> tuple["Features", Table]:
        """From ``Schema.learn(X)``; returns the table of features too."""
        n_steps = 0
        if schema.is_documents:
            anatomy, n_steps = text_anatomy(model, table[:1])
            schema, table = Schema.learn(_vectorize(anatomy.steps[:n_steps], table))
        rows = sample_rows(table, weights)
        sample = take_rows(table, rows).copy()
        own = weights[rows] if weights is not None and np.ptp(weights[rows]) else None
        counted = table
        if weights is not None and not weights.all():
            counted = take_rows(table, np.flatnonzero(weights))
        return cls(schema, sample, n_steps, text_levels(counted), own), table

    def with_category_dtype(self, among: Mask) -> list[int]:
        return [j for j in _with_categories(self.sample) if among[j]]

    def without_levels(self, columns: Mask, unread: list[int]) -> "Features":
        """For these columns, it knows only the levels that the sample shows anyway.

        The dtypes of the ``unread`` ones list no others either.
        """
        shown = text_levels(self.sample)
        levels = {
            j: shown.get(j, []) if columns[j] else v for j, v in self.levels.items()
        }
        if not unread:
            return replace(self, levels=levels)
        sample = without_unused(self.sample, unread)
        schema = replace(self.schema, template=take_rows(sample, slice(0)).copy())
        old, new = dtypes_of(self.sample), dtypes_of(sample)
        cut = sorted({*self.unlisted, *(j for j in unread if old[j] != new[j])})
        return replace(self, schema=schema, sample=sample, levels=levels, unlisted=cut)

    @contextmanager
    def naming_unlisted(self) -> Iterator[None]:
        """If another model refuses the sample, say that it may need the lost levels."""
        try:
            yield
        except ValueError as error:
            if not self.unlisted:
                raise
            raise ValueError(
                f"{str(error).splitlines()[0]} The explainer kept only some levels of "
                f"{self.schema.names[self.unlisted].tolist()}, as its own model needs "
                "none. Fit it on this model, and call for_model with the other."
            ) from error

    def trimmed(self, table: Table) -> Table:
        """A copy of some rows to store, whose dtypes list no more than the sample's."""
        if not isinstance(table, pd.DataFrame):
            return table.copy()
        own, kept = dtypes_of(table), dtypes_of(self.sample)
        unread = [j for j in _with_categories(table) if own[j] != kept[j]]
        return without_unused(table, unread)

    @classmethod
    def of_texts(cls, *, pairs: bool) -> "Features":
        """For a model of words, which is inspected on texts that are nobody's data."""
        texts = [(text, "it") if pairs else text for text in ("a", "so it is")]
        return cls(Schema.of_documents(), np.fromiter(texts, dtype=object))

    def checked(self, table: Table) -> Table:
        """A table of features, with a warning if a level in it seems misspelt."""
        warn_of_misspellings(table, self._level_sets, self.schema.names.tolist())
        return table

    @cached_property
    def _level_sets(self) -> dict[int, frozenset[str]]:
        return {j: frozenset(levels) for j, levels in self.levels.items()}

    def as_rows(self, X: Any, model: Any) -> Any:
        """:func:`as_rows`, unless X has an input that the table has no place for."""
        X = as_rows(X, model)
        if model is not None:
            check_seen(self.schema.bundle, X, model)
        return like_records(X, model, self.sample) if self.schema.is_frame else X

    def align(self, X: Any, model: Any, order: Any = None) -> Rows:
        """Read one row or many forgivingly, matching columns by name."""
        return self.rows_of(self.as_rows(X, model), model, order)

    def rows_of(self, X: Any, model: Any, order: Any = None) -> Rows:
        """:meth:`align`, for what has been through :meth:`as_rows`."""
        if _has_no_rows(X):
            return Rows(
                take_rows(self.sample, slice(0)),
                np.empty(0, object) if self.n_text_steps else None,
            )
        if not self.n_text_steps:
            table, single = self.schema.align(X, order)
            return Rows(self.checked(table), single=single)
        documents, single = Schema.of_documents().align(X)
        table = _vectorize(self._text_steps(model), documents)
        if table.shape[1] != self.sample.shape[1]:
            raise stale_error()
        return Rows(table, documents, single)

    def terms(self, model: Any) -> NDArray[np.object_]:
        """Each column's term; x0, x1, ... if the terms have no names."""
        vocabulary = self.vocabulary(model)
        try:
            return np.concatenate([*map(vocabulary.names, vocabulary.vectorizers)])
        except AttributeError:
            return self.schema.names.copy()

    def vocabulary(self, model: Any) -> Vocabulary:
        return Vocabulary.of_steps(self._text_steps(model))

    def _text_steps(self, model: Any) -> tuple[Any, ...]:
        return anatomy_of(model, self.n_text_steps).steps[: self.n_text_steps]


def as_rows(X: Any, model: Any) -> Any:
    """The inputs in a DataLoader, and images as pixels; other X as they are."""
    check_records(X, model)
    return unbatched(library_of(model).as_numbers(X), model)


def _with_categories(table: Table) -> list[int]:
    dtypes = table.dtypes if isinstance(table, pd.DataFrame) else ()
    return [j for j, own in enumerate(dtypes) if isinstance(own, pd.CategoricalDtype)]


def _has_no_rows(X: Any) -> bool:
    if isinstance(X, tuple | dict) and X:
        return all(map(_has_no_rows, X.values() if isinstance(X, dict) else X))
    return X == [] if isinstance(X, list) else getattr(X, "shape", ())[:1] == (0,)


def _vectorize(steps: tuple[Any, ...], documents: Table) -> Table:
    with config_context(transform_output="default"):
        return as_table(run_steps(steps, documents))
