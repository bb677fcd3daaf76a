"""Explaining a text model word by word, where each text is its own baseline."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ._attribution.results import Attributions
from ._attribution.route import Settings
from ._attribution.targets import Targets
from ._attribution.words import attribute_text, read_texts, read_words
from ._explanation.explanation import Explanation
from ._model.features import Features
from ._model.fitted import Calling
from ._model.library import library_of
from ._path_explainer import PathExplainer
from ._types import Sparse, Table

_FOR_WORDS: dict[str, list[str | None]] = {
    "baseline": ["auto", "mask"],
    "offset": [None],
    "expand": [None],
    "returns": ["auto"],
    "select": [None],
}


class WordExplainer(PathExplainer):
    """Base class of an explainer that takes texts as well as tables."""

    def explain(self, X: Any, *, target: Any = None, versus: Any = None) -> Explanation:
        check_is_fitted(self)
        if not self._schema.is_documents:
            return super().explain(X, target=target, versus=versus)
        rows, texts = read_words(self._model, X)
        rows = self._paired(rows, X, target=target, versus=versus)
        ends: Sparse = rows.table
        rows = replace(rows, table=ends.sign())
        targets = self._targets(ends, target, versus)
        # Each text has an engine of its own, so a chunk is one text.
        result, targets = self._gather(self._text_chunk, targets, texts, ends, size=1)
        return self._explanation(rows, result, targets, versus, _word_ends=ends)

    def for_model(self, estimator: Any) -> Any:
        check_is_fitted(self)
        if not self._schema.is_documents:
            return super().for_model(estimator)
        return self._unfitted_twin(estimator).fit([])  # each text is its own baseline

    def _fit_words(self, X: Any) -> Any:
        """Each text is its own baseline, so there is nothing to learn from ``X``."""
        self._forget()
        for name, allowed in _FOR_WORDS.items():
            value = getattr(self, name)
            if not isinstance(value, str | None) or value not in allowed:
                raise ValueError(
                    f"For a Hugging Face pipeline, {name} must be one of {allowed}."
                )
        read_texts(X)
        self.estimator_, self._features = self.estimator, Features.of_texts()
        self._calling = Calling(transform_output="default")
        self._settings = Settings(
            np.zeros(1, bool), self.output, n_steps=self.n_steps, tol=self.tol
        )
        self.classes_ = self._model.classes
        if self.engine not in ("auto", self._route.part.name):
            raise ValueError("For a Hugging Face pipeline, leave engine at 'auto'.")
        Targets.of(self._route, self.target, None, 1)
        return self._finish_fit()

    def _takes_texts(self) -> bool:
        return library_of(self.estimator).takes_texts

    def _text_chunk(self, ends: Table, texts: Any, targets: Targets) -> Attributions:
        return attribute_text(self._route, ends, texts, targets)
