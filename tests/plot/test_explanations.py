"""Plots of an Explanation, judged by the artists that they leave on the Axes."""

import subprocess
import sys
from dataclasses import replace
from functools import partial
from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from skcig import Explanation, plot
from tests.explanation.test_explanation import (
    COUNTS,
    FRAME,
    LAYOUTS,
    NAMES,
    VALUES,
    additive,
)

EXPLANATION = additive(VALUES, FRAME)
SCORES = Explanation(values=VALUES, feature_names=NAMES, output_name="DFAX score")
PLOTS = {
    "waterfall": lambda explanation, **kw: plot.waterfall(explanation[0], **kw),
    "bar of one": lambda explanation, **kw: plot.bar(explanation[0], **kw),
    "bar": plot.bar,
    "beeswarm": plot.beeswarm,
    "numbers": partial(plot.dependence, feature=1, color=0),
    "categories": partial(plot.dependence, feature=2),
    "image": lambda explanation, **kw: plot.image(explanation[0], shape=(1, 3), **kw),
}


def texts(labels):
    return [label.get_text() for label in labels]


def steps(ax):
    """The start and the tip of each arrow of a waterfall."""
    return [(arrow.get_xy()[0, 0], arrow.get_xy()[2, 0]) for arrow in ax.patches]


@pytest.mark.parametrize("name", PLOTS)
def test_plots_draw_on_the_given_axes_and_never_show(name, monkeypatch):
    monkeypatch.setattr(plt, "show", pytest.fail)
    figure, (ax, other) = plt.subplots(1, 2)
    assert PLOTS[name](additive(VALUES, COUNTS), ax=ax) is ax
    assert ax.has_data()
    assert not other.has_data()
    assert plt.get_fignums() == [figure.number]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_of_the_same_numbers_gives_the_same_picture(layout):
    explanation = LAYOUTS[layout]()
    assert steps(plot.waterfall(explanation[0])) == [(10, 6), (6, 9), (9, 9)]
    widths = [bar.get_width() for bar in plot.bar(explanation).patches]
    assert_allclose(widths, [6.5 / 3, 2, 5.5 / 3])
    dots = np.vstack([c.get_offsets() for c in plot.beeswarm(explanation).collections])
    for line, j in enumerate([2, 0, 1]):
        assert sorted(dots[dots[:, 1].round() == line, 0]) == sorted(VALUES[:, j])


def test_a_waterfall_names_the_users_values_and_pools_the_rest():
    ax = plot.waterfall(EXPLANATION[2], max_display=2)
    assert texts(ax.get_yticklabels()) == [
        "base value",
        "job = missing",
        "age = 0",
        "1 other feature",
        "log-odds",
    ]
    assert steps(ax) == [(10, 16), (16, 14), (14, 14.5)]
    assert ax.get_xlabel() == "log-odds of 'bad'"


def test_a_waterfall_shows_a_residual_and_unselected_features_apart():
    row = replace(EXPLANATION[0], outputs=9.5, residuals=0.5)["age"]
    ax = plot.waterfall(row)
    assert texts(ax.get_yticklabels())[2:4] == ["features not selected", "residual"]
    assert steps(ax) == [(10, 13), (13, 9), (9, 9.5)]


def test_a_waterfall_refuses_dfax_scores_and_many_rows():
    with pytest.raises(ValueError, match="don't add up"):
        plot.waterfall(SCORES[0])
    with pytest.raises(ValueError, match=r"waterfall\(explanation\[0\]\)"):
        plot.waterfall(EXPLANATION)


def test_a_mean_beside_rows_is_not_called_a_mean_of_sizes():
    ax = plot.bar({"mean": EXPLANATION.mean(), "rows": EXPLANATION})
    assert "a mean: its absolute value" in ax.get_xlabel()


def test_the_bars_of_one_row_keep_their_signs():
    ax = plot.bar(SCORES[0], max_display=2)
    assert [bar.get_width() for bar in ax.patches] == [-4, 3]
    assert ax.get_xlabel() == "DFAX score\n(top 2 of 3 features)"


def test_dependence_keeps_the_rows_with_missing_numbers():
    ax = plot.dependence(EXPLANATION, "debt")
    dots = np.ma.compress_rows(np.ma.masked_invalid(ax.collections[0].get_offsets()))
    assert_array_equal(dots, [[0.5, -4], [2, 0.5]])
    assert_array_equal(ax.lines[-1].get_ydata(), [1])


