"""Shaded words, in plot.text and in shap's text plot."""

import re
from dataclasses import replace
from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pytest
import shap
from numpy.testing import assert_allclose

from skcig import Explanation, plot
from tests.explanation.test_explanation import FRAME, VALUES, additive
from tests.explanation.test_views import explain_text, highlights, parse
from tests.plot.test_explanations import texts

TERMS = explain_text("Good, so good: not bad", {"good": 4.0, "bad": -1.0, "absent": 9})


def by_word(*documents):
    """Each word is worth its length, and counts against if that is odd."""
    rows = []
    for document in documents:
        words = list(re.finditer(r"\S+", document))
        names = [f"{word[0]} ({i})" for i, word in enumerate(words)]
        ends, lengths = np.array([(word.end(), len(word[0])) for word in words]).T
        fields = {"documents": np.array([document], object), "_word_ends": ends[None]}
        rows.append(additive((lengths * (-1) ** lengths)[None], None, names, **fields))
    return Explanation.concat(rows)


def test_words_are_shaded_by_sign_and_size_and_stay_text():
    ax = plot.text(by_word(r"no $\bad{$ fine no")[0])
    ax.figure.draw_without_rendering()  # would fail on the formula
    assert texts(ax.texts) == ["no", r"$\bad{$", "fine", "no"]
    shades = np.array([word.get_bbox_patch().get_facecolor() for word in ax.texts])
    assert list(shades[:, 0] > shades[:, 2]) == [True, False, True, True]  # orange
    assert_allclose(shades[:, 3] / shades[1, 3], np.array([2, 7, 4, 2]) / 7, atol=0.01)
    assert ax.get_xlabel() == ""


@pytest.mark.parametrize("is_new", [True, False])
def test_lines_wrap_within_the_axes_and_keep_all_of_the_text(is_new):
    document = "Wide WWW words, " * 6 + "\n\n" + "x" * 100
    ax = plot.text(by_word(document), ax=None if is_new else plt.subplots()[1])
    ax.figure.draw_without_rendering()
    assert "".join(texts(ax.texts)) == "".join(document.split())
    boxes = [word.get_window_extent().padded(-3) for word in ax.texts]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert all(ax.bbox.contains(*corner) for box in boxes for corner in box.corners())


def test_what_is_not_shown_is_added_up_in_a_note():
    ax = plot.text(by_word("fine " * 200), ax=plt.subplots(figsize=(3, 1))[1])
    rest = 4 * (200 - len(ax.texts))
    assert ax.get_xlabel().endswith(f"goes on; terms that are not shown add +{rest}.00")
    assert plot.text(TERMS).get_xlabel() == "terms that are not shown add +9.00"


def test_every_view_names_the_sides_of_a_pair():
    row = by_word("so\nfine\nno way")[0]
    names = ["text: so", "text: fine", "text_pair: no", "text_pair: way"]
    row = replace(row, feature_names=names)
    ax, converted = plot.text(row), row.to_shap()
    assert texts(ax.texts) == ["[text]", "so", "fine", "[text_pair]", "no", "way"]
    assert list(converted.feature_names) == texts(ax.texts)
    assert list(converted.values) == [0, 2, 4, 0, 2, -3]
    assert highlights(row) == [("so", 2), ("fine", 4), ("no", 2), ("way", -3)]
    assert "[text] so\nfine\n[text_pair] no way" in "".join(parse(row).itertext())


def test_a_table_is_refused():
    with pytest.raises(ValueError, match="holds no text"):
        plot.text(additive(VALUES, FRAME)[0])
    assert not plt.get_fignums()


def test_shap_gets_each_texts_own_words():
    explanation = by_word(" so <b> so\n", "fine")
    converted = explanation.to_shap()
    assert list(map(list, converted.data)) == [[" so ", "<b> ", "so\n"], ["fine"]]
    assert list(map(list, converted.values)) == [[2, -3, 2], [4]]
    for some in (converted, explanation[0].to_shap(), explanation[[0, 0]].to_shap()):
        assert "&lt;b&gt;" in shap.plots.text(some, display=False)
    assert explanation.to_shap(text=False).shape == (2, 4)


def test_for_shap_a_vectorizers_terms_still_add_up():
    converted = TERMS.to_shap(text=True)
    assert list(converted.values) == [2, 0, 2, 0, -1, 9]
    assert "(other terms)" in shap.plots.text(converted, display=False)
