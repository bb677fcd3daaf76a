"""The user's fitted model, ready to be called on tables."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import RegressorMixin
from sklearn.utils import _safe_indexing

from .._chunks import map_chunks, rows_per_chunk
from .._inputs import Schema, dense, own_copy, sample_rows, take_rows
from .._inputs.classes import class_positions, is_predicted
from .._libraries.torch.network import as_network, logits_of
from .._storage import record
from .._types import Array, Mask, Table, issparse
from .._warnings import warn
from .adapters import predictor_of
from .anatomy import Anatomy, run_steps
from .changes import stale_error
from .features import Features
from .feed import Feed, working_transform_output
from .offset import WithOffset, feed_with_offset
from .pipelines import encoded_columns
from .predictor import Predictor
from .trust import is_library_model

_N_PROBES = 16  # the rows on which every call checks the model


@record("calling")
@dataclass(frozen=True, eq=False)
class Calling:
    """How ``fit`` found that the model must be called.

    Attributes
    ----------
    optional : sequence of int
        Columns that are withheld if the model was not trained on them.
    returns : str
        The explainer's parameter.
    select : key, index, callable or None
        The explainer's parameter.
    output : int or None
        The one output to use, of a classifier that has several.
    transform_output : str or None
        scikit-learn's global setting of that name; None to find it out.
    restores, strips : bool
        Whether the model needs the user's own dtypes; and an array for a frame.
    opens_deciders : bool
        Whether to look inside threshold wrappers, as format 1 did not.
    answers : ndarray or None
        The model's outputs for the sample, by which a change in it is noticed.
    offset : int or None
        The column that is added to the model's margin.
    opens_frameworks : bool
        Whether to look inside skorch, Keras and JAX models, and before a module's last
        sigmoid or softmax, as formats 1 and 2 did not.
    """

    optional: Sequence[int] = ()
    returns: str = "auto"
    output: int | None = None
    transform_output: str | None = None
    restores: bool = False
    strips: bool = True
    opens_deciders: bool = True
    answers: NDArray[Any] | None = None
    offset: int | None = None
    opens_frameworks: bool = True
    select: Any = None


@dataclass(frozen=True, eq=False)
class FittedModel:
    """A model's parts, the input they take and the outputs they give.

    ``model.call(model.predictor.probability, table)`` is ``predict_proba``.
    """

    features: Features
    calling: Calling
    anatomy: Anatomy
    feed: Feed
    predictor: Predictor

    @classmethod
    def open(
        cls, estimator: Any, features: Features, calling: Calling
    ) -> "FittedModel":
        """Inspect a model on the sample of its features."""
        anatomy = Anatomy.of(estimator, deciders=calling.opens_deciders)
        anatomy, sample = anatomy.without(features.n_text_steps), features.sample
        schema = replace(features.schema, restores=calling.restores)
        feed = Feed.of(anatomy.first, schema, calling.optional)
        if calling.offset is not None:
            feed = feed_with_offset(feed, anatomy, calling.offset)
        feed = replace(feed, as_array=feed.as_array and calling.strips)
        setting = calling.transform_output or working_transform_output(
            anatomy, feed(sample)
        )
        feed = replace(feed, transform_output=setting)
        with feed.calling(sample):
            final_input = run_steps(anatomy.steps, feed(sample))
            final, predictor = _opened(anatomy.final, final_input, schema, calling)
            anatomy = replace(anatomy, final=final)
        if anatomy.deciders:
            predictor = replace(predictor, classes=anatomy.deciders[0][1].classes_)
        if calling.output is not None:
            predictor = predictor.of_output(calling.output)
        calling = replace(calling, transform_output=setting, strips=feed.as_array)
        if calling.offset is not None:
            whole = WithOffset(
                estimator, anatomy, feed, predictor, calling.offset, sample
            )
            anatomy, predictor = Anatomy((), whole), whole.predictor
            every = np.arange(sample.shape[1])
            feed = Feed(features.schema, every, transform_output=setting)
        return cls(features, calling, anatomy, feed, predictor)

    @classmethod
    def fit(
        cls, estimator: Any, features: Features, X: Any, table: Table, calling: Calling
    ) -> "FittedModel":
        """:meth:`open`, with the input for which the model answers as for the user's.

        ``X`` is the data as the user holds it, and ``table`` as it was read.
        Most models prefer clean dtypes, but one that turns 3 into "3" needs its own.
        Most that recorded no names take an array, but their steps may need a frame.
        """
        is_changed = features.schema.held or features.schema.polars
        own = _safe_indexing(X, sample_rows(table)) if is_changed else None
        for strips, restores in product(
            (True, False) if features.schema.is_frame else (True,),
            (False, True) if own is not None else (False,),
        ):
            try:
                way = replace(calling, strips=strips, restores=restores)
                model = cls.open(estimator, features, way)
                if model._agrees_with(own):
                    break
            except Exception:  # raised again below, unless another form works
                continue
        else:
            model = cls.open(estimator, features, calling)
            model._answers(model.sample)
            if own is not None:
                warn(
                    "The model answers differently once X is converted to plain pandas "
                    "dtypes, so `outputs` may not be its predictions for your frame. "
                    "In a polars frame, replace NaN by null: X.fill_nan(None)."
                )
        return model

    @property
    def schema(self) -> Schema:
        return self.feed.schema

    @property
    def sample(self) -> Table:
        return self.features.sample

    @property
    def classes(self) -> NDArray[Any] | None:
        return self.predictor.classes

    def call(self, function: Callable[[Any], Any], table: Table) -> Any:
        """Run the steps on ``table``, then one of the predictor's functions."""
        with self.feed.calling(table):
            return function(run_steps(self.anatomy.steps, self.feed(table)))

    def encoded(self) -> Mask:
        """Mask of the table's columns that the model sends to an encoder."""
        mask, anatomy = np.zeros(self.sample.shape[1], dtype=bool), self.anatomy
        if not issparse(self.sample):
            with self.feed.calling(self.sample):
                X = self.feed(self.sample)
                mask[self.feed.columns] = encoded_columns(
                    anatomy.steps, anatomy.final, X
                )
        return mask

    def with_answers(self) -> "FittedModel":
        """Ready for :meth:`check_unchanged`."""
        answers = self._sample_answers
        self._check_repeatable(answers)
        return replace(self, calling=replace(self.calling, answers=answers))

    def check_unchanged(self, *, thorough: bool = False) -> None:
        """Raise if the model's outputs for some of the sample, or all, have changed."""
        answers, rows = self.calling.answers, slice(None) if thorough else self._probes
        if answers is None:
            return
        try:
            now = self._answers(self.sample if thorough else self._probe_rows)
        except ValueError as error:  # it took these rows in fit
            raise stale_error() from error
        if differ(now, answers[rows], answers):
            raise stale_error()

    def is_regressor(self) -> bool:
        """Whether the model gives values. A function of integers gives labels."""
        if self.predictor.outputs:
            raise ValueError(
                "The model predicts several labels a row. Name one with "
                "DFAXExplainer(model, target=index), or pass a callable that returns "
                "its probability."
            )
        if self.classes is not None:
            return False
        output = np.asarray(self.call(self._main_function, self.sample))
        is_label = output.dtype.kind in "biu" and output.size == len(output)
        return isinstance(self.anatomy.final, RegressorMixin) or not is_label

    def output_index(self, target: Any) -> int | None:
        """Which of a regressor's outputs ``target`` names; None if it has only one."""
        n = self._columns(self._main_function, self._probe_rows).shape[1]
        if n == 1 and (target is None or is_predicted(target)):
            return None
        if not isinstance(target, int | np.integer) or not 0 <= target < n:
            raise ValueError(
                f"The model is a regressor with {n} output(s), so target must be an "
                f"index from 0 to {n - 1}; got {target!r}."
            )
        return int(target) if n > 1 else None

    def values(
        self, table: Table, output: int | None, n_jobs: int | None = None
    ) -> Array:
        """A regressor's predictions, for its only output or the one of this index."""
        size = rows_per_chunk(table.size // table.shape[0])
        predict = partial(self._columns, self._main_function)
        chunks = map_chunks(predict, table, size=size, n_jobs=n_jobs)
        values = np.concatenate([columns[:, output or 0] for _, columns in chunks])
        if np.isinf(values).any():
            raise ValueError("The model returned infinity. Check it on these rows.")
        return values

    # What follows is for classifiers.

    @property
    def has_probabilities(self) -> bool:
        return self.predictor.probability is not None

    def labels(self, table: Table, n_jobs: int | None = None) -> NDArray[Any]:
        """The predicted class of each row, by the model's own ``predict``."""
        # The size of a sparse matrix counts only its stored values.
        size = rows_per_chunk(table.size // table.shape[0])
        chunks = map_chunks(self._labels, table, size=size, n_jobs=n_jobs)
        return np.concatenate([labels for _, labels in chunks])

    def probability(self, table: Table, targets: NDArray[Any]) -> Array:
        """Each row's probability of its target; 0 or 1 if the model has only labels."""
        if self.classes is None or self.predictor.probability is None:
            return (self._labels(table) == targets).astype(np.float64)
        output = self._columns(self.predictor.probability, table)
        output = np.hstack([1 - output, output]) if output.shape[1] == 1 else output
        columns = class_positions(self.classes, targets, "target")
        return output[np.arange(len(output)), columns]

    def _labels(self, table: Table) -> NDArray[Any]:
        predictor = self.predictor
        if self.anatomy.deciders:
            n_steps, decider = self.anatomy.deciders[0]
            with self.feed.calling(table):
                X = run_steps(self.anatomy.steps[:n_steps], self.feed(table))
                return np.asarray(decider.predict(own_copy(X)))
        if (function := predictor.label or predictor.value) is not None:
            labels = _defined(np.asarray(dense(self.call(function, table))))
            return labels if predictor.outputs else labels.ravel()
        output = self._columns(self._main_function, table)
        boundary = 0.5 if self.has_probabilities else 0.0
        if predictor.outputs:
            return (output > boundary).astype(np.intp)
        assert self.classes is not None
        best = output[:, 0] > boundary if output.shape[1] == 1 else output.argmax(1)
        return self.classes[best.astype(np.intp)]

    def _columns(self, function: Callable[[Any], Any], table: Table) -> Array:
        output = _defined(np.asarray(self.call(function, table), dtype=np.float64))
        return output.reshape(len(output), -1)

    @property
    def _main_function(self) -> Callable[[Any], Any]:
        p = self.predictor
        function = p.value or p.probability or p.margin or p.label
        assert function is not None
        return function

    @cached_property
    def _probes(self) -> slice:
        return slice(None, None, max(1, self.sample.shape[0] // _N_PROBES))

    @cached_property
    def _probe_rows(self) -> Table:
        return take_rows(self.sample, self._probes)

    def _answers(self, table: Table) -> NDArray[Any]:
        return _comparable(self.call(self._main_function, table), table.shape[0])

    @cached_property
    def _sample_answers(self) -> NDArray[Any]:
        return self._answers(self.sample)

    def _agrees_with(self, own: Any) -> bool:
        ours = self._sample_answers
        if own is None or self.feed.as_array or self.feed.names is not None:
            return True
        try:
            with self.feed.configured():
                theirs = self._main_function(
                    run_steps(self.anatomy.steps, self.feed.select(own))
                )
        except Exception:  # it cannot take the user's dtypes, so any answer will do
            return True
        return not differ(_comparable(theirs, len(ours)), ours, ours)

    def _check_repeatable(self, answers: NDArray[Any]) -> None:
        """A row must have one output, whenever it is asked for and in any company."""
        n = len(answers)
        parts = [self._probes]
        if self.anatomy.steps or not is_library_model(self.anatomy.final):
            parts += [slice(n // 2, None), slice(n - 1, None)]
        if not any(
            differ(self._answers(take_rows(self.sample, rows)), answers[rows], answers)
            for rows in parts
        ):
            return
        if differ(self._answers(self.sample), answers, answers):
            raise ValueError(
                "The model gives different outputs for the same rows, so they cannot "
                "be explained. Switch off its randomness, such as dropout."
            )
        raise ValueError(
            "The model's output for a row depends on the other rows of the batch, so "
            "it cannot be explained. Look for a step that ranks, standardises or fills "
            "by the batch, and have it learn those statistics in its fit."
        )


def differ(
    now: NDArray[Any],
    before: NDArray[Any],
    population: NDArray[Any],
    spread: float = 0.0,
) -> bool:
    """Whether outputs differ by more than single precision on another machine does."""
    if now.shape != before.shape or "U" in (now.dtype.kind, before.dtype.kind):
        return not np.array_equal(now, before)
    # A large intercept must not hide a change, yet its own rounding must pass.
    values = population[np.isfinite(population)]
    size, spread = (
        np.abs(values).max(initial=0),
        max(spread, np.ptp(values) if values.size else 0),
    )
    with np.errstate(over="ignore"):
        single = np.array_equal(values, values.astype(np.float32))
    allowed = 1e-4 * spread + (2e-6 if single else 1e-13) * size
    return not np.allclose(now, before, rtol=0, atol=allowed, equal_nan=True)


def _comparable(output: Any, n_rows: int) -> NDArray[Any]:
    output = np.asarray(dense(output))
    if output.shape[:1] != (n_rows,):
        raise ValueError(
            f"The model returned shape {output.shape} for {n_rows} rows. It must "
            "return one value, or one row of values, for each row."
        )
    return output.astype(np.float64 if output.dtype.kind in "biuf" else str)


def _defined(output: NDArray[Any]) -> NDArray[Any]:
    if pd.isna(output).any():
        raise ValueError("The model returned NaN. Check it on these rows.")
    return output


def _opened(
    model: Any, X: Any, schema: Schema, calling: Calling
) -> tuple[Any, Predictor]:
    """The model, as a Network if it takes tensors, and its outputs for such an X."""
    wrap = partial(as_network, model, X, schema.bundle, calling.select)
    final, how = (
        wrap(tensors=schema.tensors),
        (calling.returns, calling.opens_frameworks),
    )
    try:
        predictor = predictor_of(final, X, *how)
    except (AttributeError, TypeError):  # as when it calls a method that arrays lack
        if final is not model or (final := wrap(tensors=True)) is model:
            raise
        predictor = predictor_of(final, X, *how)
    lacks_logits = predictor.classes is not None and predictor.margin is None
    if lacks_logits and calling.opens_frameworks and (logits := logits_of(final, X)):
        return logits, predictor_of(logits, X, "logit")
    return final, predictor
