"""The user's fitted model, ready to be called on tables."""

import copy
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.base import RegressorMixin

from .._chunks import map_chunks, rows_per_chunk
from .._inputs import (
    dense,
    own_copy,
    take_rows,
)
from .._inputs.classes import class_positions, output_positions
from .._inputs.labels import displaced
from .._storage import record
from .._types import Array, Mask, Table, issparse
from .anatomy import Anatomy, run_steps
from .changes import differ, may_be_own_code, stale_error, state_of
from .dtype_probe import DtypeProbe
from .features import Features
from .feed import Feed, working_transform_output
from .library import Hints, library_of
from .offset import WithOffset
from .opening import open_model
from .outputs import choose_readout, untransformed
from .pipelines import encoded_columns
from .predictor import Call
from .readouts import Readout
from .space import StepCache
from .trust import is_trusted
from .vectorizers import anatomy_of

_N_PROBES = 16  # the rows on which every call checks the model


@record("calling")
@dataclass(frozen=True, eq=False)
class Calling:
    """How ``fit`` found that the model must be called."""

    #: Columns that are withheld if the model was not trained on them.
    optional: Sequence[int] = ()
    #: The explainer's parameter.
    returns: str = "auto"
    #: The one output to use, of a classifier that has several.
    output: int | None = None
    #: scikit-learn's global setting of that name; None to find it out.
    transform_output: str | None = None
    #: Whether the model needs the user's own dtypes.
    needs_original_dtypes: bool = False
    #: Whether it needs an array in place of a frame.
    needs_array: bool = True
    #: The model's outputs for the sample, by which a change in it is noticed.
    answers: NDArray[Any] | None = None
    #: The columns that are added to the model's margins.
    offset: list[int] | None = None
    #: Whether it needs a pandas frame in place of a polars one.
    needs_pandas: bool = False
    #: The explainer's parameter.
    select: Any = None
    #: The names of several outputs, if ``fit`` was given a frame of them.
    y_names: list[Any] | None = None
    #: Casts that keep some plain integers from turning into floats beside a null.
    nullable: dict[int, list[str]] = field(default_factory=dict)
    #: Whether a network that says it has several labels a row gets a sigmoid for each.
    finds_labels: bool = True


