"""An ``InferenceSession``, called with the inputs and outputs that it declares."""

import copyreg
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from importlib.util import find_spec
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from onnxruntime import InferenceSession, RunOptions

from ..._engines.base import UnsupportedModelError
from ..._inputs import Schema, as_table, dense
from ..._model.conventions import predictor_of_function
from ..._model.library import Library
from ..._model.pieces import Chain, Columnwise, Description
from ..._model.predictor import Call, Predictor, last_column
from ..._types import Indices

if TYPE_CHECKING:
    from .graph import Graph

_DTYPES = {"float": "float32", "double": "float64", "string": "object"}
_UNMATCHED = (
    "The session's labels could not be matched to its columns, so its classes are "
    "numbered from 0. Give target a column's position."
)
_QUIET = RunOptions()
_QUIET.log_severity_level = 4  # or it prints each error that it raises


class Session(Library):
    #: Whether two classes share one score, however many the graph has for them.
    _is_binary = False

    def feature_names(self, schema: Schema) -> Sequence[str] | None:
        inputs = self.model.get_inputs()
        if len(inputs) == 1 or schema.bundle is not None:
            return None
        if any(_width(each) > 1 for each in inputs):
            raise ValueError(
                f"The session has the inputs {[each.name for each in inputs]}, which "
                "are not one column each. Pass X as a dict of arrays with those keys."
            )
        # skl2onnx makes an identifier of each column's name.
        spelled = {re.sub(r"[^\w+]|^(?=\d)", "_", name): name for name in schema.names}
        spelled |= {name: name for name in schema.names}
        return [spelled.get(each.name, each.name) for each in inputs]

    def n_features(self) -> int | None:
        first, *others = self.model.get_inputs()
        return None if others else _width(first) or None

    def sentinel(self) -> float:
        with suppress(Exception):  # a graph that cannot be read can still be called
            return self._graph.sentinel
        return np.nan

    def opened(self, X: Any) -> Library:
        return self  # it takes a dict of inputs, and `select` names an output

    def predictor(self, X: Any) -> Predictor:
        scores = partial(self._run, self.model, self._output)
        predictor = predictor_of_function(scores, X, self.hints.returns)
        if self.hints.returns != "value" and not predictor.outputs:
            predictor = self._classifier(predictor, scores, X) or predictor
        with suppress(Exception):  # `read` fails likewise, and gives the reason
            if predictor.margin is None and self._graph.has_link:
                margin = self._margin(X)
                margin = _one_score(margin, X) if self._is_binary else margin
                predictor = replace(predictor, margin=margin, hides_margin=True)
        dtypes = self._dtypes(X)
        floats = [np.finfo(dtype).eps for dtype in set(dtypes) if dtype.kind == "f"]
        return replace(
            predictor,
            precision=float(max([predictor.precision, *floats])),
            integers=np.array([dtype.kind in "biu" for dtype in dtypes]),
        )

    def categories(self, X: Any) -> Indices:
        """Those that it encodes; and any integers, if its graph cannot be read."""
        kinds = np.array([dtype.kind for dtype in self._dtypes(X)])
        encoded, numbers = [], ["f"]
        with suppress(Exception):  # a graph that cannot be read can still be called
            encoded = self._graph.encoded(*self._first_batch(X))
            numbers = ["f", "i", "u"] if self._graph.core else numbers
        codes = ~np.isin(kinds, numbers)
        codes[encoded] = True
        return np.flatnonzero(codes)

    def read(self, X: Any, engine: str) -> Description:
        graph, (feed, columns) = self._graph, self._first_batch(X)
        contrast = _contrast(self._margin(X)(X)) if self._is_binary else None
        model, tensor = graph.describe(feed, contrast), graph.core.input[0]
        if list(feed) == [tensor] and feed[tensor].dtype.kind == "f":
            return model
        sources, encoded = graph.lineage(tensor, feed, columns)
        transform = partial(self._run, graph.up_to(tensor, feed), tensor)
        steps = Columnwise(lambda X: transform(X).astype(float), sources, encoded)
        return Chain({"steps": steps, "model": model})

    @cached_property
    def _graph(self) -> "Graph":
        if not find_spec("onnx"):
            raise UnsupportedModelError("reading its graph needs `pip install onnx`")
        from .graph import Graph

        return Graph(_serialized(self.model), self._output)

    @cached_property
    def _output(self) -> str:
        """The output to explain: that of ``select``, or the only one with floats."""
        outputs, select = self.model.get_outputs(), self.hints.select
        names = [each.name for each in outputs]
        floats = [o.name for o in outputs if re.search("float|double", o.type)] or names
        if select is None and len(floats) == 1:
            return floats[0]
        if select not in [*names, *range(len(names))]:
            raise ValueError(f"Pass select= with one of the session's outputs {names}.")
        return select if select in names else names[select]

    def _margin(self, X: Any) -> Call:
        inner = self._graph.before_link(self._first_batch(X)[0])
        return partial(self._run, inner, self._graph.margin)

    def _classifier(self, plain: Predictor, scores: Call, X: Any) -> Predictor | None:
        """The session as a classifier, if its labels are those of these scores."""
        outputs = [o for o in self.model.get_outputs() if o.name != self._output]
        names = [o.name for o in outputs if re.match(r"tensor\((u?int|str)", o.type)]
        own = scores(X)
        n_classes = max(own.shape[1], 2)
        stated, constants = self._listed_classes(X)
        if not names:
            is_listed = plain.probability and len(stated) == n_classes
            return replace(plain, classes=stated) if is_listed else None
        label = partial(last_column, partial(self._run, self.model, names[0]))
        if self.hints.returns == "auto" and (plain.value or plain.margin):
            plain = Predictor(margin=scores)  # decision values
        labels, winners = label(X), own.argmax(axis=1)
        if own.shape[1] == 1:
            winners = (own[:, 0] > (0 if plain.margin else 0.5)).astype(np.intp)

        for classes in (stated, *constants, np.unique(labels), np.arange(n_classes)):
            if len(classes) != n_classes or not set(labels) <= set(classes):
                continue
            agreement = (classes[winners] == labels).mean()
            # ONNX's support vector machines have the other sign for two classes.
            is_reversed = n_classes == 2 and not plain.probability and agreement == 0
            # Beside probabilities, labels may have a threshold of their own.
            is_stated = classes is stated and not plain.margin
            if agreement > 0.9 or is_reversed or is_stated:
                break
        else:
            return replace(plain, caveat=_UNMATCHED) if plain.probability else None
        self._is_binary = n_classes == 2
        if self._is_binary and plain.margin:
            lead, sign = _one_score(scores, X), -1 if is_reversed else 1
            plain = replace(plain, margin=lambda X: sign * lead(X))
        if self._is_binary and plain.probability:
            plain = replace(plain, probability=partial(last_column, plain.probability))
        return replace(plain, classes=classes, label=label)

    def _listed_classes(self, X: Any) -> tuple[NDArray[Any], list[NDArray[Any]]]:
        """The classes, if a ZipMap or a node states them; and constants that may."""
        (output,) = self.model.run([self._output], self._first_batch(X)[0])
        if isinstance(output, list):
            return np.array(list(output[0])), []
        with suppress(Exception):  # a graph that cannot be read can still be called
            stated, constants = self._graph.label_lists()
            return next(iter(stated), np.empty(0)), constants
        return np.empty(0), []

    def _columns(self, X: Any) -> dict[str, Indices]:
        """For each input, the columns of X that it takes, in the shape of its rows."""
        inputs, bundle = self.model.get_inputs(), self.hints.bundle
        names, every = [each.name for each in inputs], np.arange(prod(X.shape[1:]))
        if bundle is not None:
            keys = bundle.keys or names
            if set(keys) != set(names) or len(bundle.shapes) != len(names):
                raise ValueError(f"X must hold exactly the session's inputs, {names}.")
            parts = dict(zip(keys, bundle.split(every)))
        elif len(inputs) == 1:
            parts = {names[0]: every.reshape(X.shape[1:])}
        else:
            parts = dict(zip(names, every[:, None]))
        return {
            each.name: parts[each.name].reshape(each.shape[1:])
            if _width(each)
            else parts[each.name]
            for each in inputs
        }

    def _dtypes(self, X: Any) -> list[np.dtype[Any]]:
        """The dtype in which each column of X is fed."""
        dtypes, columns = np.empty(prod(X.shape[1:]), object), self._columns(X)
        for each in self.model.get_inputs():
            dtypes[columns[each.name]] = _dtype(each)
        return list(dtypes)

    def _batches(self, X: Any) -> list[dict[str, NDArray[Any]]]:
        """X as the session's inputs. A batch of a fixed size is filled with repeats."""
        inputs, table = self.model.get_inputs(), dense(as_table(X))
        feed, n, columns = {}, len(table), self._columns(table)
        for each in inputs:
            own = columns[each.name]
            if isinstance(table, pd.DataFrame):
                values = table.iloc[:, own.ravel()].to_numpy()
            else:
                values = table.reshape(n, -1)[:, own.ravel()]
            feed[each.name] = _cast(values, each).reshape(n, *own.shape)
        if not isinstance(size := [*inputs[0].shape, None][0], int):
            return [feed]
        batches = np.arange(n + -n % size).reshape(-1, size) % n
        return [{name: part[rows] for name, part in feed.items()} for rows in batches]

    def _first_batch(self, X: Any) -> tuple[dict[str, Any], dict[str, Indices]]:
        return self._batches(as_table(X)[:3])[0], self._columns(X)

    def _run(self, session: InferenceSession, output: str, X: Any) -> NDArray[Any]:
        """One output of the session, or of a part of it, with a row for each of X."""
        parts = []
        for feed in self._batches(X):
            try:
                (part,) = session.run([output], feed, _QUIET)
            except Exception as error:  # its own errors share no other base class
                raise ValueError(f"The session refused the rows: {error}") from error
            if isinstance(part, list):  # of a dict for each row, from a ZipMap
                part = np.array([list(row.values()) for row in part], np.float32)
            parts.append(part.reshape(len(part), -1))
        return np.concatenate(parts)[: X.shape[0]]


