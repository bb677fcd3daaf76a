"""Reading a graph: column-wise steps, then one node of trees or weights, then a link.

The steps are not copied. ONNX Runtime runs them, as a session of their own.
"""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, helper, numpy_helper
from onnxruntime import InferenceSession, SessionOptions

from ..._engines.base import UnsupportedModelError
from ..._engines.trees.arrays import Tree
from ..._model.pieces import Linear, Trees
from ..._types import Indices

#: Tensors by name.
Feed: TypeAlias = Mapping[str, NDArray[Any]]

_TREES = {"TreeEnsembleClassifier", "TreeEnsembleRegressor"}
_CORES = {*_TREES, "LinearClassifier", "LinearRegressor", "MatMul", "Gemm"}
_LINKS = {"Sigmoid", "Softmax", "Exp"}
_ENCODERS = {"OneHotEncoder", "LabelEncoder", "CategoryMapper"}
_LOOKUPS = {*_ENCODERS, "Gather"}
_REARRANGING = {
    *("ArrayFeatureExtractor", "Concat", "FeatureVectorizer", "Flatten", "Gather"),
    *("Identity", "Reshape", "Slice", "Split", "Squeeze", "Unsqueeze"),
}
_ELEMENTWISE = {
    *("Abs", "Add", "And", "Binarizer", "Cast", "Clip", "Div", "Equal", "Greater"),
    *("Imputer", "IsNaN", "Less", "Log", "Max", "Min", "Mul", "Neg", "Not", "Or"),
    *("Pow", "Scaler", "Sqrt", "Sub", "Where", "Exp", "Sigmoid", *_ENCODERS),
}
# skl2onnx also writes 1 - p, and divides probabilities by their sum.
_AFTER_CORE = {
    *("Abs", "Add", "Cast", "Div", "Mul", "Neg", "Normalizer", "ReduceSum", "Sub"),
    *("ZipMap", *_LINKS, *_REARRANGING),
}
_LABEL_TYPES = onnx.TensorProto.INT32, onnx.TensorProto.INT64, onnx.TensorProto.STRING
_OWN_LINK = "post_transform"
_MIXED = -1