def test_dependence_sorts_categories_by_their_mean_unless_they_are_ordered():
    ax = plot.dependence(EXPLANATION, "job")
    assert texts(ax.get_xticklabels()) == ["fixed", "none", "missing"]
    assert_array_equal(ax.collections[-1].get_offsets(), [[1, 0], [0, -0.5], [2, 6]])
    job = pd.Categorical(FRAME["job"], ["none", "fixed"], ordered=True)
    ax = plot.dependence(additive(VALUES, FRAME.assign(job=job)), "job")
    assert texts(ax.get_xticklabels()) == ["none", "fixed", "missing"]


def test_dependence_pools_rare_categories():
    data = pd.DataFrame({"id": [f"c{i}" for i in range(100)]})
    ax = plot.dependence(additive(np.arange(100.0)[:, None], data, ["id"]), "id")
    assert len(ax.get_xticklabels()) == 30
    assert texts(ax.get_xticklabels())[-1] == "71 others"


@pytest.mark.parametrize(
    "column",
    [
        pd.array([1, None, 3], dtype="Int64"),
        pd.array([True, None, False], dtype="boolean"),
        pd.array([1.5, None, 3], dtype="double[pyarrow]"),
        pd.to_datetime(["2020-01-01", None, "2021-01-01"], utc=True),
        pd.to_timedelta([1, None, 3], unit="D"),
        [1, None, "three"],
        [np.nan] * 3,
    ],
    ids=lambda column: str(getattr(column, "dtype", column)),
)
def test_any_dtype_can_be_drawn(column):
    explanation = additive(VALUES, FRAME.assign(debt=column))
    assert "debt = missing" in texts(plot.waterfall(explanation[1]).get_yticklabels())
    assert plot.beeswarm(explanation).has_data()
    plot.dependence(explanation, "debt").figure.draw_without_rendering()


@pytest.mark.parametrize("name", sorted(PLOTS.keys() - {"image"}))
def test_long_names_and_dollar_signs_stay_apart_and_literal(name):
    names = [rf"$\bad{{$ {'very ' * 30} long {j}" for j in range(3)]
    data = FRAME.assign(job=[name[:20] for name in names]).set_axis(names, axis=1)
    explanation = replace(
        additive(VALUES, data, names), targets=np.array(names[:1] * 3)
    )
    ax = PLOTS[name](explanation)
    ax.figure.draw_without_rendering()  # would fail on the formula
    boxes = [text.get_window_extent() for text in [*ax.get_yticklabels(), *ax.texts]]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert min(box.x0 for box in boxes) >= 0
    assert ax.get_position().width > 0.3


@pytest.mark.parametrize("name", PLOTS)
def test_a_constant_model_can_be_drawn(name):
    ax = PLOTS[name](additive(np.zeros((3, 3)), np.ones((3, 3))))
    assert ax.get_xlim()[0] < ax.get_xlim()[1]


def test_words_are_labelled_present_or_absent():
    documents = np.array(["age", "", ""], dtype=object)
    words = additive(*map(sparse.csr_array, (VALUES, COUNTS)), documents=documents)
    labels = texts(plot.bar(words[0], max_display=2).get_yticklabels())
    assert labels == ["debt (absent)", "age (present)"]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: plot.bar(VALUES), TypeError, "explainer.explain"),
        (lambda: plot.bar(EXPLANATION[:0]), ValueError, "nothing to plot"),
        (lambda: plot.bar(EXPLANATION, max_display=0), ValueError, "max_display"),
        (lambda: plot.dependence(EXPLANATION, "agee"), KeyError, "'age'"),
        (lambda: plot.dependence(EXPLANATION, 0, color="jb"), KeyError, "'job'"),
        (lambda: plot.dependence(SCORES, "age"), ValueError, "needs data"),
    ],
)
def test_bad_arguments_are_named_before_a_figure_is_made(call, error, message):
    with pytest.raises(error, match=message):
        call()
    assert not plt.get_fignums()


def test_without_matplotlib_a_plot_names_the_extra():
    script = (
        "import sys; sys.modules['matplotlib'] = None\n"
        "from skcig import Explanation, plot\n"
        "plot.bar(Explanation(values=[1.0], feature_names=['a']))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True
    )
    assert "skcig[plots]" in done.stderr.splitlines()[-1]
