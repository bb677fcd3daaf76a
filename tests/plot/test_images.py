"""plot.image, judged by the arrays that it draws."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skcig import Explanation, plot
from tests.explanation.test_explanation import additive

rng = np.random.default_rng(0)
VALUES, PIXELS = rng.normal(size=(2, 3, 5, 6)), rng.random((2, 3, 5, 6))
MASK = rng.choice([9, -2, 4], size=(5, 6))


def images(values, data):
    return additive(values, data, list(map(str, range(values[0].size))))


def heat(ax):
    return ax.images[-1].get_array()


def region_sums(values, mask):
    return sum(values[:, mask == k].sum() * (mask == k) for k in np.unique(mask))


@pytest.mark.parametrize("axis", [1, 3])
def test_an_image_adds_up_its_channels(axis):
    ax = plot.image(images(*(np.moveaxis(a, 1, axis) for a in (VALUES, PIXELS)))[0])
    assert_allclose(heat(ax), VALUES[0].sum(axis=0))
    assert sum(ax.images[-1].get_clim()) == 0
    assert ax.get_xlabel() == ""


def test_a_flat_image_is_square_or_needs_a_shape():
    assert_array_equal(heat(plot.image(images(np.eye(1, 4), None))), [[1, 0], [0, 0]])
    with pytest.raises(ValueError, match="shape="):
        plot.image(images(np.eye(1, 3), None))


@pytest.mark.parametrize("scale", [lambda x: x, lambda x: 255 * x, lambda x: 4 * x - 2])
def test_a_new_figure_shows_the_picture_whatever_its_range(scale):
    beside, _ = plot.image(images(VALUES, scale(PIXELS))[0]).figure.axes
    assert_allclose(heat(beside), np.moveaxis(PIXELS[0], 0, 2), atol=0.03)


def test_a_large_map_is_smoothed_and_says_so():
    values = rng.normal(size=(1, 64, 80))
    values[0, 10:26, 50:66] += 1  # an object, as faint as the noise
    explanation = images(values, values)
    ax = plot.image(explanation)
    assert ax.get_xlabel() == "smoothed for display (σ = 4 pixels)"
    assert_allclose(np.argwhere(heat(ax) > 0.5).mean(axis=0), [17.5, 57.5], atol=1)
    assert heat(ax).sum() == pytest.approx(values.sum())
    ax = plot.image(explanation, smooth=0)
    assert_array_equal(heat(ax), values[0])
    assert ax.get_xlabel() == ""


def test_each_superpixel_shows_its_sum_over_its_own_picture():
    whole = images(VALUES, PIXELS)
    joined = Explanation.concat([whole[0].group(MASK), whole[1].group(MASK[::-1])])
    joined = pickle.loads(pickle.dumps(joined))[:, ::-1]
    for i, mask in enumerate([MASK, MASK[::-1]]):
        ax = plot.image(joined[i])
        assert_allclose(heat(ax), region_sums(VALUES[i], mask))
        assert_allclose(heat(ax.figure.axes[0]), np.moveaxis(PIXELS[i], 0, 2))
    alone = heat(plot.image(joined[0]["group 4"]))
    assert_allclose(alone, region_sums(VALUES[0], MASK) * (MASK == 4))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda e: plot.image(e[0], smooth=-1), "smooth must"),
        (lambda e: plot.image(e[:, [9, 2, 4, 7]][0]), "whole image, in order"),
        (
            lambda e: e[[0, 1, 0]].group([MASK, MASK, MASK[::-1]]),
            "each of the 3 images",
        ),
        (lambda e: plot.image(e.group(MASK).mean()), r"group\(mask\) last"),
        (lambda e: plot.image(e[0].group(axis=(1, 2))), "where its groups lie"),
        (lambda e: plot.image(e[0].group(np.arange(3)[:, None, None])), "channels"),
    ],
)
def test_what_cannot_be_drawn_is_named_before_a_figure_is_made(call, message):
    with pytest.raises(ValueError, match=message):
        call(images(VALUES, PIXELS))
    assert not plt.get_fignums()
