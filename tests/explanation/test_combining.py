"""Joining, averaging and subtracting explanations, and reading them as factors."""

import pickle
import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_wine
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.preprocessing import scale

from skcig import Explanation, IGExplainer
from skcig._inputs import dense
from tests.explanation.test_explanation import (
    COUNTS,
    FRAME,
    LAYOUTS,
    NAMES,
    VALUES,
    additive,
    flat,
)

EXPLANATION = additive(VALUES, FRAME)
SCORES = Explanation(values=VALUES, feature_names=NAMES, output_name="DFAX score")
COMBINATIONS = [lambda a, b: Explanation.concat([a, b]), lambda a, b: a - b]


@pytest.fixture(params=LAYOUTS)
def explanation(request):
    return LAYOUTS[request.param]()


@pytest.mark.parametrize("cuts", [(slice(1), slice(1, 3)), (0, 1, 2), (0, [], [1, 2])])
def test_concat_undoes_a_selection_of_rows(explanation, cuts):
    joined = Explanation.concat(explanation[cut] for cut in cuts)
    assert joined.shape == explanation.shape
    assert joined.top(3, export=True).equals(explanation.top(3, export=True))
    for name in ("values", "std_errors", "outputs", "targets", "documents"):
        assert_array_equal(*(dense(getattr(e, name)) for e in (joined, explanation)))


def test_features_are_matched_by_name(explanation):
    shuffled = explanation[["job", "age", "debt"]]
    joined = Explanation.concat([explanation, shuffled])
    assert_array_equal(flat(joined), np.vstack([VALUES, VALUES]))
    columns = ["feature", "number", "label"]
    assert (
        joined[3:]
        .top(3, export=True)[columns]
        .equals(explanation.top(3, export=True)[columns])
    )
    assert not flat(explanation - shuffled).any()


def test_concat_keeps_sparse_values_sparse_and_gives_exact_rows_no_error():
    sampled, exact = LAYOUTS["csr_matrix"](), LAYOUTS["csr_array"]()
    joined = Explanation.concat([exact, sampled])
    assert sparse.issparse(joined.values)
    assert_array_equal(
        dense(joined.std_errors), np.vstack([0 * VALUES, abs(VALUES) / 10])
    )
    assert joined.documents is None


def test_concat_keeps_each_rows_target_and_categories():
    other = replace(EXPLANATION, targets=np.array([1, 2, 3]))
    joined = Explanation.concat([replace(other, targets=np.array(list("abc"))), other])
    assert joined.targets.tolist() == ["a", "b", "c", 1, 2, 3]
    pd.testing.assert_frame_equal(joined.data, pd.concat([FRAME, FRAME]))


def test_the_mean_is_one_row_that_adds_up(explanation):
    mean = explanation.mean()
    assert mean.shape == explanation.shape[1:]
    assert_allclose(mean.values.ravel(), VALUES.mean(axis=0))
    assert mean.outputs == pytest.approx(mean.base_values + mean.values.sum())
    assert (mean.base_values, mean.targets, mean.data) == (10, "bad", None)
    assert_array_equal(explanation[1].mean().values, explanation[1].values)
    if explanation.std_errors is not None:
        assert_allclose(mean.std_errors, abs(VALUES).mean(axis=0) / 10)


def test_the_mean_of_several_targets_names_none():
    assert replace(EXPLANATION, targets=np.array([0, 1, 1])).mean().targets is None


def test_subtraction_keeps_the_layout_and_the_shared_data(explanation):
    other = replace(explanation, values=explanation.values * 3, outputs=np.ones(3))
    difference = explanation - other
    assert difference.shape == explanation.shape
    assert type(difference.values) is type(explanation.values)
    assert_array_equal(flat(difference), -2 * VALUES)
    assert_array_equal(difference.outputs, explanation.outputs - 1)
    assert_array_equal(difference.base_values, 0)
    assert difference.top(3)["value"].equals(explanation.top(3)["value"])
    assert "difference in log-odds of 'bad'" in repr(difference)
    if explanation.std_errors is not None:
        assert_allclose(dense(difference.std_errors), 2**0.5 * abs(VALUES) / 10)