class Graph:
    """The nodes that lead to one output of a serialized model."""

    def __init__(self, serialized: bytes, output: str) -> None:
        self._model = onnx.load_from_string(serialized)
        self._nodes = _upstream(self._model.graph.node, output)

    @cached_property
    def core(self) -> NodeProto:
        """The one node that holds trees or weights."""
        cores = [node for node in self._nodes if node.op_type in _CORES]
        if len(cores) != 1:
            raise UnsupportedModelError(
                f"its graph has {len(cores)} nodes of trees or linear weights, not one"
            )
        return cores[0]

    @cached_property
    def margin(self) -> str:
        """The core's scores, after any intercept that is added to them."""
        name = self.core.output[-1]
        for node in self._after(name):
            if node.op_type not in _AFTER_CORE:
                raise UnsupportedModelError(
                    f"its graph has {node.op_type} after {self.core.op_type}"
                )
            if node.op_type == "Add" and name in node.input and self._is_linear:
                name = node.output[0]
        return name

    @property
    def sentinel(self) -> float:
        """The number that all its imputers replace, if they agree; else NaN.

        0 does not count, since other columns would hold it as a number.
        """
        numbers = {
            each.f
            for node in self._nodes
            for each in node.attribute
            if each.name == "replaced_value_float"
        }
        return (numbers.pop() or np.nan) if len(numbers) == 1 else np.nan

    @property
    def has_link(self) -> bool:
        is_own = any(a.s != b"NONE" for a in self.core.attribute if a.name == _OWN_LINK)
        return is_own or any(n.op_type in _LINKS for n in self._after(self.margin))

    def label_lists(self) -> tuple[list[NDArray[Any]], list[NDArray[Any]]]:
        """The classes of a lone classifier's node, and constants that may be some."""
        nodes = [node for node in self._nodes if node.op_type in _CORES]
        stated = [
            np.array([label.decode() for label in each.strings] or each.ints)
            for node in nodes
            for each in node.attribute
            if "classlabels" in each.name and len(nodes) == 1
        ]
        return stated, [
            np.array(numpy_helper.to_array(tensor).tolist())
            for tensor in self._model.graph.initializer
            if tensor.data_type in _LABEL_TYPES and len(tensor.dims) == 1
        ]

    def up_to(self, tensor: str, feed: Feed) -> InferenceSession:
        """The part of the graph that makes a tensor."""
        return self._session(_upstream(self._nodes, tensor), feed, [tensor])

    def before_link(self, feed: Feed) -> InferenceSession:
        """The part that makes the margin, less the link that a core can hold."""
        nodes = deepcopy(_upstream(self._nodes, self.margin))
        for node in nodes:
            for attribute in node.attribute:
                if attribute.name == _OWN_LINK:
                    attribute.s = b"NONE"
        return self._session(nodes, feed, [self.margin])

    def describe(self, feed: Feed, contrast: NDArray[Any] | None) -> Linear | Trees:
        """The margin, times any ``contrast``, as a function of the core's input."""
        core, own = self.core, _attributes(self.core)
        values = self._values(_upstream(self._nodes, *core.input), feed)
        if not self._is_linear:
            return _trees(own, values[core.input[0]].dtype, contrast)
        if "coefficients" in own:
            n_columns = values[core.input[0]][0].size
            coef = np.reshape(own["coefficients"], (-1, n_columns)).T
        else:
            coef = values[core.input[1]] * own.get("alpha", 1)
            coef = coef.T if own.get("transB") else coef
        # The intercept is measured, when this is compared with the model.
        return Linear(
            coef if contrast is None else coef.reshape(len(coef), -1) @ contrast
        )

    def encoded(self, feed: Feed, columns: Mapping[str, Indices]) -> list[int]:
        """The input columns that it encodes."""
        encoders = [node for node in self._nodes if node.op_type in _LOOKUPS]
        nodes = _upstream(self._nodes, *(node.output[0] for node in encoders))
        return self._trace(nodes, feed, columns)[1] if nodes else []

    def lineage(
        self, tensor: str, feed: Feed, columns: Mapping[str, Indices]
    ) -> tuple[Indices, list[int]]:
        """The input column behind each column of a tensor; and those encoded."""
        nodes = _upstream(self._nodes, tensor)
        owners, encoded = self._trace(nodes, feed, columns)
        if (owners[tensor] == _MIXED).any():
            kind = next(
                n.op_type for n in nodes if _MIXED in owners.get(n.output[0], ())
            )
            raise UnsupportedModelError(f"the {kind} in its graph may mix columns")
        return owners[tensor].ravel(), encoded

    def _trace(
        self, nodes: list[NodeProto], feed: Feed, columns: Mapping[str, Indices]
    ) -> tuple[dict[str, Indices], list[int]]:
        """Follow the input columns to each cell in a row of each tensor."""
        values, owners, encoded = self._values(nodes, feed), dict(columns), set()
        bins: set[str] = set()
        for node in nodes:
            moving = [name for name in node.input if name in owners]
            # skl2onnx makes a constant column by multiplying any column by zero.
            is_zero = node.op_type == "Mul" and any(
                name not in owners and not values[name].any() for name in node.input
            )
            if not moving or is_zero or node.op_type == "Shape":
                continue
            first, shape = owners[moving[0]], values[node.output[0]].shape[1:]
            sources = np.unique(np.concatenate([owners[n].ravel() for n in moving]))
            if node.op_type == "ArgMax" or bins.issuperset(moving):
                bins.update(node.output)  # even encoded, they make no category
            elif node.op_type in _ENCODERS or (
                node.op_type == "Gather" and node.input[1] in owners
            ):
                encoded |= set(sources.tolist()) - {_MIXED}
            if len(sources) == 1:  # whatever it does, it does to one column
                found = [np.full(values[n].shape[1:], sources[0]) for n in node.output]
            elif node.op_type == "OneHotEncoder":
                found = [np.broadcast_to(first[..., None], shape)]
            elif node.op_type in _ELEMENTWISE:
                spread = np.array([np.broadcast_to(owners[n], shape) for n in moving])
                found = [np.where(np.ptp(spread, axis=0), _MIXED, spread[0])]
            elif node.op_type in _REARRANGING and node.input[0] in owners:
                # Run it on the owners themselves, in place of the values.
                given = {name: values[name] for name in node.input if name}
                for name in node.input if node.op_type == "Concat" else moving:
                    cells = owners.get(name, sources[0])  # a constant can be anyone's
                    given[name] = np.full(values[name].shape, cells, np.float32)
                moved = self._session([node], given, node.output).run(None, given)
                found = [each[0].astype(np.intp) for each in moved]
            else:
                found = [np.full(values[n].shape[1:], _MIXED) for n in node.output]
            owners.update(zip(node.output, found))
        return owners, sorted(encoded)

    @property
    def _is_linear(self) -> bool:
        return self.core.op_type not in _TREES

    def _after(self, tensor: str) -> list[NodeProto]:
        made = {name for node in _upstream(self._nodes, tensor) for name in node.output}
        later = (node for node in self._nodes if made.isdisjoint(node.output))
        return [node for node in later if node.op_type != "Constant"]

    def _values(self, nodes: list[NodeProto], feed: Feed) -> dict[str, NDArray[Any]]:
        """Every tensor that some nodes take or make, for one batch."""
        names = [name for node in nodes for name in node.output if name]
        made = self._session(nodes, feed, names).run(None, feed) if nodes else []
        stored = {
            t.name: numpy_helper.to_array(t) for t in self._model.graph.initializer
        }
        return {**stored, **feed, **dict(zip(names, made))}

    def _session(
        self, nodes: list[NodeProto], feed: Feed, outputs: Iterable[str]
    ) -> InferenceSession:
        model, needed = self._model, {name for node in nodes for name in node.input}
        inputs = [
            helper.make_tensor_value_info(
                name, helper.np_dtype_to_tensor_dtype(value.dtype), [None] * value.ndim
            )
            for name, value in feed.items()
        ]
        stored = [t for t in model.graph.initializer if t.name in needed - set(feed)]
        untyped = [onnx.ValueInfoProto(name=name) for name in outputs]
        part = helper.make_model(
            helper.make_graph(nodes, "part", inputs, untyped, stored),
            opset_imports=model.opset_import,
            ir_version=model.ir_version,
            functions=model.functions,
        )
        options = SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 4
        cpu = ["CPUExecutionProvider"]
        return InferenceSession(
            part.SerializeToString(), options, cpu, enable_fallback=0
        )


