"""The HTML view, and the conversion for shap's plots."""

import re
from dataclasses import replace
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pytest
import shap
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline

from skcig import Explanation, IGExplainer
from tests.explanation.test_explanation import FRAME, LAYOUTS, NAMES, VALUES, additive

HOSTILE = '<script>alert("&")</script>'


def parse(explanation):
    return ElementTree.fromstring(explanation._repr_html_())


def table(explanation):
    lines = parse(explanation).iterfind(".//tbody/tr")
    return [["".join(cell.itertext()) for cell in line][:-1] for line in lines]


def explain_text(document, attributions, **settings):
    vectorizer = CountVectorizer(vocabulary=list(attributions), **settings)
    return additive(
        sparse.csr_array([list(attributions.values())]),
        vectorizer.transform([document]),
        list(attributions),
        documents=np.array([document], dtype=object),
    )[0]


def highlights(explanation):
    marks = parse(explanation).iterfind(".//span[@title]")
    return [(mark.text, float(mark.get("title").replace("−", "-"))) for mark in marks]


def test_the_view_of_one_row_lists_values_and_attributions():
    assert table(additive(VALUES, FRAME)[0]) == [
        ["debt", "0.5", "−4.00"],
        ["age", "30", "+3.00"],
        ["job", "none", "+0.00"],
    ]


def test_the_view_of_a_change_reads_from_and_to():
    before = FRAME.assign(age=29, job=HOSTILE)
    row = additive(VALUES, FRAME, _before=before)[0]
    assert [line[1] for line in table(row)] == ["0.5", "29 → 30", f"{HOSTILE} → none"]
    assert "From 10.00 before the change to 9.00" in "".join(parse(row).itertext())


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_view_of_many_rows_ranks_the_features(layout):
    assert table(LAYOUTS[layout]()) == [
        ["job", "2.17"],
        ["age", "2.00"],
        ["debt", "1.83"],
    ]


@pytest.mark.parametrize("key", [0, slice(None)])
def test_users_text_is_escaped(key):
    names = [HOSTILE, "debt", "job"]
    explanation = replace(
        additive(VALUES, FRAME.assign(job=HOSTILE), names),
        targets=np.full(3, HOSTILE, dtype=object),
        output_name=HOSTILE,
    )
    view = parse(explanation[key])
    assert view.find(".//script") is None
    assert HOSTILE in "".join(view.itertext())


def test_a_document_is_shown_whole_with_its_words_shaded():
    document = f"Good, {HOSTILE}\nso good: not bad"
    row = explain_text(document, {"good": 4.0, "bad": -1.0, "absent": 9.0})
    assert highlights(row) == [("Good", 2), ("good", 2), ("bad", -1)]
    assert document in "".join(parse(row).itertext())
    assert parse(row).find(".//script") is None


def test_an_explainer_of_documents_shades_the_words_by_their_worth():
    documents, worth = ["fine", "dull", "fine dull", ""], [3, -1, 2, 0]
    model = make_pipeline(CountVectorizer(), LinearRegression())
    explainer = IGExplainer(model, baseline="zeros").fit(documents, worth)
    assert highlights(explainer.explain("Dull but FINE")) == [("Dull", -1), ("FINE", 3)]


def test_a_phrase_is_shared_among_its_words():
    terms = {"not": -1.0, "bad": -2.0, "not bad": 6.0}
    row = explain_text("not a bad film", terms, ngram_range=(1, 2))
    assert highlights(row) == [("not", 2), ("bad", 1)]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_to_shap_has_flat_values_a_base_per_row_and_numeric_data(layout):
    converted = LAYOUTS[layout]().to_shap()
    assert_array_equal(converted.values, VALUES)
    assert_array_equal(converted.base_values, [10, 10, 10])
    assert converted.data is None or converted.data.dtype == float
    assert converted.feature_names == NAMES
    assert_array_equal(LAYOUTS[layout]()[1].to_shap().values, VALUES[1])


def test_to_shap_spells_out_categories():
    converted = additive(VALUES, FRAME).to_shap()
    assert list(converted.display_data[:, 2]) == ["none", "fixed", "missing"]
    assert len(set(converted.data[:, 2])) == 3
    assert_array_equal(converted.data[:, 1], FRAME["debt"])


SHAP_PLOTS = {
    "waterfall": lambda e: shap.plots.waterfall(e[0].to_shap(), show=False),
    "bar": lambda e: shap.plots.bar(e.to_shap(), show=False),
    "beeswarm": lambda e: shap.plots.beeswarm(e.to_shap(), show=False),
    "scatter": lambda e: shap.plots.scatter(e.to_shap()[:, "debt"], show=False),
    "scatter of text": lambda e: shap.plots.scatter(e.to_shap()[:, "job"], show=False),
    "heatmap": lambda e: shap.plots.heatmap(e.to_shap(), show=False),
    "violin": lambda e: shap.plots.violin(e.to_shap(), show=False),
    "force": lambda e: shap.plots.force(e[0].to_shap(), matplotlib=True, show=False),
}


@pytest.mark.parametrize("name", SHAP_PLOTS)
def test_shap_draws_a_frame_with_text_and_missing_values(name):
    rng = np.random.default_rng(0)
    values, data = rng.normal(size=(60, 3)), FRAME.iloc[np.arange(60) % 3]
    explanation = additive(values, data, std_errors=abs(values) / 10)
    before = explanation.values.copy()
    SHAP_PLOTS[name](explanation)
    assert any(ax.has_data() for ax in plt.gcf().axes)
    assert_array_equal(explanation.values, before)


def test_shap_stacks_force_plots_of_many_rows():
    assert "fixed" in shap.plots.force(additive(VALUES, FRAME).to_shap()).html()


def test_to_shap_says_how_to_shrink_a_large_sparse_explanation():
    names = [f"w{j}" for j in range(6000)]
    large = Explanation(values=sparse.csr_array((8500, 6000)), feature_names=names)
    with pytest.raises(ValueError, match=re.escape("importance().nlargest")):
        large.to_shap()
    assert large[large.importance().nlargest(9).index].to_shap().shape == (8500, 9)
