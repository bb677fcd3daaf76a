"""What a report says, judged against models whose effects are known."""

import re
import sys
from html import unescape

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.datasets import load_iris
from sklearn.feature_extraction.text import CountVectorizer, HashingVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.multioutput import MultiOutputClassifier
from sklearn.pipeline import make_pipeline

from skcig import CIGExplainer, DFAXExplainer, IGExplainer, NeutralityWarning, Report
from skcig._report import inputs
from tests.report.pages import MARKUP, Page, number, pay, people, with_markup

X = people()
NUMBERS = X[["income", "age"]]
EXPLAINER = IGExplainer(pay).fit(X)
LINE = CIGExplainer(LinearRegression()).fit(X[["age"]], X["age"])


def read(*args, **kwargs):
    frame = Report(*args, **kwargs)._repr_html_()
    return Page(unescape(re.search('srcdoc="([^"]*)"', frame)[1]))


@pytest.fixture(scope="module")
def page():
    # The model counts age against pay, where in truth it counts for it.
    y = pay(X) + 2 * X["age"] - 90
    return read(EXPLAINER, X, y, by="job", cases=["person-7", "person-3"])


def test_the_sections_come_in_order(page):
    ids = [attributes["id"] for tag, attributes in page.tags if tag == "section"]
    assert ids == ["subject", "ranking", "effects", "cohorts", "errors", "cases"]
    ids = [attributes["id"] for _, attributes in page.tags if "id" in attributes]
    assert len(ids) == len(set(ids))


def test_the_ranking_has_each_features_mean_size(page):
    sizes = {row[0]: number(row[2]) for row in page.rows("ranking")[1:]}
    expected = {
        "income": 2 * (X["income"] - X["income"].mean()).abs().mean(),
        "job": 40 * (X["job"] == "nurse").mean(),
        "age": (X["age"] - X["age"].mean()).abs().mean(),
    }
    assert list(sizes) == list(expected)
    assert sizes == pytest.approx(expected, abs=0.05)
    assert "1 of the 4 features has no effect" in page.text("ranking")


def test_the_direction_of_each_effect_is_put_in_words(page):
    text = page.text("effects")
    assert "income Higher values raise the prediction" in text
    assert "age Higher values lower the prediction" in text
    assert "highest for nurse and lowest for clerk" in text


def test_cohorts_are_compared_with_the_largest(page):
    lines = {row[0]: row[1:] for row in page.rows("cohorts")}
    means = pd.Series(pay(X)).groupby(X["job"].to_numpy()).mean()
    assert "nurse against clerk The average is higher" in page.text("cohorts")
    assert number(lines["nurse"][1]) == pytest.approx(means["nurse"], abs=0.05)
    assert number(lines["job"][0]) == 40
    assert number(lines["In all"][0]) == pytest.approx(means.diff()["nurse"], abs=0.05)
    assert page.html.partition('id="errors"')[0].count('class="unclear"') == 2


def test_the_feature_that_the_model_has_wrong_adds_to_the_error(page):
    assert "age adds to it" in page.text("errors")
    after = re.search(r"squared error is (\S+),", page.text("errors"))[1]
    assert number(after) == pytest.approx(((2 * X["age"] - 90) ** 2).mean(), abs=0.5)


def test_cases_come_in_the_order_given_with_their_own_numbers(page):
    assert re.findall(r"person-\d+?(?=<)", page.html) == ["person-7", "person-3"]
    results = [number(row[1]) for row in page.rows("cases") if row[0] == "Result"]
    assert results == pytest.approx(pay(X)[[7, 3]], abs=0.5)
    assert "values of 2 single rows" in page.text("footer")


