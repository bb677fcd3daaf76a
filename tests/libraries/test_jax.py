import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

from skcig import CIGExplainer, IGExplainer
from tests.engines.smooth import assert_close
from tests.libraries.network import (
    BASELINE,
    ROWS,
    B,
    V,
    W,
    X,
    check_kinks,
    check_questions,
    explainer_of,
    integral,
    logits,
)


def network(X):
    return jnp.tanh(X @ W + B) @ V


def test_answers_every_question_by_its_gradient():
    explainer = explainer_of(network, returns="logit", target=1)
    assert explainer.engine_ == "gradient"
    assert explainer.stages_["exact"].all()
    check_questions(explainer)


def test_kinks_are_found_and_integrated():
    function = jax.jit(lambda X: jax.nn.relu(X @ W + B) @ V[:, 1])
    explainer = explainer_of(function)
    check_kinks(explainer)


def test_cig_on_a_frame_with_threads():
    frame = pd.DataFrame(X, columns=list("abcd"))
    function = jax.jit(lambda X: network(X)[:, 0])
    explainer = CIGExplainer(function, n_baselines=4, n_jobs=2).fit(frame)
    paths = [
        integral(lambda X: logits(X)[:, 0], baseline=baseline[None])
        for baseline in np.asarray(explainer.baselines_)
    ]
    expected = np.tensordot(explainer.baseline_weights_, paths, 1)
    assert_close(explainer.transform(frame[:3]), expected, 1e-4)


def several(first, second, lengths):
    is_read = jnp.arange(2) < lengths[:, None]
    return network(jnp.hstack([first, jnp.where(is_read, second, 0)]))[:, 1]


@pytest.mark.parametrize(
    "function", [jax.jit(several), lambda inputs: several(**inputs)]
)
def test_several_inputs_of_which_one_is_fixed(function):
    lengths = 1 + np.arange(40) % 2
    data = {"first": X[:, :2], "second": jnp.asarray(X[:, 2:]), "lengths": lengths}
    baseline = {"first": BASELINE[:, :2], "second": BASELINE[:, 2:]}
    explainer = IGExplainer(function, baseline=baseline, fixed="lengths").fit(data)
    assert explainer.engine_ == "gradient"
    rows = {"first": ROWS[:, :2], "second": ROWS[:, 2:], "lengths": [1, 2, 1]}
    short = integral(lambda X: logits(X * [1, 1, 1, 0])[:, 1])
    expected = [short[0], integral(lambda X: logits(X)[:, 1])[1], short[2]]
    assert_close(explainer.transform(rows), np.pad(expected, [(0, 0), (0, 1)]), 1e-4)


@pytest.mark.parametrize("length", [lambda n: n, lambda n: jnp.arange(3)[n]])
def test_an_input_that_costs_the_gradient_is_named(length):
    data = X[:, :2], X[:, 2:], 1 + np.arange(40) % 2
    with pytest.warns(UserWarning, match=r"fixed=\[2\]"):
        explainer = IGExplainer(lambda a, b, n: several(a, b, length(n))).fit(data)
    assert_close(explainer.explain([x[1:2] for x in data]).residuals + 1, 1, 1e-5)


def test_rows_keep_their_axes():
    function = jax.jit(lambda images: (images[:, 0] * images[:, 1]).sum(axis=1))
    images = X.reshape(-1, 2, 2)
    explainer = IGExplainer(function, baseline=0 * images[:1]).fit(images)
    halves = np.repeat(images[:3].prod(axis=1, keepdims=True) / 2, 2, axis=1)
    assert_close(explainer.explain(images[:3]).values, halves, 1e-5)


@pytest.mark.parametrize(
    "effect",
    [
        lambda c: jnp.array([0.0, 5.0, 0.02])[c.astype(int)],
        lambda c: 0.02 * (c > 1),
        lambda c: 0.01 * jax.lax.stop_gradient(c),
    ],
    ids=["lookup", "comparison", "stopped gradient"],
)
def test_a_column_with_no_gradient_gets_its_credit(effect):
    function = jax.jit(lambda X: network(X[:, :4])[:, 0] + effect(X[:, 4]))
    data = np.column_stack([X, np.arange(40) % 3])
    with pytest.warns(UserWarning, match="moves its output with no gradient"):
        explainer = IGExplainer(function, baseline=data[:1]).fit(data)
    assert explainer.transform(data[2:3])[0, 4] == pytest.approx(0.02, abs=1e-4)


def test_a_stopped_gradient_is_found_though_every_column_has_one():
    function = jax.jit(lambda X: X[:, 0] * jax.lax.stop_gradient(X[:, 1]) + X.sum(1))
    with pytest.warns(UserWarning, match="after detach, stop_gradient"):
        explainer = IGExplainer(function, baseline="zeros").fit(X)
    assert_close(explainer.explain([2, 3, 1, 0]).values, [5, 6, 1, 0], 1e-3)


def test_a_jump_beyond_the_training_rows_is_reported():
    explainer = explainer_of(jax.jit(lambda X: X[:, 0] + (X[:, 1] > 10)))
    with pytest.warns(UserWarning, match="do not add up"):
        explainer.explain([1, 20, 0, 0])


