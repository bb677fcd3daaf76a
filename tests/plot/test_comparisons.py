"""Plots of several explanations, of factors, of changes and of interactions."""

from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from skcig import plot
from tests.explanation.test_explanation import COUNTS, FRAME, LAYOUTS, VALUES, additive
from tests.explanation.test_interactions import INTERACTIONS, MATRICES
from tests.plot.test_explanations import EXPLANATION, SCORES, steps, texts

FORMULA = r"$\bad{$"


def widths(ax):
    return [[bar.get_width() for bar in bars] for bars in ax.containers]


def legend(ax):
    return texts(ax.get_legend().get_texts())


@pytest.mark.parametrize("layout", LAYOUTS)
def test_several_explanations_stand_side_by_side_matched_by_name(layout):
    whole = LAYOUTS[layout]()
    ax = plot.bar({2024: whole[:2], "2025": whole[1:, ::-1]}, max_display=2)
    assert texts(ax.get_yticklabels()) == ["job", "debt"]
    assert widths(ax) == [[0.25, 2.5], [3.25, 0.75]]
    assert legend(ax) == ["2024", "2025"]
    assert ax.get_xlabel().startswith("mean absolute attribution to the log-odds of")


def test_single_rows_keep_their_signs_unless_beside_many():
    assert widths(plot.bar([SCORES[0], SCORES[2]])) == [[0, -4, 3], [6, 0.5, -2]]
    assert widths(plot.bar([SCORES[0], SCORES[1:]]))[0] == [4, 0, 3]


def test_a_list_is_named_by_its_classes_or_else_by_position():
    other = replace(EXPLANATION, output_name="log-odds versus 'ok'")
    ax = plot.bar([EXPLANATION, other])
    assert legend(ax) == ["log-odds of 'bad'", "log-odds of 'bad' versus 'ok'"]
    assert ax.get_xlabel() == "mean absolute attribution to the log-odds"
    ax = plot.bar([EXPLANATION] * 8)
    assert legend(ax)[-1] == "explanation 7"
    assert len({bars[0].get_facecolor() for bars in ax.containers}) == 8


def test_factors_are_steps_on_a_log_axis():
    row = additive(np.log([[1.37, 0.5, 1.0]]), FRAME[:1])[0]
    row = replace(row, base_values=np.log(2), outputs=np.log(1.37))
    ax = plot.waterfall(row, factors=True)
    assert texts(ax.texts) == ["×0.50", "×1.37", "×1.00", " 2.00", " 1.37"]
    assert_allclose(steps(ax), [(2, 1), (1, 1.37), (1.37, 1.37)])
    assert (ax.get_xscale(), ax.get_xlabel()) == ("log", "odds of 'bad' (log scale)")
    margin = replace(row, output_name="margin", targets=None, _is_log=True)
    assert (
        texts(plot.waterfall(margin, factors=True).get_yticklabels())[-1]
        == "prediction"
    )


@pytest.mark.parametrize(
    ("factors", "expected"),
    [
        ([1.004, 0.9981, 1], ["×1.0040", "×0.9981", "×1.0000"]),
        ([2500, 0.00312, 12.34], ["×2,500", "×0.00312", "×12.3"]),
    ],
)
def test_factors_of_any_size_can_be_read(factors, expected):
    ax = plot.waterfall(additive(np.log([factors]), None), factors=True)
    assert texts(ax.texts)[:3] == expected
    low, high = ax.get_xlim()
    assert sum(low <= tick <= high for tick in ax.get_xticks()) >= 2


def test_a_change_reads_from_and_to():
    before = FRAME.assign(age=[30, 40, 0], debt=[0.50001, np.nan, np.nan])
    change = replace(EXPLANATION, _before=before)
    assert texts(plot.waterfall(change[0]).get_yticklabels()) == [
        "log-odds before",
        "debt = 0.50001 → 0.5",
        "age = 30",
        "1 other feature",
        "log-odds after",
    ]
    assert texts(plot.bar(change[1]).get_yticklabels())[:2] == [
        "age = 40 → 41",
        "debt = missing",
    ]
    assert "debt = missing → 2" in texts(plot.bar(change[2]).get_yticklabels())


