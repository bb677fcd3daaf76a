import os
import subprocess
import sys
from contextlib import nullcontext
from functools import partial

import keras
import numpy as np
import pytest
from keras import layers
from scipy.special import expit, logit

from skcig import DFAXExplainer, IGExplainer
from tests.engines.smooth import assert_close
from tests.libraries.network import (
    BASELINE,
    ROWS,
    B,
    V,
    W,
    X,
    centred,
    check_kinks,
    check_questions,
    explainer_of,
    integral,
    logits,
)

pytestmark = pytest.mark.filterwarnings("ignore:__array__ impl:DeprecationWarning")

ENGINE = "torch" if keras.backend.backend() == "torch" else "gradient"


def network(hidden="tanh", head="softmax", last=V, between=(), cls=keras.Sequential):
    dense = layers.Dense(8, hidden), layers.Dense(last.shape[1], head, use_bias=False)
    model = cls([keras.Input((4,)), dense[0], *between, dense[1]])
    dense[0].set_weights([W, B])
    dense[1].set_weights([last])
    return model


def test_answers_every_question_in_silence(capfd):
    explainer = explainer_of(network(), target=1)
    assert explainer.engine_ == "gradient"
    check_questions(explainer)
    assert capfd.readouterr() == ("", "")


def test_log_odds_come_from_before_a_saturated_sigmoid(capfd):
    model = network(head="sigmoid", last=30 * V[:, :1])
    explainer = explainer_of(model.predict, returns="probability")
    assert explainer.engine_ == "gradient"
    expected = integral(lambda X: 30 * logits(X)[:, 0])
    assert_close(explainer.transform(ROWS), expected, 1e-4)
    assert capfd.readouterr() == ("", "")
    assert (model.predict(X, verbose=0) == 1).any()


def test_is_called_as_it_predicts_and_left_as_it_was():
    between = layers.Dropout(0.5), layers.BatchNormalization(epsilon=1e-12)
    model = network("relu", None, V[:, 1:2], between)
    before = [keras.ops.convert_to_numpy(v).copy() for v in model.variables]
    explainer = explainer_of(model)
    check_kinks(explainer)
    for variable, value in zip(model.variables, before):
        np.testing.assert_array_equal(keras.ops.convert_to_numpy(variable), value)
    if keras.backend.backend() == "torch":
        assert model.training
        assert all(parameter.grad is None for parameter in model.parameters())

    model.layers[0].set_weights([2 * W, B])
    with pytest.raises(ValueError, match="refitted or changed"):
        explainer.explain(ROWS)


def test_an_embedded_column_gets_its_credit():
    inputs, table = keras.Input((2,)), layers.Embedding(3, 1)
    model = keras.Model(inputs, 3 * inputs[:, :1] + table(inputs[:, 1]))
    table.set_weights([np.array([[0.0], [5.0], [0.02]])])
    data = np.column_stack([X[:, 0], np.arange(40) % 3])
    explainer = IGExplainer(model, baseline=data[:1]).fit(data)
    assert explainer.engine_ == ENGINE
    expected = np.column_stack([3 * (X[1:3, 0] - X[0, 0]), [5, 0.02]])
    np.testing.assert_allclose(explainer.transform(data[1:3]), expected, atol=1e-4)


def test_several_inputs_come_as_a_list():
    a, b = keras.Input((2,)), keras.Input((2,))
    model = keras.Model([a, b], network()(layers.Concatenate()([a, b])))
    rows, baseline = (np.split(each, 2, axis=1) for each in (ROWS, BASELINE))
    explainer = IGExplainer(model, baseline=baseline, target=1)
    values = explainer.fit(np.split(X, 2, axis=1)).explain(rows).values
    assert_close(values, integral(centred), 1e-4)


class Pooled(keras.Layer):
    """The sum of the first vectors of each row, from a layer inside a layer."""

    def __init__(self, table):
        super().__init__()
        self.table = layers.Embedding(*table.shape, weights=table)

    def call(self, words, lengths):
        is_read = keras.ops.cast(keras.ops.arange(3) < lengths[:, None], "float32")
        return keras.ops.sum(self.table(words) * is_read[:, :, None], axis=1)


