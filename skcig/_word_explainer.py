"""Explaining a text model word by word, where each text is its own baseline."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from ._attribution.results import Attributions
from ._attribution.settings import Settings
from ._attribution.targets import Targets
from ._attribution.words import (
    attribute_texts,
    read_encoder,
    read_texts,
    read_words,
    sides_in,
)
from ._explanation._references import Tags, tags_of
from ._explanation.explanation import Explanation
from ._inputs import as_table
from ._inputs.labels import labels_of
from ._model.features import Features
from ._model.fitted import Calling, FittedModel
from ._model.fitting import is_fitted
from ._model.library import encoder_in, library_of
from ._path_explainer import PathExplainer
from ._types import Sparse, Table

_TEXTS_PER_CHUNK = 256  # enough for many to have the same length, and share a batch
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
        sides = list(getattr(self, "feature_names_in_", ()))
        rows, texts, words = read_words(self._model, X, sides)
        if isinstance(X, Mapping) and labels_of(X) is not None:
            X = as_table(X)  # which has matched the sides by their labels
        rows = self._paired(rows, X, target=target, versus=versus)
        ends: Sparse = rows.table
        rows = replace(rows, table=ends.sign())
        targets = self._targets(ends, target, versus).settled(self._model, texts)
        result, targets = self._gather(
            self._text_chunk, targets, words, ends, size=_TEXTS_PER_CHUNK
        )
        return self._explanation(rows, result, targets, versus, _word_ends=ends)

    def for_model(self, estimator: Any) -> Any:
        check_is_fitted(self)
        if not self._schema.is_documents:
            return super().for_model(estimator)
        twin, digest = self._unfitted_twin(estimator), self._model.library.input_digest
        if (
            not twin._takes_texts()
            or twin.fit([])._model.library.input_digest != digest
        ):
            raise ValueError(
                "The other model has another tokenizer or mask token, so it cannot "
                "start from the same baselines. Give it an explainer of its own."
            )
        if hasattr(self, "feature_names_in_"):
            twin.feature_names_in_ = self.feature_names_in_
        return twin

    def _fit_words(self, X: Any) -> Any:
        """Each text is its own baseline, so there is nothing to learn from ``X``."""
        self._forget()
        for name, allowed in _FOR_WORDS.items():
            value = getattr(self, name, allowed[0])
            if not isinstance(value, str | None) or value not in allowed:
                raise ValueError(
                    f"For a model of words, {name} must be one of {allowed}."
                )
        pairs = 1 not in library_of(self.estimator).n_sides
        self.estimator_, self._features = self.estimator, Features.of_texts(pairs=pairs)
        self._calling = Calling(transform_output="default")
        self._settings = Settings(
            np.zeros(1, bool), self.output, n_steps=self.n_steps, tol=self.tol
        )
        read_texts(X, self._model.library)
        if sides := sides_in(X):
            self.feature_names_in_ = np.array(sides, dtype=object)
        if self._model.classes is not None:
            self.classes_ = self._model.classes
        if self.engine not in ("auto", self._route.part.name):
            raise ValueError("For a model of words, leave engine at 'auto'.")
        if self.target is not None:
            Targets.of(self._route, self.target, None, 1)
        return self._finish_fit()

    def _takes_texts(self) -> bool:
        model = self.estimator
        is_search = hasattr(model, "refit") and not is_fitted(model)
        if encoder_in(model.estimator if is_search else model) is None:
            return library_of(model).takes_texts
        if not is_fitted(model):
            raise ValueError(
                f"The {type(model).__name__} is not fitted, and the explainer does not "
                "train one that has a sentence encoder. Call its own "
                "fit(texts, y) first."
            )
        return True

    @cached_property
    def _model(self) -> FittedModel:
        model = FittedModel(self.estimator_, self._features, self._calling)
        if self._schema.is_documents and not model.library.takes_texts:
            read_encoder(model, self._settings.output)
        return model

    def _tags(self, table: Table, targets: Targets) -> Tags:
        if not self._schema.is_documents:
            return super()._tags(table, targets)
        groups = np.zeros(table.shape[0], np.intp)
        return tags_of(self._model.library.input_digest, groups, targets.rivals)

    def _text_chunk(self, ends: Table, words: Any, targets: Targets) -> Attributions:
        return attribute_texts(self._route, ends, words, targets)