def test_an_unused_column_costs_no_engine():
    explainer = explainer_of(jax.jit(lambda X: X[:, 0] ** 3))
    assert explainer.engine_ == "gradient"
    assert_close(
        explainer.transform(ROWS), (ROWS**3 - BASELINE**3) * [1, 0, 0, 0], 1e-5
    )


def test_a_function_that_jax_cannot_trace_goes_to_the_black_box():
    with pytest.warns(UserWarning, match="JAX cannot differentiate it"):
        explainer = explainer_of(lambda X: jnp.asarray(np.asarray(X) @ W[:, 0]))
    assert_close(explainer.transform(ROWS), (ROWS - BASELINE) * W[:, 0], 1e-4)


def test_a_function_of_numpy_is_left_alone():
    def function(X):
        assert isinstance(X, np.ndarray)
        return X[:, 0]

    assert explainer_of(function).engine_ == "blackbox"


@pytest.mark.parametrize(
    ("function", "data", "message"),
    [
        (lambda X: (network(X), X), X, r"lambda X: f\(X\)\[0\]"),
        (lambda x: jnp.sum(x**2), X, r"jax\.vmap"),
        (jax.jit(network), X[:, :3], r"rows of shape \(3,\)"),
        (jax.jit(network), pd.DataFrame({"a": ["text"]}), "numbers only"),
    ],
)
def test_errors_say_what_to_pass(function, data, message):
    with pytest.raises((TypeError, ValueError), match=message):
        IGExplainer(function, returns="logit").fit(data)


def test_integers_stay_integers_where_they_index():
    table, codes = jnp.array([0.0, 5.0, 0.02]), np.arange(40).reshape(20, 2) % 3
    with pytest.warns(UserWarning, match="moves its output with no gradient"):
        explainer = IGExplainer(lambda X: table[X].sum(axis=1), baseline="zeros")
        explainer.fit(codes)
    np.testing.assert_allclose(explainer.transform(codes), table[codes], atol=1e-6)


def test_a_sigmoid_is_not_clipped_to_the_training_rows():
    function = jax.jit(lambda X: jax.nn.sigmoid(X @ jnp.array([4.0, 2, 1, 1])))
    explainer = IGExplainer(function, baseline="zeros", returns="probability")
    values = explainer.fit(0.1 * X).explain(np.ones(4)).values
    np.testing.assert_allclose(values, [4, 2, 1, 1], rtol=1e-3)


@pytest.mark.filterwarnings("ignore:The black box is used")
@pytest.mark.parametrize("container", [np.asarray, pd.DataFrame])
def test_large_integers_reach_the_function_as_they_are(container):
    def function(X):
        return jnp.asarray((np.asarray(X) - 10**10) / 1000) @ jnp.array([1.0, -2.0])

    moves = np.arange(40).reshape(20, 2) * 37
    stamps = container(10**10 + moves)
    result = IGExplainer(function, baseline=stamps[:1]).fit(stamps).explain(stamps)
    assert_close(result.outputs, np.asarray(function(stamps)), 1e-6)
    assert_close(result.values, (moves - moves[0]) * [0.001, -0.002], 1e-4)


def test_a_softmax_in_half_precision_gives_probabilities():
    def function(X):
        return jax.nn.softmax(network(X).astype(jnp.bfloat16))

    explainer = explainer_of(function, target=1, output="probability")
    result = explainer.explain(ROWS)
    assert explainer.engine_ == "gradient"
    assert_close(result.outputs, softmax(logits(ROWS), axis=1)[:, 1], 0.02)
    assert_close(result.values, integral(lambda X: softmax(logits(X), 1)[:, 1]), 0.05)


def test_half_precision_before_a_cast_to_single_is_no_jump():
    def function(X):
        return network(X.astype(jnp.bfloat16)).astype(jnp.bfloat16).astype(jnp.float32)

    explainer = explainer_of(function, returns="logit", target=1, output="margin")
    assert explainer.engine_ == "gradient"
    values = explainer.transform(ROWS)
    assert_close(values, integral(lambda X: logits(X)[:, 1]), 0.05)


def test_ids_too_large_for_floats_are_not_rounded_in_silence():
    @jax.jit
    def function(x, ids):
        return (x * (ids.astype(int) % 7)).sum(axis=1)

    x, ids = np.ones((8, 1), np.float32), np.arange(8)[:, None]
    with pytest.warns(UserWarning, match="black box"):
        explainer = IGExplainer(function).fit((x, ids))
    with pytest.raises(ValueError, match="took for floats"):
        explainer.explain((x, ids + 2**28))


def test_a_function_that_picks_a_frames_columns_by_name_gets_frames():
    def predict(rows):
        is_frame = isinstance(rows, pd.DataFrame)
        return jnp.asarray(rows[["b", "a"]].to_numpy() if is_frame else rows)[:, 0]

    frame = pd.DataFrame({"a": [1.0, 2.0], "b": [3.0, 5.0]})
    values = IGExplainer(predict, baseline="zeros").fit_transform(frame)
    np.testing.assert_allclose(values, [[0, 3], [0, 5]], atol=1e-5)
