"""Raw documents, which are explained as the matrix of their terms."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context
from sklearn.feature_extraction.text import TfidfTransformer

from .._inputs import Table, as_table
from .anatomy import run_steps


@dataclass(frozen=True)
class Vectorizer:
    """The leading steps of a Pipeline that turn documents into a matrix."""

    steps: tuple[Any, ...]

    def __call__(self, documents: Table) -> Table:
        with config_context(transform_output="default"):
            return as_table(run_steps(self.steps, documents))

    def terms(self) -> NDArray[np.object_] | None:
        """The vocabulary, or None if the terms have no names, as when hashed."""
        *_, source = (s for s in self.steps if not isinstance(s, TfidfTransformer))
        try:
            return np.asarray(source.get_feature_names_out(), dtype=object)
        except AttributeError:
            return None