class FittedModel:
    """Calls the user's model on tables. How it is opened and fed is its own affair.

    Attributes
    ----------
    library : Library
        That of the final model, which comes after the ``steps``.
    steps : list of (str, object)
        With their names, as ``set_params`` spells them; ``name`` is the final model's.
    columns : ndarray
        The positions of the table's columns that the model takes, in its order.
    lacking_names : sequence or None
        The names that the model was trained on, if X has none.
    is_custom : bool
        Whether the final model has methods of the user's own, which may do anything.
    may_run_own_code : bool
        Whether it has any steps, or is not all a trusted library's.
    classes, output_classes, precision, integers, noun
        As in :class:`Predictor`; ``integers`` only if there are no steps.
    """

    def __init__(self, estimator: Any, features: Features, calling: Calling) -> None:
        """Inspect a model on the sample of its features."""
        anatomy = anatomy_of(estimator, n := features.n_text_steps).without(n)
        sample, schema = features.sample, features.schema
        own = replace(schema, needs_original_dtypes=calling.needs_original_dtypes)
        if calling.nullable:
            held = schema.held if calling.needs_original_dtypes else {}
            own = replace(own, needs_original_dtypes=True, held=held | calling.nullable)
        own = replace(own, polars=schema.polars and not calling.needs_pandas)
        feed = Feed.of(anatomy.first, own, calling.optional, calling.offset)
        feed = replace(feed, as_array=feed.as_array and calling.needs_array)
        setting = calling.transform_output or working_transform_output(
            anatomy, feed(sample)
        )
        feed = replace(feed, transform_output=setting)
        calling = replace(calling, transform_output=setting, needs_array=feed.as_array)
        select, bundle = calling.select, schema.bundle
        is_asked = select is not None or bundle is not None
        hints = Hints(
            calling.returns,
            select,
            bundle,
            schema.tensors,
            is_asked,
            calling.offset is not None,
            calling.finds_labels,
        )
        with feed.calling(sample):
            X = run_steps(anatomy.steps, feed(sample))
            library, predictor = open_model(anatomy.final, X, hints)
            if calling.offset is not None:
                library = WithOffset(estimator, feed, calling.offset, sample)
                anatomy = Anatomy((), library)
                predictor = library.predictor_like(predictor)
                whole = replace(schema, polars=own.polars)
                feed = Feed(whole, np.arange(sample.shape[1]), None, False, setting)
        if anatomy.threshold_wrappers:
            wrapper = anatomy.labeller
            hides = predictor.hides_margin or not hasattr(wrapper, "decision_function")
            predictor = replace(predictor, classes=wrapper.classes_, hides_margin=hides)
        if calling.output is not None:
            predictor = predictor.of_output(calling.output)
        self._anatomy, self._feed, self._predictor = anatomy, feed, predictor
        self.estimator, self.features, self.calling = estimator, features, calling
        self.library, self.schema, self.sample = library, feed.schema, sample
        self.steps = list(zip(anatomy.names, anatomy.steps))
        self.name, self.columns = anatomy.names[-1], feed.columns
        self.lacking_names = feed.names
        final = anatomy.final
        self.is_custom = hasattr(final, "predict") and not is_trusted(final)
        self.may_run_own_code = bool(self.steps) or not is_trusted(final)
        self.classes, self.output_classes = predictor.classes, predictor.outputs
        self.precision, self.noun = predictor.precision, predictor.noun
        self.integers = False if self.steps else predictor.integers
        #: The context in which anything that calls a part of the model must run.
        self.configured = feed.configured
        #: The columns in which a missing value is known to leave other rows alone.
        self.tried_missing: set[int] = set()
        self._probes = slice(None, None, max(1, sample.shape[0] // _N_PROBES))
        self._probe_rows = take_rows(sample, self._probes)

    @contextmanager
    def running(self, table: Table) -> Iterator[StepCache]:
        """The model's input for a table, and what its steps make of it."""
        with self._feed.calling(table):
            yield StepCache(self._feed(table), self._anatomy.steps)

    def call(self, function: Call, table: Table) -> Any:
        """Run the steps on ``table``, and then a call of the final model."""
        with self.running(table) as inputs:
            return function(inputs.final)

    def readout(self, X: Any, **settings: Any) -> Readout:
        """What to explain, judging by ``X``, an input of the final model."""
        transforms = self._anatomy.target_transforms
        return choose_readout(self._predictor, transforms, X, **settings)

    def with_margin(self, margin: Call | None) -> "FittedModel":
        """The same model, with another claim of what comes before its link."""
        twin = copy.copy(self)
        twin._predictor = replace(self._predictor, margin=margin)
        return twin

    @property
    def prediction_without_margin(self) -> Call | None:
        """The final model's ``predict``, if it is a regressor that shows no margin."""
        return self._predictor.value if self._predictor.margin is None else None

    def threshold(self, output: int | None = None) -> tuple[float, bool] | None:
        """See :meth:`Library.threshold`."""
        wrappers = self._anatomy.threshold_wrappers
        library = library_of(self._anatomy.labeller) if wrappers else self.library
        return library.threshold(output)

    @cached_property
    def has_own_steps(self) -> bool:
        """Whether it has steps that may be other than scikit-learn's."""
        return bool(self.steps) and may_be_own_code(self._anatomy.steps)

    def encoded(self) -> Mask:
        """Mask of the table's columns that the model encodes or looks up."""
        mask, steps = np.zeros(self.sample.shape[1], dtype=bool), self._anatomy.steps
        if not issparse(self.sample):
            with self.running(self.sample) as inputs:
                mask[self.columns] = encoded_columns(
                    steps, self.library, inputs.first, guesses=True
                )
        return mask

    @cached_property
    def y_names(self) -> Sequence[Any] | None:
        """The names of several outputs, as the model itself or ``fit`` gave them."""
        own = self.call(self._main_function, self._probe_rows)
        return list(own) if isinstance(own, pd.DataFrame) else self.calling.y_names

    @property
    def caveat(self) -> str:
        """A warning for the user, of something that had to be assumed or left out."""
        if self._predictor.caveat or self.classes is not None:
            return self._predictor.caveat
        names = (self.y_names or ()) if self.sample_answers.ndim > 1 else ()
        if not (moved := displaced(range(len(names)), names)):
            return ""
        return (
            f"target counts the outputs from 0, so {moved[0]} stands for the one that "
            f"is labelled {names[moved[0]]!r}. Label them with text to tell them apart."
        )

    def keep_answers(self) -> None:
        """Get ready for :meth:`check_unchanged`."""
        self.calling = replace(self.calling, answers=self.sample_answers)

    def check_unchanged(self, *, thorough: bool = False) -> None:
        """Raise if the model's outputs for some of the sample, or all, have changed."""
        if (answers := self.calling.answers) is None:
            return
        if not thorough and self.gives(
            self._probe_rows, answers[self._probes], answers
        ):
            return
        # In a smaller batch, a step's rounding can send a row across a split.
        if not self.gives(self.sample, answers, answers):
            raise stale_error()

    def gives(self, table: Table, answers: NDArray[Any], among: NDArray[Any]) -> bool:
        """Whether these are still its outputs, to the rounding of those ``among``."""
        try:
            now = self.answers(table)
        except ValueError as error:  # it took these rows in fit
            raise stale_error() from error
        # Of two classes, either side may hold the second's probability alone.
        now, before = (each.reshape(len(each), -1) for each in (now, answers))
        if {now.shape[1], before.shape[1]} == {1, 2} and self.classes is not None:
            now, before = now[:, -1], before[:, -1]
        return not differ(now, before, among)

    def is_regressor(self) -> bool:
        """Whether the model gives values. A function of integers gives labels."""
        if self._predictor.outputs:
            raise ValueError(
                "The model predicts several labels a row. Name one with "
                "DFAXExplainer(model, target=index), or pass a callable that returns "
                "its probability."
            )
        if self.classes is not None:
            return False
        output = np.asarray(self.call(self._main_function, self.sample))
        is_label = output.dtype.kind in "biu" and output.size == len(output)
        return isinstance(self._anatomy.final, RegressorMixin) or not is_label

    def output_index(self, target: Any) -> int | None:
        """Which of a regressor's outputs ``target`` names; None if it has only one."""
        n = self._columns(self._prediction, self._probe_rows).shape[1]
        index = int(output_positions(target, n, 1)[0])
        return index if n > 1 else None

    def values(
        self, table: Table, output: int | None, n_jobs: int | None = None
    ) -> Array:
        """A regressor's predictions, for its only output or the one of this index."""
        size = rows_per_chunk(table.size // table.shape[0])
        predict = partial(self._columns, self._prediction)
        chunks = map_chunks(predict, table, size=size, n_jobs=n_jobs)
        values = np.concatenate([columns[:, output or 0] for _, columns in chunks])
        if np.isinf(values).any():
            raise ValueError("The model returned infinity. Check it on these rows.")
        return values

    # What follows is for classifiers.

    @property
    def has_probabilities(self) -> bool:
        return self._predictor.probability is not None

    @property
    def names_quantities(self) -> bool:
        """Whether its ``classes`` are only the names of a regressor's outputs."""
        return self._predictor.value is not None and self._predictor.label is None

    @property
    def has_bounded_margins(self) -> bool:
        """Whether what is taken for its logits stays within 0 and 1 on the sample."""
        if (margin := self._predictor.margin) is None:
            return False
        scores = np.asarray(self.call(margin, self.sample))
        return bool(scores.min() >= 0 and scores.max() <= 1)

    def labels(self, table: Table, n_jobs: int | None = None) -> NDArray[Any]:
        """The predicted class of each row, by the model's own ``predict``."""
        # The size of a sparse matrix counts only its stored values.
        size = rows_per_chunk(table.size // table.shape[0])
        chunks = map_chunks(self._labels, table, size=size, n_jobs=n_jobs)
        return np.concatenate([labels for _, labels in chunks])

    def probability(self, table: Table, targets: NDArray[Any]) -> Array:
        """Each row's probability of its target; 0 or 1 if the model has only labels."""
        if self.classes is None or self._predictor.probability is None:
            return (self._labels(table) == targets).astype(np.float64)
        output = self._columns(self._predictor.probability, table)
        output = np.hstack([1 - output, output]) if output.shape[1] == 1 else output
        columns = class_positions(self.classes, targets, "target")
        return output[np.arange(len(output)), columns]

    def _labels(self, table: Table) -> NDArray[Any]:
        predictor = self._predictor
        if self._anatomy.threshold_wrappers:
            n_steps, wrapper = self._anatomy.threshold_wrappers[0]
            with self.running(table) as inputs:
                X = inputs.after(self._anatomy.steps[:n_steps])
                return np.asarray(wrapper.predict(own_copy(X)))
        if (function := predictor.label or predictor.value) is not None:
            labels = _defined(np.asarray(dense(self.call(function, table))))
            return labels if predictor.outputs else labels.ravel()
        output = self._columns(self._main_function, table)
        boundary = 0.5 if self.has_probabilities else 0.0
        if (claim := self.threshold()) and claim[1] == self.has_probabilities:
            boundary = claim[0]
        if predictor.outputs:
            return (output > boundary).astype(np.intp)
        assert self.classes is not None
        best = output[:, 0] > boundary if output.shape[1] == 1 else output.argmax(1)
        return self.classes[best.astype(np.intp)]

    def _prediction(self, X: Any) -> Any:
        return untransformed(self._main_function(X), self._anatomy.target_transforms)

    def _columns(self, function: Call, table: Table) -> Array:
        output = _defined(np.asarray(self.call(function, table), dtype=np.float64))
        return output.reshape(len(output), -1)

    @property
    def _main_function(self) -> Call:
        p = self._predictor
        function = p.value or p.probability or p.margin or p.label
        assert function is not None
        return function

    @cached_property
    def _probes_after_steps(self) -> tuple[bytes | None, Any]:
        """The steps' state, and what they made of the probes in that state."""
        return state_of(self._anatomy.steps), self.call(lambda X: X, self._probe_rows)

    def answers(self, table: Table) -> NDArray[Any]:
        """The outputs of its main call, in a form that can be compared."""
        if table is self._probe_rows and self.steps:
            # For a few rows, the steps take most of a Pipeline's time.
            state, X = self._probes_after_steps
            if state is not None and state == state_of(self._anatomy.steps):
                with self.configured():
                    return _comparable(self._main_function(X), table.shape[0])
        return _comparable(self.call(self._main_function, table), table.shape[0])

    @cached_property
    def sample_answers(self) -> NDArray[Any]:
        return self.answers(self.sample)

    def answers_to_own(self, X: Any) -> NDArray[Any]:
        """Its outputs for rows that are just as the user holds them."""
        with self._feed.configured(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*feature names")
            X_final = run_steps(self._anatomy.steps, self._feed.select(X))
            return _comparable(self._main_function(X_final), len(X))

    @cached_property
    def read_by_codes(self) -> list[int]:
        every = np.ones(self.sample.shape[1], dtype=bool)
        return self.dtype_probe.reading_codes(self.features.with_category_dtype(every))

    @property
    def dtype_probe(self) -> DtypeProbe:
        return DtypeProbe(self.answers, self.sample, self.sample_answers)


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