def _contrast(scores: NDArray[Any]) -> NDArray[Any]:
    """The matrix that makes one score, the second class's, of those of two classes."""
    is_mirrored = np.ptp(scores.sum(axis=1)) < 1e-5  # as -m and m, or 1 - p and p
    weights = [0 if is_mirrored else -1, 1][-scores.shape[1] :]
    return np.array(weights, scores.dtype)[:, None]


def _one_score(function: Call, X: Any) -> Call:
    contrast = _contrast(function(X))
    return lambda X: function(X) @ contrast


def _width(declared: Any) -> int:
    """The number of cells in a row of an input, or 0 if it leaves that open."""
    sizes = [size if isinstance(size, int) else 0 for size in declared.shape[1:]]
    return prod(sizes) if declared.shape else 0


def _dtype(declared: Any) -> np.dtype[Any]:
    if not (match := re.fullmatch(r"tensor\((\w+)\)", declared.type)):
        raise ValueError(
            f"The session's input {declared.name!r} is a {declared.type}, not a "
            "tensor. Pass a function that calls the session on a table."
        )
    return np.dtype(_DTYPES.get(match[1], match[1]))


def _cast(values: NDArray[Any], declared: Any) -> NDArray[Any]:
    """The values in an input's dtype, to which floats are rounded and nothing else."""
    dtype = _dtype(declared)
    with suppress(TypeError, ValueError), np.errstate(invalid="ignore", over="ignore"):
        cast = values.astype(dtype)
        if dtype.kind in "fO" or (cast == values).all():
            return cast
    raise ValueError(
        f"The session's input {declared.name!r} is a {declared.type}, and cannot hold "
        "the values that X has for it. Convert them as you do to call the session."
    )


def _serialized(session: Any) -> bytes:
    """What the session was made from, which it keeps under no public name."""
    if (path := session._model_path) is None:
        return session._model_bytes
    if find_spec("onnx") and Path(path).suffix != ".ort":
        import onnx

        return onnx.load(path, "protobuf").SerializeToString()  # with external weights
    return Path(path).read_bytes()


def _reduce(session: InferenceSession) -> tuple[Any, ...]:
    return InferenceSession, (_serialized(session), None, session.get_providers())


# A session has no pickle of its own, and an explainer is stored with its model.
copyreg.pickle(InferenceSession, _reduce)
