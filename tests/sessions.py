"""ONNX Runtime sessions, made and called as their users do."""

import numpy as np
import pandas as pd
from onnx import TensorProto, helper, numpy_helper
from onnxruntime import InferenceSession
from skl2onnx import to_onnx

DTYPES = {"float": np.float32, "double": float, "int64": np.int64, "string": object}


def singles(X):
    if not isinstance(X, pd.DataFrame):
        return X
    return X.astype(dict.fromkeys(X.select_dtypes(float), np.float32))


def converted(model, X, **options):
    graph = to_onnx(model, singles(X)[:1], options=options or None)
    return InferenceSession(graph.SerializeToString())


def run(session, X, output=-1):
    inputs = session.get_inputs()
    feed = {
        each.name: np.asarray(
            X[[each.name]] if len(inputs) > 1 else X, DTYPES[each.type[7:-1]]
        )
        for each in inputs
    }
    result = session.run(None, feed)[output]
    result = pd.DataFrame(result).to_numpy() if isinstance(result, list) else result
    return result[:, 0] if result.shape[1:] == (1,) else result


def graph_of(nodes, inputs, outputs=("y",), **constants):
    """A model of floats, whose ``inputs`` map each name to a shape."""
    graph = helper.make_graph(
        nodes,
        "test",
        [
            helper.make_tensor_value_info(n, TensorProto.FLOAT, s)
            for n, s in inputs.items()
        ],
        [helper.make_tensor_value_info(n, TensorProto.FLOAT, None) for n in outputs],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("ai.onnx.ml", 3)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9)


def session_of(*args, **constants):
    return InferenceSession(graph_of(*args, **constants).SerializeToString())
