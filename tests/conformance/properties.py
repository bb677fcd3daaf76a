"""What holds for every model, and the decorators that apply it to an example."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skcig import DFAXExplainer, IGExplainer
from tests.conformance.example import dense, take

ROUNDING = 1e-5  # Many of the models compute in single precision.
WALK = 3e-4  # The walk's own error, as a share of the attributions' norm.


class AnyModel:
    def test_it_gets_its_engine(self, example):
        assert example.explainer.engine_ == self.engine

    def test_outputs_are_the_models_own(self, example):
        own = example.quantity(example.call(example.rows))
        assert_close(example.explanation.outputs, own)

    def test_the_margin_is_the_models_own(self, example):
        explanation = example.fit(output="margin").explain(example.rows)
        assert_close(explanation.outputs, example.own_margin(example.rows))
        assert_adds_up(explanation, example)

    def test_values_add_up(self, example):
        assert_adds_up(example.explanation, example)

    def test_each_feature_gets_its_credit_within_the_reported_error(self, example):
        values, bases = example.expected(example.quantity)
        outputs = example.explanation.outputs  # they give the scale, if the base is 0
        assert_close(outputs - example.explanation.base_values, outputs - bases)
        assert_within_errors(example.explanation, values)

    def test_a_row_does_not_depend_on_the_others(self, example):
        for positions in ([1], [2, 1, 0]):
            explanation = example.explainer.explain(take(example.rows, positions))
            assert_same(explanation, example.explanation[positions])

    def test_other_containers_dtypes_and_column_orders(self, example):
        for rows in other_forms(example.rows):
            assert_same(example.explainer.explain(rows), example.explanation)

    def test_a_pickle(self, example):
        twin = pickle.loads(pickle.dumps(example.explainer))
        assert_same(twin.explain(example.rows), example.explanation)
        assert twin.stages_.equals(example.explainer.stages_)

    def test_a_twin_for_the_same_model_differs_by_nothing(self, example):
        twin = example.explainer.for_model(example.model)
        assert_close(
            dense((twin.explain(example.rows) - example.explanation).values), 0
        )

    def test_its_attributes_can_be_listed(self, example):
        assert {"explain", "stages_"} <= set(dir(example.explainer))

    def test_jobs_make_no_difference(self, example, monkeypatch):
        alone = example.explanation
        monkeypatch.setattr(example.explainer, "n_jobs", 2)
        assert_same(example.explainer.explain(example.rows), alone)

    def test_the_model_and_the_rows_are_unchanged(self, example):
        """It has been through ``fit``, and whichever other tests have run."""
        example.explainer.explain(take(example.X, [0]))
        assert example.fingerprint() == example.at_first


class Classifier:
    def test_its_other_scale_is_the_models_own(self, example):
        output = "logit" if example.votes else "probability"
        rows = take(example.X, range(8))
        explanation = example.fit(output=output).explain(rows)
        answers, kept = np.asarray(example.call(rows)), example.unclipped(rows)
        assert_close(explanation.outputs[kept], example.quantity(answers[kept], output))
        assert_adds_up(explanation, example)

    def test_targets_that_are_out_of_order_are_refused(self, example):
        if isinstance(rows := example.rows, list | pd.DataFrame):
            rows = pd.Series(rows) if isinstance(rows, list) else rows
            targets = pd.Series(example.classes[[0, 1, 0]], index=[2, 1, 0])
            with pytest.raises(ValueError, match="same labels in another order"):
                example.explainer.explain(rows, target=targets)

    def test_the_predicted_class_is_the_models_own(self, example):
        own = example.own_labels(example.X)
        # The closest calls are where another rule would show.
        likeliest = np.max(example.call(example.X), axis=1)
        _, one_of_each = np.unique(own, return_index=True)
        chosen = [*np.argsort(likeliest)[:6], *one_of_each]
        rows = take(example.X, chosen)
        explanation = example.explainer.explain(rows, target="predicted")
        assert explanation.targets.tolist() == own[chosen].tolist()


class FixedColumns:
    """For a model whose rows all have the same features, as words do not."""

    def test_a_column_with_no_effect_gets_nothing(self, example):
        if example.unused is not None:
            assert_array_equal(dense(example.explanation.values)[:, example.unused], 0)
        unmoved = example.explainer.explain_change(example.rows, example.rows)
        assert_array_equal(dense(unmoved.values), 0)

    def test_a_change_is_explained_as_from_that_baseline(self, example):
        before = take(example.X, [9, 9, 9])
        change = example.explainer.explain_change(before, example.rows)
        explainer = IGExplainer(example.model, **example.parameters)
        explainer.set_params(baseline=take(before, [0])).fit(example.X)
        explanation = explainer.explain(example.rows)
        assert_close(change.outputs, example.explanation.outputs)
        assert_close(change.base_values, example.quantity(example.call(before)))
        assert_within_errors(change, explanation.values, errors_of(explanation))

    def test_a_threshold_parts_the_models_own_labels(self, example):
        if example.is_classifier and len(example.classes) == 2:
            threshold = example.fit(neutral="threshold").neutral_
            is_second = example.own_labels(example.X) == example.classes[1]
            shares = np.asarray(example.call(example.X))[:, 1]
            assert shares[~is_second].max() <= threshold <= shares[is_second].min()

    def test_a_loss_is_that_of_the_models_own_answers(self, example):
        outcome = example.classes[0] if example.is_classifier else 1.5

        def loss(answers):
            answers = np.asarray(answers, dtype=float)
            if example.is_classifier:
                return -np.log(answers[:, 0])
            return (answers - outcome) ** 2

        name = example.explanation.output_name
        if name.startswith(("anomaly score", "risk score", "log hazard ratio")):
            with pytest.raises(ValueError, match="scale of its own"):
                example.explainer.explain_loss(example.rows, [outcome] * 3)
            return
        explanation = example.explainer.explain_loss(example.rows, [outcome] * 3)
        answers = np.asarray(example.call(example.rows))
        kept = example.unclipped(example.rows)
        assert_close(explanation.outputs[kept], loss(answers[kept]))
        assert_adds_up(explanation, example)
        if example.walks_under_a_link:
            assert_within_errors(explanation, example.expected(loss)[0])

    def test_interactions_add_up_to_the_values(self, example):
        matrices = example.explainer.explain_interactions(example.rows).values
        assert_close(matrices, matrices.transpose(0, 2, 1))
        assert_close(matrices.sum(axis=2), dense(example.explanation.values))

    @pytest.mark.filterwarnings("ignore:Fewer than 10 training rows")
    @pytest.mark.filterwarnings("ignore:The model returns several columns")
    def test_dfax_uses_the_models_own_predictions(self, example):
        X, target = example.X, example.parameters["target"]
        own = example.own_labels(X) if example.is_classifier else example.call(X)
        settings = {} if target is None else {"target": target}
        explainer = DFAXExplainer(example.model, **settings).fit(X)
        scores = explainer.explain(X)
        given = DFAXExplainer(bandwidth=explainer.bandwidth_, **settings)
        expected = given.fit(scores.data, own).transform(scores.data)
        assert_close(dense(scores.values), dense(expected))


def applying(*groups):
    """A decorator that turns a function, which builds an Example, into its tests.

    It takes the engine to expect.
    """

    def expecting(engine):
        def decorate(build):
            once = cache(build)

            @pytest.fixture
            def example(self):
                assert once().is_classifier == (Classifier in groups), (
                    "An Example's call must return a column for each class, or one "
                    "value a row for a regressor."
                )
                return once()

            members = {
                "__test__": True,
                "__module__": build.__module__,
                "engine": engine,
                "example": example,
            }
            return type(build.__name__, groups, members)

        return decorate

    return expecting


regressor = applying(AnyModel, FixedColumns)
classifier = applying(AnyModel, Classifier, FixedColumns)
classifier_of_words = applying(AnyModel, Classifier)


def other_forms(rows):
    """The same rows, as a user might also hold them."""
    if isinstance(rows, dict):
        reordered = dict(reversed(rows.items()))
        return [reordered, {name: np.asarray(part) for name, part in rows.items()}]
    if isinstance(rows, list):
        return [np.array(rows), pd.Series(rows, index=[7, 3, 5]), pl.Series(rows)]
    if not isinstance(rows, pd.DataFrame):
        array = np.asarray(rows)
        return [array, np.asfortranarray(array, dtype=float), array.tolist()]
    numbers = rows.select_dtypes("number").columns
    others = rows.columns.difference(numbers)
    return [
        rows.iloc[:, ::-1].set_axis([7, 3, 5]),
        rows.astype(dict.fromkeys(numbers, "float32") | dict.fromkeys(others, object)),
        rows.astype(
            dict.fromkeys(numbers, "Float64") | dict.fromkeys(others, "string")
        ),
        pl.from_pandas(rows),
    ]


def assert_close(actual, desired):
    assert_allclose(actual, desired, rtol=0, atol=ROUNDING * np.abs(desired).max())


def assert_same(actual, desired):
    """Features are matched by name, since the words of a batch depend on its texts."""
    frames = [
        pd.DataFrame(dense(explanation.values), columns=explanation.feature_names)
        for explanation in (actual, desired)
    ]
    assert_close(*map(np.asarray, frames[0].align(frames[1], fill_value=0)))
    assert_close(actual.outputs, desired.outputs)


def assert_adds_up(explanation, example):
    values = dense(explanation.values)
    gaps = explanation.outputs - explanation.base_values
    assert_close(values.sum(axis=1) + explanation.residuals, gaps)
    allowed = max(ROUNDING, example.incomplete) * np.abs(values).sum(axis=1).max()
    assert np.abs(explanation.residuals).max() <= allowed


def errors_of(explanation):
    errors = explanation.std_errors
    return 0.0 if errors is None else np.linalg.norm(dense(errors))


def assert_within_errors(explanation, values, their_errors=0.0):
    """The manual says that the reported error is usually right to a factor of two."""
    size = np.linalg.norm(dense(values))
    error = np.linalg.norm(dense(explanation.values) - dense(values))
    assert error <= WALK * size + 3 * np.hypot(errors_of(explanation), their_errors)
    # Past a tenth, the report has to be large enough to set off the warning.
    assert error <= 0.1 * size or errors_of(explanation) > 0.1 * size
