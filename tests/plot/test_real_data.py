"""What real data does to a plot: many cohorts, categories, groups and outliers."""

from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.collections import LineCollection
from matplotlib.colors import to_hex
from numpy.testing import assert_allclose

from skcig import Explanation, plot
from skcig.plot._trend import trend
from tests.datasets import credit
from tests.plot.test_explanations import texts

RNG = np.random.default_rng(0)


def explained(**columns):
    """Each keyword is a feature's (values, attributions)."""
    data = pd.DataFrame({name: x for name, (x, _) in columns.items()})
    values = np.column_stack([effect for _, effect in columns.values()])
    return Explanation(values=values, feature_names=list(columns), data=data)


def cohorts(n):
    names = list("abcdefghij")
    return {
        f"applicants of the cohort {i}": Explanation(
            values=RNG.normal(size=(40, 10)), feature_names=names
        )
        for i in range(n)
    }


def assert_legible(ax, artists):
    ax.figure.draw_without_rendering()
    boxes = [artist.get_window_extent() for artist in artists]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert all(0 <= box.x0 < box.x1 <= ax.figure.bbox.width for box in boxes)


@pytest.mark.parametrize("size", [None, (6, 4), (6, 9)])
def test_the_numbers_and_names_of_cohorts_never_overlap(size):
    given = size and plt.subplots(figsize=size, layout="constrained")[1]
    ax = plot.bar(cohorts(4), ax=given)
    assert_legible(ax, [*ax.texts, *ax.get_legend().get_texts()])
    assert len(ax.texts) == (0 if size == (6, 4) else 40)


def test_each_mean_has_its_interval_and_a_single_row_has_none():
    first, second = cohorts(2).values()
    ax = plot.bar([first, second, second[0]], max_display=3)
    shown = texts(ax.get_yticklabels())
    whiskers = [c for c in ax.collections if isinstance(c, LineCollection)]
    for lines, cohort in zip(whiskers, [first, second], strict=True):
        expected = cohort.summary().loc[shown, ["importance_low", "importance_high"]]
        assert_allclose(np.array(lines.get_segments())[:, :, 0], expected)
    assert len(plot.bar(first).collections) == 1


def test_a_beeswarm_names_each_category_in_the_colour_of_its_dots():
    job = credit()[0]["Job"][:200].cat.add_categories("$a$").fillna("$a$")
    effect = {"fixed": -1, "freelance": -0.99, "others": 0.5, "partime": 2, "$a$": 0}
    ax = plot.beeswarm(explained(job=(job, job.map(effect).astype(float))))
    dots = {to_hex(c.get_facecolor()[0]): c.get_offsets() for c in ax.collections}
    assert set(texts(ax.texts)) == {name.replace("$", r"\$") for name in job}
    for text in ax.texts:
        name = text.get_text().replace("\\", "")
        assert set(dots[to_hex(text.get_color())][:, 0]) == {effect[name]}
    assert_legible(ax, ax.texts)


def test_a_beeswarm_says_which_lines_are_groups():
    x = RNG.normal(size=30)
    ax = plot.beeswarm(explained(a=(x, x), b=(x, x)).group({"both": ["a", "b"]}))
    assert texts(ax.texts) == ["group of features"]
    assert len(set(ax.collections[0].get_facecolor()[0, :3])) > 1  # not a grey


def test_an_outlier_is_marked_at_the_edge_and_squeezes_neither_axis():
    x = np.r_[RNG.uniform(0, 10, 99), 1e6]
    ax = plot.dependence(explained(a=(x, 2 * x)), "a")
    assert ax.get_xlim()[1] < 12
    assert ax.get_ylim()[1] < 30
    assert texts(ax.get_legend().get_texts()) == ["1 row off the scale"]
    line = ax.lines[1]
    assert_allclose(line.get_ydata(), 2 * line.get_xdata(), atol=0.5)


@pytest.mark.parametrize("rare", [np.ones(20), np.arange(1.0, 21)])
def test_the_rare_values_of_a_column_of_zeros_are_no_outliers(rare):
    x = np.r_[np.zeros(980), rare]
    ax = plot.dependence(explained(a=(x, x)), "a")
    assert ax.get_xlim()[1] > rare.max()
    assert ax.lines[1].get_ydata()[-1] >= np.median(rare)


def test_dates_have_a_trend_and_outliers_too():
    days = pd.date_range("2024-01-01", periods=99).insert(0, pd.Timestamp("1900-01-01"))
    ax = plot.dependence(explained(day=(days, np.arange(100.0))), "day")
    assert np.ptp(ax.get_xlim()) < 120
    assert np.all(np.diff(ax.lines[1].get_ydata()) > 0)


def test_a_trend_is_blind_to_the_extremes():
    x = np.sort(RNG.lognormal(size=300))
    far = np.r_[-1e9, x[1:-1], 1e9]
    pd.testing.assert_frame_equal(trend(x, x), trend(far, far))


def test_a_category_colours_a_dependence_plot():
    x, kind = np.arange(20.0), np.tile(["a", "b"], 10)
    explanation = explained(x=(x, x * (kind == "b")), kind=(kind, 0 * x))
    ax = plot.dependence(explanation, "x", color="kind")
    assert texts(ax.get_legend().get_texts()) == ["a", "b"]
    a, b = (dots.get_offsets()[:, 1].tolist() for dots in ax.collections)
    assert (a, b) == ([0] * 10, x[1::2].tolist())
