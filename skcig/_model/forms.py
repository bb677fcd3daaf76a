"""Finding the form of input for which a model answers as it does for the user's own.

Most models prefer clean dtypes, but one that turns 3 into "3" needs its own. Most that
recorded no names take an array, but their steps may need a frame.
"""

from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any

import pandas as pd

from .._inputs import Schema, dtypes_of, sample_rows, take_rows, unbatched
from .._inputs.dtypes import with_nulls
from .._types import Indices, Table
from .._warnings import warn
from .changes import differ
from .features import Features
from .fitted import Calling, FittedModel
from .records import naming_records
from .staleness import gives


def in_its_form(
    estimator: Any, features: Features, X: Any, rows: Indices, calling: Calling
) -> FittedModel:
    """``X`` is the data as the user holds it, and ``rows`` are those of the sample."""
    schema = features.schema
    is_changed = schema.held or schema.polars
    own = take_rows(X, rows) if is_changed or isinstance(X, pd.DataFrame) else None
    for as_pandas, as_array, as_held in product(
        (False, True) if schema.polars else (False,),
        (True, False) if schema.is_frame else (True,),
        (False, True) if is_changed else (False,),
    ):
        way = replace(calling, needs_array=as_array, needs_original_dtypes=as_held)
        way = replace(way, needs_pandas=as_pandas)
        with suppress(Exception):  # raised again below, unless another form works
            model = FittedModel(estimator, features, way)
            if _agrees(model, own):
                return _ready_for_nulls(model)
    with naming_records(X):
        model = FittedModel(estimator, features, calling)
        model.answers(model.sample)
    if is_changed:
        warn(
            "The model answers differently once X is converted to plain pandas "
            "dtypes, so `outputs` may not be its predictions for your frame. "
            "In a column of a polars frame, use either NaN or null, not both."
        )
    return _ready_for_nulls(model)


def on_its_own(estimator: Any, X: Any, calling: Calling) -> tuple[FittedModel, Table]:
    """A model outside any explainer, and ``X`` as its table of features."""
    X = unbatched(X, estimator)
    features, table = Features.learn(*Schema.learn(X, model=estimator), estimator)
    model = in_its_form(estimator, features, X, sample_rows(table), calling)
    if model.caveat:
        warn(model.caveat)
    return model, table


def _agrees(model: FittedModel, own: Any) -> bool:
    """Whether it answers for its sample as it does for the user's ``own`` rows."""
    ours, schema, calling = model.sample_answers, model.schema, model.calling
    is_as_held = not (schema.held or schema.polars or calling.needs_array)
    if own is None or is_as_held or model.lacking_names is not None:
        return True
    held = [] if calling.needs_original_dtypes else list(schema.held)
    if model.dtype_probe.minding_floats(held):
        return False
    try:
        return not differ(model.answers_to_own(own), ours, ours)
    except Exception:  # it cannot take the user's dtypes, so any answer will do
        return True


def _ready_for_nulls(model: FittedModel) -> FittedModel:
    """With nullable dtypes for the plain integers in which it tells 3 from 3.0."""
    if not (model.schema.is_frame and model.may_run_own_code):
        return model
    dtypes = dtypes_of(model.sample)
    plain = [j for j in range(len(dtypes)) if j not in model.schema.held]
    nullable = {
        j: [with_nulls(dtypes[j]).name] for j in model.dtype_probe.minding_floats(plain)
    }
    with suppress(Exception):  # if it refuses them, `checks` refuses the nulls
        if nullable:
            calling = replace(model.calling, nullable=nullable)
            twin = FittedModel(model.estimator, model.features, calling)
            if gives(twin, model.sample, model.sample_answers, model.sample_answers):
                return twin
    return model