def test_log_odds_come_with_their_probability():
    y = np.where(pay(X) + 40 * X["noise"] > 100, "high", "low")
    explainer = CIGExplainer(LogisticRegression(), target="high").fit(NUMBERS, y)
    page = read(explainer, NUMBERS, y, by=X["job"], cases=1)
    chances = explainer.estimator_.predict_proba(NUMBERS)[:, 0]
    assert "explains the log-odds of 'high'" in page.text("subject")
    assert f"({chances.mean():.0%})" in page.text("subject")
    assert "neutral value: its average prediction" in page.text("subject")
    assert f"({chances[X['job'] == 'clerk'].mean():.0%})" in page.rows("cohorts")[1][2]
    shown = re.search(r"\((.*)%\)", page.rows("cases")[-1][1])[1]
    assert float(shown) == pytest.approx(100 * chances[0], abs=0.5)


@pytest.mark.parametrize("kind", [IGExplainer, DFAXExplainer])
def test_with_several_classes_each_chart_is_of_one(kind):
    iris = load_iris(as_frame=True)
    petals, y = iris.data[["petal length (cm)"]], iris.target_names[iris.target]
    page = read(kind(LogisticRegression()).fit(petals, y), petals, cases=[0, 149])
    assert [row[0] for row in page.rows("ranking")[-3:]] == list(iris.target_names)
    assert "for class setosa" in page.text("effects")
    said = r"values lower the relative score of 'setosa'|class setosa: values near 1\."
    assert re.search(said, page.text("effects"))
    assert "149class virginica" in page.text("cases")


def test_a_neutral_value_that_was_moved_is_not_called_the_average():
    iris = load_iris(as_frame=True)
    petals = iris.data[["petal length (cm)"]]
    with pytest.warns(NeutralityWarning, match="moved"):
        explainer = CIGExplainer(LogisticRegression()).fit(petals, iris.target)
    assert "nearest that they come to its" in read(explainer, petals).text("subject")


def test_one_of_several_outputs_must_be_named():
    ages, y = X[["age"]], np.c_[X["age"], -X["age"]]
    model = LinearRegression().fit(ages, y)
    with pytest.raises(ValueError, match="target must be an index"):
        Report(IGExplainer(model).fit(ages), ages)
    page = read(IGExplainer(model, target=1).fit(ages), ages, y)
    assert "lower the prediction of output 1" in page.text("effects")
    labels = MultiOutputClassifier(LogisticRegression()).fit(ages, y > [40, -40])
    page = read(DFAXExplainer(labels, target=1).fit(ages), ages)
    assert "Most typical of class" in page.text("effects")


@pytest.mark.parametrize("kind", ["IG", "DFAX"])
def test_by_default_nothing_of_a_single_row_is_shown(kind):
    rows = X.drop(columns="noise")
    rows.loc["person-5"] = [987654, 44, "astronaut"]
    rows["name"] = [f"Name{i}" for i in range(len(rows))]

    def model(X):
        return pay(X) + X["name"].str.len().to_numpy() + (X["job"] == "astronaut")

    if kind == "IG":
        explainer = IGExplainer(model).fit(rows)
    else:
        explainer = DFAXExplainer().fit(rows, np.where(rows["job"] == "nurse", 1, 0))
    page = read(explainer, rows, by="job")
    # A curve's coordinates have any digits after their points.
    private = r"person-|astronaut|Name\d|(?<![\d.])987,?6|[1-9]00,000"
    assert not re.search(private, page.html)
    assert "Groups of fewer than 10 rows are left out" in page.text("cohorts")
    assert "Too few rows share each value" in page.text("effects")


def test_an_id_is_not_named_though_it_has_many_rows():
    rows = pd.DataFrame({"id": [f"customer{i % 150}" for i in range(3000)]})
    explainer = IGExplainer(lambda X: X["id"].str.len().to_numpy(float)).fit(rows)
    assert "customer" not in read(explainer, rows).html