def _upstream(nodes: Iterable[NodeProto], *tensors: str) -> list[NodeProto]:
    """The nodes that some tensors depend on. ONNX lists each after its inputs."""
    needed, kept = set(tensors), []
    for node in reversed(list(nodes)):
        if not needed.isdisjoint(node.output):
            needed.update(filter(None, node.input))
            kept.append(node)
    return kept[::-1]


def _attributes(node: NodeProto) -> dict[str, Any]:
    """A list of doubles is stored as a tensor, under a name with a suffix."""
    return {
        each.name.removesuffix("_as_tensor"): numpy_helper.to_array(each.t)
        if each.HasField("t")
        else helper.get_attribute_value(each)
        for each in node.attribute
    }


def _trees(own: dict[str, Any], dtype: Any, contrast: NDArray[Any] | None) -> Trees:
    """From the attributes of a TreeEnsembleRegressor or a TreeEnsembleClassifier."""
    vote = "class" if "class_ids" in own else "target"
    modes = np.array(own["nodes_modes"])
    aggregate = own.get("aggregate_function", b"SUM")
    kinds = {*own["nodes_modes"], aggregate}
    if unknown := kinds & {b"BRANCH_EQ", b"BRANCH_NEQ", b"MIN", b"MAX"}:
        raise UnsupportedModelError(f"its trees use {min(unknown).decode()}")
    tree_ids, n = np.array(own["nodes_treeids"]), len(modes)
    trees = np.split(np.arange(n), np.flatnonzero(np.diff(tree_ids)) + 1)
    stride = max(own["nodes_nodeids"]) + 1
    keys = tree_ids * stride + own["nodes_nodeids"]
    order = np.argsort(keys)

    def positions(trees: Any, nodes: Any) -> Indices:
        wanted = np.multiply(trees, stride) + nodes
        return order[np.searchsorted(keys, wanted, sorter=order).clip(max=n - 1)]

    # In skcig's form, what is at most the threshold goes left.
    yes, no = (positions(tree_ids, own[f"nodes_{b}nodeids"]) for b in ("true", "false"))
    is_above = np.isin(modes, (b"BRANCH_GT", b"BRANCH_GTE"))
    left, right = np.where(is_above, no, yes), np.where(is_above, yes, no)
    left[modes == b"LEAF"] = -1
    threshold = np.array(own["nodes_values"], np.float64)
    is_strict = np.isin(modes, (b"BRANCH_LT", b"BRANCH_GTE"))
    np.nextafter(threshold, -np.inf, out=threshold, where=is_strict)
    missing_left = is_above ^ np.bool_(own.get("nodes_missing_value_tracks_true", 0))
    column = np.array(own["nodes_featureids"])

    outputs = np.array(own[f"{vote}_ids"])
    base = np.array(own.get("base_values", [0.0]))
    values = np.zeros((n, max(outputs.max() + 1, len(base))))
    leaves = positions(own[f"{vote}_treeids"], own[f"{vote}_nodeids"])
    np.add.at(values, (leaves, outputs), own[f"{vote}_weights"])
    values /= len(trees) if aggregate == b"AVERAGE" else 1
    if contrast is not None and not np.ptp(outputs):  # all votes are the second class's
        values, base = values[:, outputs[:1]], base[-1:]
    elif contrast is not None:
        values, base = values @ contrast, np.resize(base, 2) @ contrast
    # A booster's trees each add to one class, which is quicker to sum.
    used = [np.flatnonzero(values[rows].any(axis=0)) for rows in trees]
    width = 1 if max(map(len, used)) <= 1 else values.shape[1]
    firsts = [int(some[0]) if width == 1 and len(some) else 0 for some in used]
    return Trees(
        [
            Tree(
                left[rows] - rows[0],
                right[rows] - rows[0],
                column[rows],
                threshold[rows],
                missing_left[rows],
                values[rows, first : first + width],
                first,
            )
            for rows, first in zip(trees, firsts)
        ],
        np.resize(base, values.shape[1]),
        dtype if dtype.kind == "f" else np.float32,
    )