def test_embeddings_and_a_fixed_input_keep_their_gradients():
    table, lengths = X[:5], 1 + np.arange(40) % 3
    words = np.random.default_rng(0).integers(5, size=(40, 3))
    inputs = {"words": keras.Input((3,), dtype="int32", name="words")}
    inputs["lengths"] = keras.Input((), dtype="int32", name="lengths")
    dense = network(head="sigmoid", last=V[:, :1]).layers
    model = keras.Model(inputs, dense[1](dense[0](Pooled(table)(**inputs))))
    data, own = {"words": words, "lengths": lengths}, layers.Embedding.call
    explainer = IGExplainer(model, returns="probability", baseline="zeros")
    with pytest.warns(UserWarning, match=r"fixed=\['lengths'\]"):
        explainer.fit(data)
    explainer.set_params(fixed="lengths").fit(data)
    assert (explainer.engine_, layers.Embedding.call) == (ENGINE, own)

    is_read = (np.arange(3) < lengths[:3, None])[:, :, None]
    moves, t = is_read * (table[words[:3]] - table[0]), np.arange(0.5, 500) / 500
    points = lengths[:3, None] * table[0] + t[:, None, None] * moves.sum(axis=1)
    slopes = (V[:, 0] / np.cosh(points @ W + B) ** 2).mean(axis=0) @ W.T
    result = explainer.explain({name: part[:3] for name, part in data.items()})
    assert_close(result.as_input()["words"], np.vecdot(moves, slopes[:, None]), 1e-4)


def test_an_operation_after_the_last_link_gives_values():
    body = network(head="sigmoid", last=V[:, :2])
    model = keras.Model(body.inputs[0], body.outputs[0] * 100)
    result = explainer_of(model, target=1).explain(ROWS)
    assert_close(result.outputs, model.predict(ROWS, verbose=0)[:, 1], 1e-5)
    assert_close(result.values, integral(lambda X: 100 * expit(logits(X)[:, 1])), 1e-4)


@pytest.mark.filterwarnings("ignore:The black box is used", "ignore:The attributions")
@pytest.mark.filterwarnings("ignore:Layer InputLayer does not have a `quantize`")
def test_the_margin_of_a_quantised_head_is_the_logit_of_its_prediction():
    model = network(head="sigmoid", last=V[:, :1])
    model.quantize("int8")
    explainer = explainer_of(model, returns="probability", output="margin", n_steps=8)
    own = logit(model.predict(ROWS, verbose=0)[:, 0])
    assert_close(explainer.explain(ROWS).outputs, own, 1e-4)


class OwnStep(keras.Sequential):
    def predict_step(self, *args):
        output = super().predict_step(*args)
        return (3 * output[0], output[1]) if isinstance(output, tuple) else 3 * output


class OwnPredict(keras.Sequential):
    def predict(self, x):
        return 3 * super().predict(x, batch_size=len(x), verbose=0)


@pytest.mark.parametrize("as_method", [False, True])
@pytest.mark.parametrize("cls", [OwnStep, OwnPredict])
def test_outputs_are_those_of_an_overridden_predict(cls, as_method):
    model = network(head="sigmoid", last=V[:, :1], cls=cls)
    is_opaque = cls is OwnPredict
    with pytest.warns(UserWarning, match="differs") if is_opaque else nullcontext():
        explainer = explainer_of(model.predict if as_method else model)
    assert explainer.engine_ == ("blackbox" if is_opaque else "gradient")
    result = explainer.explain(ROWS)
    assert_close(result.outputs, 3 * expit(logits(ROWS)[:, 0]), 1e-5)
    assert_close(result.values, integral(lambda X: 3 * expit(logits(X)[:, 0])), 1e-2)


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision_keeps_its_gradient(policy):
    model = network()
    for layer in model.layers:
        layer.dtype_policy = policy
    explainer = explainer_of(model, target=1)
    assert explainer.engine_ == "gradient"
    assert_close(explainer.transform(ROWS), integral(centred), 0.03)