def test_markup_stays_text_in_the_page_and_its_charts():
    explainer, rows = with_markup()
    pages = [
        read(explainer, rows, by=MARKUP[2], cases=3, title=MARKUP[1]),
        read(DFAXExplainer().fit(rows, rows[MARKUP[2]].replace(*MARKUP[1:])), rows),
    ]
    for page in pages:
        tags = [tag for tag, _ in page.tags]
        assert (tags.count("script"), tags.count("img")) == (1, 0)
        assert set(MARKUP) <= {row[0] for row in page.rows("ranking")}
    assert f"rows predicted {MARKUP[2]!r}" in pages[1].text("effects")


def test_an_expanded_term_is_present_or_absent_and_rare_ones_are_pooled():
    notes = [f"{'lovely' if i % 4 == 0 else 'fine'} guest{i}" for i in range(40)]
    stays = pd.DataFrame({"note": notes, "nights": np.arange(40) % 3}, index=[7] * 40)
    steps = make_column_transformer(
        (CountVectorizer(), "note"), remainder="passthrough"
    )
    model = make_pipeline(steps, LinearRegression()).fit(stays, np.arange(40) % 4 == 0)
    page = read(IGExplainer(model, expand=["note"]).fit(stays), stays)
    lines = [row[:2] for row in page.rows("effects")]
    assert ["present", "10"] in lines
    assert ["absent", "30"] in lines
    assert "(other terms)" in page.text("ranking")
    assert "(other terms)" not in page.text("effects")
    assert "guest" not in page.text("ranking")


def test_many_rows_are_sampled_with_their_outcomes(monkeypatch, capsys):
    monkeypatch.setattr(inputs, "MAX_ROWS", 100)
    page = read(LINE, X, X["age"], by="job", cases=X.index[-5:])
    assert "random sample of 100 of the 300 rows" in page.text("subject")
    assert "remove 100% of the error" in page.text("errors")
    assert "person-299" in page.text("cases")
    assert "100/100" in capsys.readouterr().err


def test_an_estimate_says_so_on_the_page_and_warns_once():
    def jumps(X):
        return 1.0 * ((X["income"] > 50) ^ (X["age"] > 45) ^ (X["noise"] > 0))

    rows = X.drop(columns="job")
    explainer = IGExplainer(jumps, baseline=rows[:4], n_steps=2).fit(rows)
    with pytest.warns(UserWarning, match="approximate") as caught:
        page = read(explainer, rows)
    assert len(caught) == 1
    assert re.search(r"estimated\. The error .* put at \d+%", page.text("subject"))


def test_every_container_and_matplotlib_style_gives_the_same_page():
    ages = X[["age"]].set_axis(["x0"], axis=1).reset_index(drop=True)
    array, pages, figures = ages.to_numpy(), set(), plt.get_fignums()
    for rows in (ages, pl.from_pandas(ages), array, sparse.csr_array(array)):
        explainer = IGExplainer(LinearRegression()).fit(rows, X["age"].to_numpy())
        with plt.style.context("dark_background" if pages else "default"):
            pages.add(read(explainer, rows, by=list(X["job"]), cases=2).html)
    assert len(pages) == 1
    assert plt.get_fignums() == figures


def test_a_model_that_ignores_everything_gets_a_page():
    explainer = IGExplainer(lambda X: np.ones(len(X))).fit(NUMBERS)
    page = read(explainer, NUMBERS, np.ones(len(X)), by=X["job"], cases=1)
    assert "No feature has any effect" in page.text("header")
    assert "nan" not in page.html


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"explainer": LinearRegression()}, TypeError, "fitted explainer"),
        ({"explainer": IGExplainer(pay)}, ValueError, "not fitted"),
        ({"X": X[:5]}, ValueError, "only 5"),
        ({"X": X[["job"]]}, ValueError, "age"),
        ({"X": np.zeros((30, 8, 8))}, ValueError, "plot.image"),
        ({"by": "jobs"}, ValueError, "'jobs' is not a column"),
        ({"by": "age"}, ValueError, "300 different values"),
        ({"by": ["job", "age"]}, ValueError, "300 rows, but by has 2"),
        ({"by": np.arange(300) < 3}, ValueError, "two or more groups"),
        ({"by": X["job"][::-1]}, ValueError, "another order"),
        ({"y": X["age"][::-1]}, ValueError, "another order"),
        ({"y": X["age"].mask(X.index == "person-250")}, ValueError, "missing"),
        ({"y": X["job"]}, ValueError, "must hold numbers"),
        ({"cases": ["person-1", "nobody"]}, KeyError, "'nobody'"),
        ({"cases": X["age"] > 30}, TypeError, "mask"),
        ({"cases": -1}, ValueError, "negative"),
        ({"X": people(1001), "cases": 1001}, ValueError, "at most 1,000"),
    ],
)
def test_bad_input_is_refused_at_once(arguments, error, message):
    with pytest.raises(error, match=message):
        Report(**{"explainer": LINE, "X": X} | arguments)


