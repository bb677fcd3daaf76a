"""The user's fitted model, ready to be called on tables."""

import copy
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from .._inputs import (
    dense,
    take_rows,
)
from .._inputs.labels import displaced
from .._storage import record
from .._types import Mask, Table, issparse
from .anatomy import Anatomy, run_steps
from .changes import may_be_own_code, state_of
from .dtype_probe import DtypeProbe
from .features import Features
from .feed import Feed, working_transform_output
from .library import Hints
from .offset import WithOffset
from .opening import open_model
from .outputs import choose_readout
from .pipelines import encoded_columns
from .predictor import Call
from .readouts import Readout
from .space import StepCache
from .trust import is_trusted
from .vectorizers import anatomy_of

_N_PROBES = 16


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
    #: Whether a network's own word counts, that it has several labels or values a row.
    finds_labels: bool = True


class FittedModel:
    """Calls the user's model on tables. How it is opened and fed is its own affair.

    Attributes
    ----------
    anatomy : Anatomy
    predictor : Predictor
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
    classes, output_classes, precision, noun
        As in :class:`Predictor`.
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
            predictor = predictor.by_label.of_output(calling.output)
        self.anatomy, self._feed, self.predictor = anatomy, feed, predictor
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
        #: The context in which anything that calls a part of the model must run.
        self.configured = feed.configured
        #: The columns in which a missing value is known to leave other rows alone.
        self.tried_missing: set[int] = set()
        #: The few rows of the sample on which every call checks the model.
        self.probes = slice(None, None, max(1, sample.shape[0] // _N_PROBES))
        self.probe_rows = take_rows(sample, self.probes)

    @contextmanager
    def running(self, table: Table) -> Iterator[StepCache]:
        """The model's input for a table, and what its steps make of it."""
        with self._feed.calling(table):
            yield StepCache(self._feed(table), self.anatomy.steps)

    def call(self, function: Call, table: Table) -> Any:
        """Run the steps on ``table``, and then a call of the final model."""
        with self.running(table) as inputs:
            return function(inputs.final)

    def readout(self, X: Any, **settings: Any) -> Readout:
        """What to explain, judging by ``X``, an input of the final model."""
        transforms = self.anatomy.target_transforms
        return choose_readout(self.predictor, transforms, X, **settings)

    def with_margin(self, margin: Call | None) -> "FittedModel":
        """The same model, with another claim of what comes before its link."""
        twin = copy.copy(self)
        twin.predictor = replace(self.predictor, margin=margin)
        return twin

    @property
    def prediction_without_margin(self) -> Call | None:
        """The final model's ``predict``, if it is a regressor that shows no margin."""
        return self.predictor.value if self.predictor.margin is None else None

    @cached_property
    def has_own_steps(self) -> bool:
        """Whether it has steps that may be other than scikit-learn's."""
        return bool(self.steps) and may_be_own_code(self.anatomy.steps)

    @property
    def integers(self) -> Mask:
        """Mask of the table's columns that the model itself takes only as integers."""
        mask = np.zeros(self.sample.shape[1], dtype=bool)
        mask[self.columns] = False if self.steps else self.predictor.integers
        return mask

    def encoded(self) -> Mask:
        """Mask of the table's columns that the model encodes or looks up."""
        mask, steps = np.zeros(self.sample.shape[1], dtype=bool), self.anatomy.steps
        if not issparse(self.sample):
            with self.running(self.sample) as inputs:
                mask[self.columns] = encoded_columns(
                    steps, self.library, inputs.first, guesses=True
                )
        return mask

    @cached_property
    def y_names(self) -> Sequence[Any] | None:
        """The names of several outputs, as the model itself or ``fit`` gave them."""
        own = self.call(self.predictor.main, self.probe_rows)
        return list(own) if isinstance(own, pd.DataFrame) else self.calling.y_names

    @property
    def caveat(self) -> str:
        """A warning for the user, of something that had to be assumed or left out."""
        if self.predictor.caveat or self.classes is not None:
            return self.predictor.caveat
        names = (self.y_names or ()) if self.sample_answers.ndim > 1 else ()
        if not (moved := displaced(range(len(names)), names)):
            return ""
        return (
            f"target counts the outputs from 0, so {moved[0]} stands for the one that "
            f"is labelled {names[moved[0]]!r}. Label them with text to tell them apart."
        )

    def keep_answers(self) -> None:
        """Keep its outputs for the sample, by which a change in it is noticed."""
        self.calling = replace(self.calling, answers=self.sample_answers)

    @cached_property
    def _probes_after_steps(self) -> tuple[bytes | None, Any]:
        """The steps' state, and what they made of the probes in that state."""
        return state_of(self.anatomy.steps), self.call(lambda X: X, self.probe_rows)

    def answers(self, table: Table) -> NDArray[Any]:
        """The outputs of its main call, in a form that can be compared."""
        if table is self.probe_rows and self.steps:
            # For a few rows, the steps take most of a Pipeline's time.
            state, X = self._probes_after_steps
            if state is not None and state == state_of(self.anatomy.steps):
                with self.configured():
                    return _comparable(self.predictor.main(X), table.shape[0])
        return _comparable(self.call(self.predictor.main, table), table.shape[0])

    @cached_property
    def sample_answers(self) -> NDArray[Any]:
        return self.answers(self.sample)

    def answers_to_own(self, X: Any) -> NDArray[Any]:
        """Its outputs for rows that are just as the user holds them."""
        with self._feed.configured(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*feature names")
            X_final = run_steps(self.anatomy.steps, self._feed.select(X))
            return _comparable(self.predictor.main(X_final), len(X))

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