def test_a_change_of_date_leaves_out_midnight():
    old, new = (FRAME.assign(debt=pd.Timestamp(day)) for day in ("2024-01", "2025-03"))
    ax = plot.waterfall(additive(VALUES, new, _before=old)[0])
    assert texts(ax.get_yticklabels())[1] == "debt = 2024-01-01 → 2025-03-01"


def test_the_matrix_ranks_by_interaction_and_leaves_the_diagonal_uncoloured():
    ax = plot.interactions(INTERACTIONS, max_display=2)
    assert texts(ax.get_yticklabels()) == texts(ax.get_xticklabels()) == ["debt", "job"]
    assert ax.images[0].get_array().tolist() == [[None, 2], [2, None]]
    assert texts(ax.texts) == ["3.0", "2.0", "2.0", "3.0"]


def test_the_matrix_of_one_row_keeps_its_signs():
    image = plot.interactions(INTERACTIONS[2]).images[0]
    assert image.get_array()[0].tolist() == [None, -6, 0.5]
    assert image.get_clim() == (-6, 6)
    assert plot.interactions(INTERACTIONS[1]).images[0].get_clim() == (-1, 1)


def test_a_pair_is_drawn_against_the_first_feature_and_coloured_by_the_second():
    _, given = plt.subplots()
    ax = plot.interactions(replace(INTERACTIONS, data=COUNTS), ("debt", 2), ax=given)
    dots = ax.collections[-1]
    assert (ax, ax.get_xlabel()) == (given, "debt")
    assert_array_equal(dots.get_offsets(), np.c_[COUNTS[:, 1], MATRICES[:, 1, 2]])
    assert_array_equal(dots.get_array(), COUNTS[:, 2])


def test_categories_colour_a_pair_by_level():
    ax = plot.interactions(INTERACTIONS, ("age", "job"))
    assert legend(ax) == ["fixed", "none", "missing"]
    dots = [dots.get_offsets().tolist() for dots in ax.collections]
    assert dots == [[[41, 0]], [[30, 2]], [[0, 1]]]


def test_the_users_dollar_signs_stay_literal():
    names = [f"{FORMULA}{j}" for j in range(3)]
    data = pd.DataFrame(dict.fromkeys(names, names))
    renamed = {"feature_names": names, "data": data, "targets": np.array(names[:1] * 3)}
    pairs, change = replace(INTERACTIONS, **renamed), replace(EXPLANATION, **renamed)
    for ax in (
        plot.interactions(pairs),
        plot.interactions(pairs, (0, 1)),
        plot.bar({FORMULA: change, "b": change}),
        plot.waterfall(replace(change, _before=data[::-1])[0], factors=True),
    ):
        ax.figure.draw_without_rendering()  # would fail on the formula
        assert r"\$" in "".join(texts(ax.get_xticklabels() + ax.get_yticklabels()))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: plot.bar({}), ValueError, "nothing to plot"),
        (lambda: plot.bar([EXPLANATION, VALUES]), TypeError, "ndarray"),
        (lambda: plot.bar({"a": EXPLANATION, "b": SCORES}), ValueError, "'b'.*DFAX"),
        (lambda: plot.bar([SCORES, SCORES["age"]]), ValueError, "different features"),
        (
            lambda: plot.waterfall(
                replace(EXPLANATION[0], output_name="margin"), factors=True
            ),
            ValueError,
            "log or logit",
        ),
        (
            lambda: plot.waterfall(additive(VALUES * 1e3, None)[0], factors=True),
            ValueError,
            "too large",
        ),
        (lambda: plot.interactions(EXPLANATION), TypeError, "explain_interactions"),
        (lambda: plot.interactions(INTERACTIONS[:0]), ValueError, "nothing to plot"),
        (lambda: plot.interactions(INTERACTIONS, "age"), ValueError, "two features"),
        (lambda: plot.interactions(INTERACTIONS, (0, "jb")), KeyError, "'job'"),
        (
            lambda: plot.interactions(replace(INTERACTIONS, data=None), (0, 1)),
            ValueError,
            "have none",
        ),
    ],
)
def test_bad_arguments_are_named_before_a_figure_is_made(call, error, message):
    with pytest.raises(error, match=message):
        call()
    assert not plt.get_fignums()