def test_texts_and_the_error_of_dfax_are_refused():
    texts, y = ["good film", "bad film"] * 15, [1, 0] * 15
    model = make_pipeline(CountVectorizer(), LogisticRegression())
    with pytest.raises(ValueError, match="Show texts"):
        Report(IGExplainer(model).fit(texts, y), texts)
    with pytest.raises(ValueError, match="Leave y out"):
        Report(DFAXExplainer().fit(X[:30], y), X[:30], y)


def test_a_file_is_written_whole_or_not_at_all(tmp_path, monkeypatch):
    report, path = Report(LINE, X), tmp_path / "model.html"
    path.write_text("old")
    path.chmod(0o600)

    def interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(CIGExplainer, "explain", interrupt)
        with pytest.raises(FileNotFoundError, match=r"Cannot write .*absent"):
            report.save(tmp_path / "absent" / "model.html")
        with pytest.raises(OSError, match="not a file"):
            report.save(tmp_path)
        with pytest.raises(KeyboardInterrupt):
            report.save(path)
    assert path.read_text() == "old"
    report.save(str(path))
    assert path.read_text(encoding="utf-8").endswith("</html>")
    assert list(tmp_path.iterdir()) == [path]
    assert path.stat().st_mode & 0o777 == 0o600


def test_without_jinja_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "jinja2", None)
    with pytest.raises(ImportError, match=r"jinja2.*skcig\[report\]"):
        Report(LINE, X)


def test_groups_with_references_of_their_own_are_not_subtracted():
    rows = NUMBERS.assign(is_old=X["age"] > X["age"].median())
    model = LinearRegression().fit(NUMBERS, X["age"])
    explainer = CIGExplainer(model, context="is_old").fit(rows)
    cells = [row[0] for row in read(explainer, rows, by="is_old").rows("cohorts")]
    assert "In all" not in cells

    # Cohorts that mix the groups differently owe a part of their gap to that.
    is_high = X["age"] + np.random.default_rng(0).normal(0, 20, len(X)) > 40
    lines = {r[0]: r[-1] for r in read(explainer, rows, by=is_high).rows("cohorts")}
    bases = pd.Series(explainer.explain(rows).base_values, X.index).groupby(is_high)
    shift = bases.mean().diff().iloc[-1]
    assert number(lines["Different starting points"]) == pytest.approx(shift, rel=0.01)


def test_a_fixed_feature_is_not_called_useless():
    frame = Report(IGExplainer(pay, fixed="age").fit(X), X)._repr_html_()
    assert "may well matter" in frame and "keeps the row" in frame


def test_a_rare_word_that_shares_a_hash_is_not_shown():
    rows = X[["age"]].assign(note=[f"good film secret{i}x" for i in range(len(X))])
    steps = make_column_transformer((HashingVectorizer(n_features=64), "note"))
    explainer = IGExplainer(make_pipeline(steps, LinearRegression()), expand="note")
    assert "secret" not in Report(explainer.fit(rows, X["age"]), rows)._repr_html_()


