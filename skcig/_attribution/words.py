"""Texts as a table of their words, each explained from the same text with none."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._engines.base import Estimate
from .._explanation._words import WordTable
from .._inputs import Schema
from .._model.features import Rows
from .._model.fitted import FittedModel
from .._model.library import Words
from .._types import Sparse, Table
from .._warnings import warn
from . import gate
from .change import attribute_pairs
from .results import Attributions
from .route import Points, Route
from .targets import Targets


def read_texts(X: Any) -> tuple[Table, bool]:
    """One text or many, and whether it was one."""
    if isinstance(X, Mapping):
        raise ValueError(
            "X must be a text or a list of texts. Pairs are not supported."
        )
    if isinstance(X, list | pd.Series | np.ndarray) and not len(X):
        return np.empty(0, dtype=object), False
    return Schema.of_documents().align(X)


def read_words(model: FittedModel, X: Any) -> tuple[Rows, NDArray[np.object_]]:
    """The table of where each word ends; and each text with its ``Words``."""
    documents, single = read_texts(X)
    words = [model.library.words(text) for text in documents]
    if cuts := [own.cut_at for own in words if own.cut_at]:
        warn(
            f"{len(cuts)} of {len(words)} texts are longer than the model's "
            f"{max(cuts)} tokens, and are cut as truncation=True cuts them. The words "
            "that it does not read get 0."
        )
    table = WordTable(list(documents), [own.spans for own in words])
    texts = np.column_stack([documents, np.array(words, dtype=object)])
    return Rows(table.ends, documents, single, table.names), texts


def attribute_text(
    route: Route, ends: Sparse, texts: NDArray[np.object_], targets: Targets
) -> Attributions:
    """One row of what :func:`read_words` gives. No text is padded, or sees another."""
    words: Words = texts[0, 1]
    targets = targets.settled(route.model, texts[:, 0])
    objective, scores = targets.objective(route.readout), words.scores()
    route = route.for_words(words, ends.indices[np.argsort(ends.data)], ends.shape[1])
    present = np.ones((1, len(words.spans)))
    start = Points(0 * present, route.layout, scores[:1])
    end = Points(present, route.layout, scores[1:], words.outputs)
    if not gate.link_holds(route, end).all():
        raise ValueError(
            f"For {texts[0, 0][:60]!r}, the pipeline's scores do not follow from its "
            "model's logits by a softmax or a sigmoid. Explain a plain pipeline of the "
            "same model and tokenizer."
        )
    if not present.size:
        output = objective(scores[1:].astype(np.float64))
        result = Attributions.of(Estimate(np.zeros(ends.shape)), output, output)
        return replace(result, targets=targets.chosen)
    result, holds = attribute_pairs(route, start, end, objective)
    if not holds.all():
        raise ValueError(
            f"For {texts[0, 0][:60]!r}, the model does more with its tokens than look "
            "up their vectors, so no path between those leads from the masked text to "
            "this one."
        )
    return replace(result, targets=targets.chosen)
