"""Reasons in words, without some features, and with the former values of a change."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from skcig._explanation._words import WordTable
from tests.explanation.test_explanation import FRAME, LAYOUTS, VALUES, additive

EXPLANATION = additive(VALUES, FRAME)
CHANGE = replace(
    EXPLANATION, _before=FRAME.assign(age=[29, 41, 0], debt=[1, 3, np.nan])
)


def texts(explanation, k=3, **wording):
    return explanation.top(k, wording=wording)["text"].tolist()


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("exclude", ["debt", ["debt"], {"debt"}])
def test_an_excluded_feature_leaves_the_ranking_and_nothing_else(layout, exclude):
    explanation = LAYOUTS[layout]()
    reasons = explanation.top(2, exclude=exclude, export=True)
    assert reasons.equals(explanation[["age", "job"]].top(2, export=True))
    assert explanation.top(2, exclude=[]).equals(LAYOUTS[layout]().top(2))
    assert explanation.top(2, by="positive", exclude=exclude)["feature"][0] == "age"
    assert np.asarray(explanation).sum() == VALUES.sum()


def test_a_feature_gets_its_phrase_or_else_its_name_and_value():
    assert texts(EXPLANATION[0]) == ["debt = 0.5", "age = 30"]
    assert texts(EXPLANATION[0], debt="Debt of {value:.0%}", age=lambda v: v + 1) == [
        "Debt of 50%",
        "31",
    ]
    numbers = additive(VALUES, FRAME.assign(job=[1.5, 2, -12345.678]))
    assert texts(numbers[2:], 2, age="{value:d} years") == ["job = -12345.7", "0 years"]
    assert str(numbers.top(1, wording={}, export=True)["text"].dtype) == "string"


@pytest.mark.parametrize(
    ("phrase", "text"),
    [
        ("Debt of {value:,.0f}", "debt is missing"),
        (lambda v: "high" if v > 1 else "low", "debt is missing"),
        (lambda v: "No debt on file" if v is None else "Debt", "No debt on file"),
        ("Your debt", "Your debt"),
    ],
)
def test_a_missing_value_is_never_worded_as_a_number(phrase, text):
    assert texts(EXPLANATION[1], debt=phrase)[1] == text


def test_groups_and_means_have_a_name_but_no_value():
    grouped = EXPLANATION.group({"means": ["debt", "job"]})[0]
    assert texts(grouped) == texts(grouped, means="{value}") == ["means", "age = 30"]
    assert texts(grouped, 1, means="Low means") == ["Low means"]
    assert texts(EXPLANATION.mean(), 1, job="{value}") == ["job"]


def test_terms_are_present_or_absent_and_a_word_stands_for_all_its_uses():
    assert texts(LAYOUTS["csr_matrix"]()[0]) == ['"debt" is absent', '"age" is present']
    words = WordTable(["no no fun"], [np.array([[0, 0, 2], [0, 3, 5], [0, 6, 9]])])
    values, documents = np.array([[1.0, 3, 2]]), words.documents
    text = additive(
        values, None, words.names, documents=documents, _word_ends=words.ends
    )
    assert texts(text, fun="Fun!", dull="Dull") == ['"no"', "Fun!", '"no"']
    assert text.top(3, exclude=["no", "the"])["feature"].tolist() == ["fun"]


def test_the_users_text_is_not_read_as_a_format():
    frame = pd.DataFrame({"{a}": ["{value} <b>-1"]})
    explanation = additive(np.ones((1, 1)), frame, ["{a}"])
    assert texts(explanation) == ["{a} = {value} <b>-1"]
    assert texts(explanation, **{"{a}": "{{{value}}}"}) == ["{{value} <b>-1}"]


def test_a_change_gives_the_former_value():
    assert CHANGE[0].top(2)[["value", "before"]].values.tolist() == [[0.5, 1], [30, 29]]
    exported = CHANGE.top(1, export=True)
    assert exported["number_before"].fillna(-1).tolist() == [1, 41, -1]
    assert exported["label_before"].isna().all()
    assert texts(CHANGE[:2], 2, age="From {before} to {value}") == [
        "debt changed from 1 to 0.5",
        "From 29 to 30",
        "From 41 to 41",
        "debt changed from 3 to missing",
    ]
    assert texts(CHANGE[2], debt="Was {before}")[2] == "debt changed from missing to 2"


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ({"exclude": ["dept"]}, KeyError, "Did you mean 'debt'"),
        ({"wording": {"dept": "x"}}, KeyError, "Did you mean 'debt'"),
        ({"wording": "x"}, TypeError, "must be a dict"),
        ({"wording": {"job": 3}}, TypeError, "'job' must be a format string"),
        ({"wording": {"job": "{val}"}}, ValueError, "'job'.*field {val}"),
        ({"wording": {"job": "{}"}}, ValueError, "'job'.*field {}"),
        ({"wording": {"job": "{before}"}}, ValueError, "field {before}"),
        ({"wording": {"job": "{value"}}, ValueError, "'job'.*cannot be filled"),
        ({"wording": {"job": "{value:.1f}"}}, ValueError, "'job' fails on .*'none'"),
        ({"wording": {"debt": len}}, ValueError, "'debt' fails on the value 0.5"),
    ],
)
def test_bad_wording_is_named_even_for_a_feature_that_is_not_listed(
    given, error, message
):
    with pytest.raises(error, match=message):
        EXPLANATION[0].top(1, **given)