@pytest.mark.parametrize("is_category", [False, True])
def test_codes_are_named_in_full(is_category):
    codes = pd.DataFrame({"code": np.repeat(10001 * np.arange(1, 7), 20)})
    explainer = IGExplainer(
        lambda X: np.sin(X["code"] / 10001),
        categorical_features=["code"] * is_category or None,
    )
    text = read(explainer.fit(codes), codes).text("effects")
    assert "20,002" in text and "50,005" in text
    assert ("ranges from" in text) != is_category


def test_a_column_of_context_is_not_called_unused():
    rows = NUMBERS.assign(nurse=X["job"] == "nurse")
    explainer = CIGExplainer(LinearRegression(), context="nurse").fit(rows, pay(X))
    assert "nurse may well matter" in read(explainer, rows).text("ranking")


def test_cohorts_of_several_classes_are_compared_in_one():
    bands = pd.qcut(X["age"], [0, 0.5, 0.75, 1], ["young", "middle", "old"])
    explainer = IGExplainer(LogisticRegression(C=0.01)).fit(NUMBERS, bands)
    page = read(explainer, NUMBERS, by=bands == "young")
    assert "the centred logit of 'young'" in page.text("cohorts")
    assert "The average is higher" in page.text("cohorts")
    assert "the relative score of" in page.text("effects")


def text_of(*args):
    page = unescape(re.search('srcdoc="([^"]*)"', Report(*args)._repr_html_())[1])
    return " ".join(re.sub("<[^>]+>", "", page).split())


@pytest.mark.parametrize("n_rows", [2000, 5100])
def test_every_period_of_a_panel_is_charted_and_counts_for_importance(n_rows):
    rows = pd.DataFrame({"quarter": np.arange(n_rows) % 4, "x": np.sin(range(n_rows))})

    def logits(X):
        return np.c_[5.0 * (X["quarter"] == 1), 1 + X["x"], 1 - X["x"]]

    settings = {"baseline": rows[:1], "returns": "logit", "categorical_features": [0]}
    explainer = IGExplainer(logits, **settings).fit(rows)
    assert "highest for 1 and" in text_of(explainer, rows)
    whole = explainer.explain(rows).importance()
    # Of 256 rows drawn at random, a quarter's share would vary by 11%.
    np.testing.assert_allclose(explainer.feature_importances_, whole, rtol=0.25)


def test_dfax_finds_the_bulk_of_a_skewed_column_and_tells_of_its_gaps():
    amount = np.random.default_rng(0).lognormal(5, 2, 3000)
    rows = pd.DataFrame({"amount": np.where(np.arange(3000) % 9, amount, np.nan)})
    text = text_of(DFAXExplainer().fit(rows, ~(rows["amount"] < 100)), rows)
    assert number(re.search(r"other rows: values near ([\d,]+)", text)[1]) < 100
    assert "A missing value gets +" in text


def test_the_ends_of_a_curve_are_told_apart():
    rows = pd.DataFrame({"latitude": np.linspace(52.517, 52.523, 300)})
    explainer = IGExplainer(LinearRegression().fit(rows, rows["latitude"])).fit(rows)
    assert re.search(r"at 52\.51\d+ to \S+ at 52\.52\d", text_of(explainer, rows))


def test_an_effect_of_the_last_percent_is_told_and_no_birthday_is():
    born = pd.Timestamp("1950-01-02") + pd.to_timedelta(np.arange(2000) * 9, "D")
    rows = pd.DataFrame({"amount": np.arange(2000.0), "born": born})

    def model(X):
        return (5000 * (X["amount"] > 1985) + X["born"].dt.year).to_numpy(float)

    text = text_of(IGExplainer(model).fit(rows), rows)
    assert "Beyond the chart, the 10 highest values get about +5,000" in text
    assert set(re.findall(r"\d{4}(-\d\d-\d\d)", text.partition("one acts")[2])) == {
        "-01-01"
    }