def test_two_means_tell_what_moved_the_average_prediction():
    rng = np.random.default_rng(0)
    old = pd.DataFrame(rng.normal(size=(50, 3)), columns=NAMES)
    new = pd.DataFrame(rng.normal([0, 2, 0], size=(80, 3)), columns=NAMES)
    model = LinearRegression().fit(old, old @ [1, -2, 3])
    explainer = IGExplainer(model).fit(old)
    moved = explainer.explain(new).mean() - explainer.explain(old).mean()
    assert_allclose(moved.values, (new.mean() - old.mean()) * [1, -2, 3])
    shift = model.predict(new).mean() - model.predict(old).mean()
    assert (moved.base_values, moved.outputs) == pytest.approx((0, shift))


def test_rows_pair_up_by_label_and_two_single_rows_always_do():
    assert not (EXPLANATION - EXPLANATION[::-1]).values.any()
    assert_array_equal((EXPLANATION[0] - EXPLANATION[2]).values, VALUES[0] - VALUES[2])


def test_a_difference_shows_no_value_that_only_one_side_has():
    older = additive(VALUES / 2, FRAME.assign(age=FRAME["age"] + 1))
    assert (EXPLANATION - older).data.loc["ann"].tolist() == ["", 0.5, "none"]
    for container in (np.array, sparse.csr_array):
        a, b = (additive(VALUES, container(COUNTS * k)) for k in (1, 2))
        assert (a - b).data is None


def test_scores_combine_and_their_difference_has_two_sides():
    assert Explanation.concat([SCORES, SCORES]).base_values is None
    difference = SCORES.mean() - SCORES[2]
    assert difference.outputs is None
    assert difference.top(1)["feature"].tolist() == ["job"]


def test_an_array_is_still_subtracted_from_the_values():
    assert_array_equal(EXPLANATION - np.ones(3), VALUES - 1)


@pytest.mark.parametrize("combine", COMBINATIONS, ids=["concat", "subtract"])
@pytest.mark.parametrize(
    ("other", "message"),
    [
        (EXPLANATION[["age", "job"]], r"different features: only .* has \['debt'\]"),
        (replace(EXPLANATION, feature_names=["age", "debt", "pay"]), "'job'.*'pay'"),
        (EXPLANATION[["job", "age", "debt", "job"]], r"\['job'\] repeat"),
        (replace(EXPLANATION, output_name="probability"), "scales.*log-odds.*probab"),
        (replace(EXPLANATION, output_name="log-odds versus 'ok'"), "versus 'ok'"),
        (SCORES, "DFAX score"),
    ],
)
def test_different_features_or_scales_are_named(combine, other, message):
    with pytest.raises(ValueError, match=message):
        combine(EXPLANATION, other)


