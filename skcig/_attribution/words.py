"""Integrated gradients of texts, from the same texts with every word masked."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from .._chunks import map_chunks
from .._engines.base import Estimate, Layout, Paths
from .._explanation._words import WordTable
from .._explanation.explanation import Explanation
from .._inputs import Schema, dense
from .._inputs.classes import (
    check_rival,
    class_positions,
    describe_rival,
    is_predicted,
    per_row,
)
from .._libraries.batches import gist
from .._libraries.transformers import Text, TextModel
from .._model.readouts import Classification, Readout
from .._readers.words import WordEngine
from .._types import Indices, Table
from .._warnings import warn

# The residual that needs no warning, as a share of the attributions' total size.
_MOST_RESIDUAL = 0.02
_ROUNDING = 1e-5  # of the outputs, in single precision


def read_texts(X: Any) -> tuple[Table, bool]:
    """One text or many, and whether it was one."""
    if isinstance(X, Mapping):
        raise ValueError(
            "X must be a text or a list of texts. Pairs are not supported."
        )
    if isinstance(X, list | pd.Series | np.ndarray) and not len(X):
        return np.empty(0, dtype=object), False
    return Schema.of_documents().align(X)


@dataclass(frozen=True, eq=False)
class _Result:
    """For one text. The estimate has one row."""

    text: Text
    estimate: Estimate
    base_value: float
    output: float
    target: int


@dataclass(frozen=True, eq=False)
class WordAttributor:
    """Explains each text on its own, so that none is padded or sees another."""

    model: TextModel
    readout: Readout
    n_steps: int | None

    def stage_frame(self) -> pd.DataFrame:
        name = type(self.model.module).__name__
        reason = "its steps are dear, so quadrature stops at an error of about 1%"
        if self.n_steps is not None:
            reason = "n_steps fixes its quadrature"
        columns = ["name", "model", "engine", "exact", "reason"]
        return pd.DataFrame([(name, name, "torch", False, reason)], columns=columns)

    def targets(self, target: Any, n_rows: int) -> Indices | None:
        """The position of each text's class; None for the one that is predicted."""
        classes = self.model.classes
        if is_predicted(target := self._or_default(target)):
            return None
        return class_positions(classes, per_row(target, n_rows, "target"), "target")

    def explain(
        self, documents: Table, target: Any, versus: Any, **jobs: Any
    ) -> Explanation:
        classes, n = self.model.classes, len(documents)
        targets, rivals, name = self.targets(target, n), None, self.readout.name
        if self.readout.output == "probability":
            name = "probability"
        if versus is not None:
            if not isinstance(self.readout, Classification):
                raise ValueError(
                    "versus needs a model whose classes exclude each other."
                )
            check_rival(self._or_default(target), versus)
            rivals = class_positions(classes, per_row(versus, n, "versus"), "versus")
            name = name.replace("centred logit", "log-odds") + describe_rival(versus)
        # A tokenizer keeps its truncation as state, so threads cannot share one.
        texts = np.array(list(map(self.model.read, documents)), dtype=object)
        self._warn_of_cuts(texts)
        attribute = partial(map_chunks, self._attribute, size=1, **jobs)
        results = [r for _, r in attribute(texts, targets, rivals)] if n else []

        table = WordTable(list(documents), [text.spans for text in texts])
        values = table.of([dense(r.estimate.values)[0] for r in results])
        errors = [dense(r.estimate.std_errors) for r in results]
        base_values = np.array([r.base_value for r in results])
        outputs = np.array([r.output for r in results])
        explanation = Explanation(
            values=values,
            feature_names=table.names,
            base_values=base_values,
            outputs=outputs,
            residuals=outputs - base_values - values.sum(axis=1),
            targets=classes[[r.target for r in results]],
            data=table.ends.sign(),
            std_errors=table.of([e[0] for e in errors]) if self.n_steps else None,
            output_name=name,
            documents=documents,
            _word_ends=table.ends,
        )
        _warn_of_residuals(explanation)
        return explanation

    def _or_default(self, target: Any) -> Any:
        classes = self.model.classes
        default = classes[1] if len(classes) == 2 else "predicted"
        return default if target is None else target

    def _attribute(
        self, texts: Any, targets: Indices | None, rivals: Indices | None
    ) -> _Result:
        (text,) = texts
        logits, ones = self.model.logits(text), np.ones((1, len(text.spans)))
        targets = logits.argmax(axis=1) if targets is None else targets
        objective = self.readout.objective(targets, rivals)
        if not ones.size:
            value = objective(logits)[0]
            return _Result(text, Estimate(ones, ones), value, value, targets[0])
        engine, layout = WordEngine(self.model, text), Layout.plain(ones.size)
        paths = Paths(ones, 0 * ones, np.ones(1), objective, layout, self.n_steps)
        try:
            estimate = engine.estimate(paths)
        except RuntimeError as error:
            raise ValueError(
                f"The model's gradient in its words cannot be taken: {gist(error)}. "
                "Pass a pipeline of an ordinary torch model, not a quantised one."
            ) from None
        base_value = objective(engine.scores(0 * ones, layout))[0]
        return _Result(text, estimate, base_value, objective(logits)[0], targets[0])

    def _warn_of_cuts(self, texts: Any) -> None:
        if n_cut := sum(text.is_cut for text in texts):
            warn(
                f"{n_cut} of {len(texts)} texts are longer than the model's "
                f"{self.model.limit} tokens, and are cut as truncation=True cuts them. "
                "The words that it does not read get 0."
            )


def _warn_of_residuals(explanation: Explanation) -> None:
    residuals = np.abs(explanation.residuals)
    allowed = _MOST_RESIDUAL * abs(explanation.values).sum(axis=1)
    allowed += _ROUNDING * (1 + np.abs(explanation.outputs))
    if (missed := ~(residuals <= allowed)).any():
        warn(
            f"For {missed.sum()} of {len(missed)} texts, the attributions do not add "
            "up to the model's output: the largest residual is "
            f"{residuals[missed].max():.3g}. Raise n_steps, or leave it at None."
        )
