"""From a model and an input for it, to its library and its calls."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._inputs import own_copy
from .._inputs.dtypes import single_columns, with_dtype
from .conventions import predictor_of_function
from .library import Hints, Library, library_of
from .predictor import Predictor
from .registry import registered


def open_model(
    model: Any, X: Any, hints: Hints | None = None
) -> tuple[Library, Predictor]:
    """The library that reads a model with no steps before it, and how to call it."""
    X = own_copy(X)
    predict = next((own.predict for own in registered(model) if own.predict), None)
    if predict is None:
        library = library_of(model, hints).opened(X)
        return library, _on_copies(library.predictor(X), X)
    library, classes = Library(model, hints), getattr(model, "classes_", None)
    returns = library.hints.returns
    if classes is not None and returns == "auto":
        returns = "probability"
    predictor = predictor_of_function(partial(predict, model), X, returns)
    if classes is not None and predictor.classes is not None:
        predictor = replace(predictor, classes=np.asarray(classes))
    return library, _on_copies(predictor, X)


def _on_copies(predictor: Predictor, X: Any) -> Predictor:
    """The same calls, each on a copy of X, since some models write to it.

    The points between rows are doubles, which a model of singles may refuse.
    """
    prepare: Callable[[Any], Any] = own_copy
    if (singles := single_columns(X)).any():
        call = predictor.value or predictor.probability or predictor.margin
        try:
            _ = call and call(with_dtype(X, singles, np.float64))
        except Exception:
            prepare = partial(with_dtype, columns=singles, dtype=np.float32)
    calls: dict[str, Any] = {
        name: lambda X, call=call: call(prepare(X))
        for name, call in vars(predictor).items()
        if callable(call)
    }
    return replace(predictor, **calls)