def test_bad_combinations_are_named():
    margin = replace(EXPLANATION, output_name="margin")
    relabelled = additive(VALUES, FRAME.set_axis(["ann", "bo", "di"]))
    for message, call in {
        "has 3 rows, and the second 2.*mean": lambda: EXPLANATION - EXPLANATION[:2],
        "different labels.*'cy'": lambda: EXPLANATION - relabelled,
        "in another order": lambda: EXPLANATION[[0, 0, 1]] - EXPLANATION[[0, 1, 1]],
        "'bad' against 'ok'": lambda: (
            EXPLANATION - replace(EXPLANATION, targets=np.array(["bad", "ok", "bad"]))
        ),
        "only one of them": lambda: EXPLANATION - replace(EXPLANATION, targets=None),
        "a logarithm": lambda: margin - replace(margin, _is_log=True),
        "of a change": lambda: Explanation.concat(
            [margin, replace(margin, _before=FRAME)]
        ),
        "nothing to join": lambda: Explanation.concat([]),
        "no rows": EXPLANATION[:0].mean,
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
    with pytest.raises(TypeError, match="ndarray"):
        Explanation.concat([EXPLANATION, VALUES])


def test_factors_multiply_the_base_odds_into_the_models_odds():
    X, y = load_wine(return_X_y=True)
    X = scale(X)
    model = LogisticRegression(C=0.01).fit(X, y)
    explanation = IGExplainer(model).fit(X).explain(X, target=0, versus=2)
    p = model.predict_proba(X)
    odds = np.exp(explanation.base_values) * explanation.factors().prod(axis=1)
    assert_allclose(odds, p[:, 0] / p[:, 2])


def test_factors_have_the_shape_of_the_values(explanation):
    assert_allclose(explanation.factors(), np.exp(VALUES).reshape(explanation.shape))
    assert_allclose(explanation[1].factors().ravel(), np.exp(VALUES[1]))


@pytest.mark.parametrize(
    "name", ["centred logit", "output 1's log-odds", "difference in log-odds"]
)
def test_every_logit_has_factors(name):
    assert_allclose(replace(EXPLANATION, output_name=name).factors(), np.exp(VALUES))


@pytest.mark.parametrize(
    "name", ["prediction", "margin", "probability versus 'logit'", "DFAX score", None]
)
def test_other_scales_have_no_factors(name):
    with pytest.raises(ValueError, match="log or logit scale"):
        replace(EXPLANATION, output_name=name).factors()


def test_a_margin_under_a_log_link_keeps_its_factors():
    margin = replace(EXPLANATION, output_name="margin", _is_log=True)
    moved = pickle.loads(pickle.dumps(margin[:2].mean() - margin[2]))
    assert_allclose(moved.factors(), np.exp(VALUES[:2].mean(axis=0) - VALUES[2]))


def test_the_rows_before_a_change_follow_every_selection():
    before = FRAME.assign(age=[29, 40, 0])
    change = pickle.loads(pickle.dumps(replace(EXPLANATION, _before=before)))
    joined = Explanation.concat([change[2], change[:2, ::-1]])
    assert joined._before["age"].tolist() == [0, 29, 40]
    assert change.group({"means": ["debt", "job"]})[1]._before.tolist() == ["", 40]


def test_an_error_that_all_rows_share_is_never_written_out():
    values = sparse.random_array((4000, 3000), density=0.002, format="csr", rng=0)
    errors = np.broadcast_to(np.linspace(0, 1, 3000), values.shape)
    names = [f"w{j}" for j in range(3000)]
    explanation = additive(values, values, names, _support_errors=errors)
    tracemalloc.start()
    loaded = pickle.loads(pickle.dumps(explanation))
    joined = Explanation.concat([loaded[:3000], loaded[3000:, ::-1]])
    result = (joined - explanation).group({"pair": ["w1", "w2"]})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.1 * errors.size * 8
    assert result._support_errors.shape == result.shape
    assert result._support_errors[-1, 0] == pytest.approx(2**0.5 * 3 / 2999)


def test_a_pickle_without_the_newer_fields_opens():
    state = EXPLANATION.__getstate__()
    state["fields"] = {k: v for k, v in state["fields"].items() if k[0] != "_"}
    old = object.__new__(Explanation)
    old.__setstate__(state)
    assert old[:2].top(2, export=True).equals(EXPLANATION[:2].top(2, export=True))


def test_the_same_rows_pair_up_though_one_side_lost_its_labels():
    frame = pd.DataFrame({"a": [5.0, 1.0, 2.0]}, index=[2, 0, 1])
    explainer = IGExplainer(lambda X: X["a"] ** 2).fit(frame)
    labelled, plain = explainer.explain(frame), explainer.explain(frame.to_numpy())
    assert not (labelled - plain).values.any()
    with pytest.raises(ValueError, match="of a change and some are not"):
        labelled - explainer.explain_change(frame, frame + 1)


def test_sums_and_multiples_keep_the_layout_and_add_up(explanation):
    other = replace(explanation, base_values=np.zeros(3), outputs=VALUES.sum(axis=1))
    mixed = sum(w * e for w, e in zip(np.array([0.25, 0.75]), [explanation, other]))
    for total, factor, base in [
        (mixed, 1, 2.5),
        ((explanation + other) / 4, 0.5, 2.5),
        (-explanation, -1, -10),
    ]:
        assert type(total.values) is type(explanation.values)
        assert_allclose(flat(total), factor * VALUES)
        assert_allclose(total.outputs, base + factor * VALUES.sum(axis=1))
        assert_allclose(total.base_values, base)
        assert total.top(3)["value"].equals(explanation.top(3)["value"])
        if explanation.std_errors is not None:
            assert_allclose(dense(total.std_errors), abs(factor * VALUES) / 10)
    assert (2 * explanation[1] + explanation[1]).outputs == 3 * 11.5


def test_only_numbers_scale_and_only_explanations_add():
    for call in (lambda e: e * e, lambda e: e + 1, lambda e: 1 + e, lambda e: 1 / e):
        with pytest.raises(TypeError):
            call(EXPLANATION)
    with pytest.raises(ValueError, match="multiplied by nan"):
        EXPLANATION * np.nan
    assert_array_equal(np.ones(3) - EXPLANATION, 1 - VALUES)


def from_reference(digest, **fields):
    errors = np.broadcast_to(1.0, VALUES.shape)
    tags = digest and np.full(len(VALUES), digest, dtype=object)
    return replace(EXPLANATION, _reference=tags, _support_errors=errors, **fields)


def test_averaging_shrinks_the_error_only_across_references():
    a, b = from_reference("a"), from_reference("b")
    assert_allclose(((a + a) / 2)._support_errors, 1)
    assert_allclose(((a + b) / 2)._support_errors, 0.5**0.5)


@pytest.mark.parametrize(
    "derive",
    [
        lambda e: e,
        lambda e: e[1],
        lambda e: e[["age"]],
        lambda e: e.mean(),
        lambda e: e.group({"both": ["age", "job"]}),
        lambda e: (e + e) / 2,
        lambda e: e - e,
        lambda e: Explanation.concat([e, e]),
        lambda e: Explanation.concat([e, from_reference("c")]),
        lambda e: e + from_reference("c"),
        lambda e: pickle.loads(pickle.dumps(e)),
    ],
)
def test_a_difference_needs_one_reference(derive):
    a, twin, b, unknown = (derive(from_reference(r)) for r in ("a", "a", "b", None))
    assert not (a - twin).values.any()
    assert not (a - unknown).values.any()
    with pytest.raises(ValueError, match=r"explainer.for_model\(other\)"):
        a - b


def test_changes_have_no_reference_and_their_mean_is_still_a_change():
    a, b = (from_reference(None, _before=FRAME).mean() for _ in "ab")
    assert not (a - b).values.any()
    assert "before the change" in a._repr_html_()
    for combine in [*COMBINATIONS, lambda a, b: a + b]:
        with pytest.raises(ValueError, match="of a change and some are not"):
            combine(pickle.loads(pickle.dumps(a)), EXPLANATION.mean())


def test_a_probability_names_the_output_that_has_factors():
    with pytest.raises(ValueError, match=r"output='logit'\.$"):
        replace(EXPLANATION, output_name="probability").factors()


def test_grouping_sparse_rows_keeps_the_signs_of_lone_features():
    cells = sparse.csr_array([[-2.0, 1.0, 0.0], [3.0, 0.0, 1.0]])
    explanation = Explanation(values=cells, feature_names=list("abc"), data=cells)
    grouped = pickle.loads(pickle.dumps(explanation.group({"level": ["b", "c"]})))
    assert grouped[0].top(2, by="abs", wording={})["text"].tolist() == [
        "a = -2",
        "level",
    ]
