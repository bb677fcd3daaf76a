"""Rows with several axes: their names, groups, plots and conversion for shap."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import shap
from numpy.testing import assert_allclose, assert_array_equal

from skcig import IGExplainer, plot

rng = np.random.default_rng(0)
SERIES, IMAGES = rng.normal(size=(5, 6, 2)), rng.normal(size=(2, 3, 4, 5))


def total(X):
    return X.reshape(len(X), -1).sum(axis=1)


def explained(X):
    """An explanation whose values are twice its data."""
    return IGExplainer(lambda X: 2 * total(X), baseline="zeros").fit(X).explain(X)


def test_cells_are_named_by_their_place_and_still_answer_to_their_number():
    explanation = explained(SERIES)
    assert explanation.feature_names[7] == "x[3, 1]"
    for name in "x[3, 1]", "x7":
        assert_allclose(explanation[name].values[:, 0], 2 * SERIES[:, 3, 1])
    grouped = explanation.group({"start": ["x0", "x[0, 1]"]})
    assert_allclose(grouped.values[:, 0], 2 * SERIES[:, 0].sum(axis=1))
    assert explained(SERIES[:, 0]).feature_names.tolist() == ["x0", "x1"]


def test_as_input_has_the_form_of_the_input():
    assert_allclose(explained(IMAGES).as_input(), 2 * IMAGES)
    assert_allclose(explained(IMAGES)[1].as_input(), 2 * IMAGES[1])
    frame = pd.DataFrame(SERIES[:, 0], index=list("abcde"), columns=["p", "q"])
    explainer = IGExplainer(lambda X: X.sum(axis=1), baseline="zeros")
    explanation = explainer.fit(frame).explain(frame)
    pd.testing.assert_frame_equal(explanation.as_input(), frame)
    pd.testing.assert_series_equal(explanation[1].as_input(), frame.iloc[1])


@pytest.mark.parametrize(
    ("axis", "summed", "last"),
    [
        (0, (2, 3), "x[2, :, :]"),
        (-1, (1, 2), "x[:, :, 4]"),
        ((2, 1), (1,), "x[:, 3, 4]"),
        ((), (1, 2, 3), "x"),
    ],
)
def test_group_keeps_the_named_axes(axis, summed, last):
    explanation, sums = explained(IMAGES), 2 * IMAGES.sum(axis=summed).reshape(2, -1)
    grouped = explanation.group(axis=axis)
    assert_allclose(grouped.values, sums)
    assert grouped.feature_names[-1] == last
    assert_allclose(explanation[1].group(axis=axis).values, sums[1])


def test_a_mask_of_superpixels_spans_the_channels():
    mask = rng.choice([9, 2, 4], size=(4, 5))
    grouped = explained(IMAGES).group(mask)
    assert grouped.feature_names.tolist() == ["group 2", "group 4", "group 9"]
    sums = [2 * IMAGES[:, :, mask == k].sum(axis=(1, 2)) for k in (2, 4, 9)]
    assert_allclose(grouped.values, np.transpose(sums))


def test_group_says_what_does_not_fit():
    explanation = explained(SERIES)
    with pytest.raises(ValueError, match=r"mask\[\.\.\., None\]"):
        explanation.group(np.arange(6))
    with pytest.raises(TypeError, match="array of integers"):
        explanation.group(np.ones((6, 2)))
    with pytest.raises(ValueError, match="rows is not counted"):
        explanation.group(axis=2)
    with pytest.raises(TypeError, match="either groups or axis"):
        explanation.group()


@pytest.mark.parametrize(
    ("X", "heat"),
    [
        (IMAGES, IMAGES.sum(axis=1)),
        (np.moveaxis(IMAGES, 1, 3), IMAGES.sum(axis=1)),
        (IMAGES[:, :1], IMAGES[:, 0]),
        (IMAGES[:, 0], IMAGES[:, 0]),
    ],
)
def test_shap_draws_images_wherever_their_channels_are(X, heat):
    explanation, image = explained(X), X.ndim == 3 or None
    for some, place in (explanation, 3), (explanation[1], 1):
        shap.plots.image(some.to_shap(image=image), show=False)
        assert_allclose(plt.gcf().axes[place].images[-1].get_array(), 2 * heat[1])
    assert explanation.to_shap(image=False).shape == (2, X[0].size)


@pytest.mark.parametrize("time_axis", [0, 1])
def test_sequence_has_time_across_and_a_band_for_each_channel(time_axis):
    explanation = explained(np.moveaxis(SERIES, 1, 1 + time_axis))
    ax = plot.sequence(explanation[2], channels=["a", "b"], time_axis=time_axis)
    assert_allclose(ax.images[0].get_array(), 2 * SERIES[2].T)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["a", "b"]
    assert_array_equal(np.argsort(-ax.lines[1].get_ydata()), SERIES[2, :, 1].argsort())
    ax = plot.sequence(explanation, time_axis=time_axis)
    assert_allclose(ax.images[0].get_array(), 2 * np.abs(SERIES).mean(axis=0).T)


def test_views_of_other_shapes_are_refused():
    with pytest.raises(ValueError, match="time steps and channels"):
        plot.sequence(explained(IMAGES))
    with pytest.raises(ValueError, match="pass time_axis=1"):
        plot.sequence(explained(SERIES), channels=list("abcdef"))
    with pytest.raises(ValueError, match="are not images"):
        explained(SERIES[:, 0]).to_shap(image=True)