def test_several_columns_are_logits_in_silence_only_under_a_cross_entropy():
    model = network(head=None)
    with pytest.warns(UserWarning, match="returns='logit', 'value'"):
        explainer_of(model, target=1)
    model.compile(loss="mse")
    assert explainer_of(model, target=1).explain(ROWS).output_name == "prediction"
    model.compile(loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True))
    assert_close(explainer_of(model, target=1).transform(ROWS), integral(centred), 1e-4)
    model.compile(loss=keras.losses.BinaryCrossentropy(from_logits=True))
    own = integral(lambda x: logits(x)[:, 1])
    assert_close(explainer_of(model, target=1).transform(ROWS), own, 1e-4)


@pytest.mark.filterwarnings("ignore:The black box is used")
def test_a_baseline_that_is_all_padding_is_named():
    parts = layers.Embedding(5, 1, mask_zero=True), layers.GlobalAveragePooling1D()
    model = keras.Sequential([keras.Input((3,), dtype="int32"), *parts])
    with pytest.raises(ValueError, match=r"mask_zero.*pass as baseline"):
        IGExplainer(model, baseline="zeros").fit(1 + np.arange(30).reshape(-1, 3) % 4)


def test_errors_say_what_to_pass():
    a, b = keras.Input((4,)), keras.Input((4,))
    for model, data, message in [
        (keras.Sequential([layers.Dense(1)]), X, "no weights yet"),
        (keras.Model([a, b], a + b), X, "Pass X as a list or dict"),
        (keras.Model(a, [2 * a, 3 * a]), X, r"model\.outputs\[0\]"),
        (network(), X[:, :3], r"takes rows of shape \(4,\)"),
        (network(), X.reshape(-1, 2, 2), "Pass X as for model.predict"),
    ]:
        with pytest.raises(ValueError, match=message):
            IGExplainer(model).fit(data)


if keras.backend.backend() == "torch":  # these are the same on any backend

    def test_the_scikit_learn_wrappers_are_opened(capfd):
        def wrapped(wrapper, model, y):
            model.compile(loss="mse")
            fit_kwargs = {"epochs": 0, "verbose": 0}
            return wrapper(lambda X, y: model, fit_kwargs=fit_kwargs).fit(X, y)

        labels = np.array(list("abc"))[np.arange(40) % 3]
        classifier = wrapped(keras.wrappers.SKLearnClassifier, network(), labels)
        regressor = wrapped(
            keras.wrappers.SKLearnRegressor, network(head=None, last=V[:, 1:2]), X[:, 0]
        )
        for model, target, function in [
            (classifier, "b", centred),
            (regressor, None, lambda X: logits(X)[:, 1]),
        ]:
            values = explainer_of(model, target=target).transform(ROWS)
            assert_close(values, integral(function), 1e-4)
        assert capfd.readouterr() == ("", "")

    def test_a_model_with_embeddings_shows_its_classes_by_its_loss():
        keras.utils.set_random_seed(0)  # outputs within 0 and 1 could be sigmoids
        parts = layers.Embedding(3, 2), layers.Flatten()
        model = keras.Sequential([keras.Input((2,), dtype="int32"), *parts])
        codes = np.arange(20).reshape(-1, 2) % 3
        with pytest.warns(UserWarning, match="returns='logit', 'value'"):
            IGExplainer(model).fit(codes)
        model.compile(loss=keras.losses.CategoricalCrossentropy(from_logits=True))
        assert IGExplainer(model).fit(codes).engine_ == "torch"

    def test_each_head_is_read_by_its_own_loss():
        keras.utils.set_random_seed(0)
        inputs, losses = keras.Input((4,)), keras.losses
        heads = {name: layers.Dense(3, name=name)(inputs) for name in ("kind", "tags")}
        model = keras.Model(inputs, heads)
        model.compile(
            loss={
                "kind": losses.CategoricalCrossentropy(from_logits=True),
                "tags": losses.BinaryCrossentropy(from_logits=True),
            }
        )
        own = model.predict(ROWS, verbose=0)
        expected = {"kind": own["kind"] - own["kind"].mean(axis=1, keepdims=True)}
        for name in heads:
            explainer = IGExplainer(model, select=name, target=1).fit(X)
            logits = expected.get(name, own[name])[:, 1]
            assert_close(explainer.explain(ROWS).outputs, logits, 1e-5)

    def test_all_of_this_holds_on_jax():
        """Keras has one backend in a process."""
        result = subprocess.run(
            [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__],
            env=os.environ | {"KERAS_BACKEND": "jax"},
            capture_output=True,
            text=True,
        )
        assert result.returncode == 0, result.stdout + result.stderr


