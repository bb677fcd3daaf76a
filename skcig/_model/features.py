"""From the user's X to the table of features: for documents, that of their terms."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context
from sklearn.feature_extraction.text import TfidfTransformer

from .._inputs import Schema, as_table, sample_rows, take_rows
from .._storage import record
from .._types import Table
from .anatomy import Anatomy, run_steps
from .changes import stale_error


@dataclass(frozen=True, eq=False)
class Rows:
    """Validated input.

    Attributes
    ----------
    table : table
        The 2-D table of features.
    documents : ndarray or None
        The raw texts.
    single : bool
        Whether the user passed one row rather than a table of one row.
    """

    table: Table
    documents: NDArray[np.object_] | None = None
    single: bool = False


@record("features")
@dataclass(frozen=True, eq=False)
class Features:
    """What ``fit`` learned of the table of features.

    Attributes
    ----------
    schema : Schema
    sample : table
        Some of its rows, on which the model is inspected.
    n_text_steps : int
        How many of the model's steps turn documents into that table.
    """

    schema: Schema
    sample: Table
    n_text_steps: int = 0

    def __post_init__(self) -> None:
        if self.schema.template is None:  # format 1 left it to be made from the sample
            template = take_rows(self.sample, slice(0)).copy()
            object.__setattr__(self, "schema", replace(self.schema, template=template))

    @classmethod
    def learn(
        cls, schema: Schema, table: Table, model: Any
    ) -> tuple["Features", Table]:
        """From ``Schema.learn(X)``; returns the table of features too."""
        n_steps = 0
        if schema.is_documents:
            anatomy = Anatomy.of(model)
            n_steps = anatomy.count_text_steps(table[:1])
            schema, table = Schema.learn(_vectorize(anatomy.steps[:n_steps], table))
        return cls(schema, take_rows(table, sample_rows(table)).copy(), n_steps), table

    def align(self, X: Any, model: Any) -> Rows:
        """Read one row or many forgivingly, matching columns by name."""
        if not self.n_text_steps:
            table, single = self.schema.align(X)
            return Rows(table, single=single)
        documents, single = Schema.of_documents().align(X)
        table = _vectorize(Anatomy.of(model).steps[: self.n_text_steps], documents)
        if table.shape[1] != self.sample.shape[1]:
            raise stale_error()
        return Rows(table, documents, single)

    def terms(self, model: Any) -> NDArray[np.object_]:
        """The vocabulary; x0, x1, ... if the terms have no names, as when hashed."""
        steps = Anatomy.of(model).steps[: self.n_text_steps]
        *_, source = (step for step in steps if not isinstance(step, TfidfTransformer))
        try:
            return np.asarray(source.get_feature_names_out(), dtype=object)
        except AttributeError:
            return self.schema.names.copy()


def _vectorize(steps: tuple[Any, ...], documents: Table) -> Table:
    with config_context(transform_output="default"):
        return as_table(run_steps(steps, documents))