def test_a_subclass_gets_bytes_as_predict_gives_them():
    class Scaling(keras.Model):
        def call(self, x):
            scale = 255 if keras.backend.standardize_dtype(x.dtype) == "uint8" else 1
            return keras.ops.sum(keras.ops.cast(x, "float32") / scale, axis=1)

    pixels, model = np.arange(240, dtype=np.uint8).reshape(-1, 3), Scaling()
    expected = model.predict(pixels[9:12], verbose=0)
    with pytest.warns(UserWarning, match="black box"):
        explainer = IGExplainer(model, baseline=pixels[:1]).fit(pixels)
    explanation = explainer.explain(pixels[9:12])
    assert_close(explanation.outputs, expected, 1e-6)
    assert_close(explanation.values, (pixels[9:12] - pixels[0]) / 255, 1e-5)


def test_integers_keep_all_their_digits():
    ids = keras.Input((1,), dtype="int32")
    model = keras.Model(ids, keras.ops.cast(ids % 10, "float32"))
    rows = 2**30 + np.arange(20)[:, None]
    explainer = IGExplainer(model, baseline=rows[:1], engine="blackbox").fit(rows)
    assert_close(explainer.explain(rows).outputs, rows[:, 0] % 10, 1e-9)


def test_what_an_embedding_looks_up_is_a_category_for_dfax_and_the_black_box():
    model = keras.Sequential([keras.Input((2,)), layers.Embedding(6, 1)])
    model.add(layers.Lambda(lambda x: keras.ops.prod(x, axis=1)))
    model.set_weights([np.array([[1.0], [-2], [3], [0.5], [-1], [2]])])
    codes = np.random.default_rng(0).integers(6, size=(60, 2)).astype(np.float32)
    ours, named = (
        DFAXExplainer(model, **settings).fit_transform(codes)
        for settings in ({}, {"categorical_features": [0, 1]})
    )
    assert_close(ours, named, 1e-12)
    explainer = IGExplainer(model, baseline=[[0, 1]], engine="blackbox").fit(codes)
    assert_close(explainer.explain([5, 2]).values, np.array([0.5, 7.5]), 1e-6)


def test_sigmoids_inside_a_nested_model_are_no_logits_by_its_loss():
    model = keras.Sequential([keras.Input((4,)), network(head="sigmoid")])
    model.compile(loss="categorical_crossentropy")
    with pytest.warns(UserWarning, match="taken for the logits"):
        IGExplainer(model).fit(X)


def test_layers_that_augment_rest_beside_a_second_input():
    images, extra = keras.Input((2, 2, 1)), keras.Input((1,))
    corner = layers.Flatten()(layers.RandomFlip()(images))[:, :1]
    model = keras.Model([images, extra], corner + extra)
    inputs = [X.reshape(-1, 2, 2, 1), X[:, :1]]
    values = IGExplainer(model, baseline="zeros").fit_transform(inputs)
    assert_close(values, X[:, :1] * [1, 0, 0, 0, 1], 1e-5)


def test_predict_may_be_told_to_be_quiet():
    model = network()
    quiet = IGExplainer(partial(model.predict, verbose=0)).fit(X)
    assert quiet.engine_ == "gradient"
    assert_close(quiet.transform(ROWS), IGExplainer(model).fit(X).transform(ROWS), 1e-6)


def test_sigmoids_under_a_regression_loss_are_values():
    model = network(head="sigmoid")
    model.compile(loss="mse")
    outputs = IGExplainer(model, target=1).fit(X).explain(ROWS).outputs
    assert_close(outputs, model.predict(ROWS, verbose=0)[:, 1], 1e-5)
