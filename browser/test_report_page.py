"""The report in Chromium, which must be on PATH: ``python -m pytest browser``."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright
from sklearn.ensemble import HistGradientBoostingClassifier

from skcig import CIGExplainer, DFAXExplainer, Report
from tests.datasets import credit
from tests.report.pages import MARKUP, number, with_markup


@pytest.fixture(scope="module")
def browser():
    path = shutil.which("chromium")
    assert path, "These tests need chromium on PATH."
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def visit(browser):
    """Open a file. Afterwards, it must have asked for nothing else and not erred."""
    context, opened, requests, errors = browser.new_context(offline=True), [], [], []
    context.on("request", lambda request: requests.append(request.url))
    context.on("weberror", lambda error: errors.append(error.error))
    # What the page's own policy blocks is no request, but is logged as an error.
    context.on("console", lambda m: m.type == "error" and errors.append(m.text))

    def visit(path, width=1200):
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        opened.append(path.as_uri())
        page.goto(path.as_uri())
        return page

    yield visit
    context.close()
    assert (requests, errors) == (opened, [])


@pytest.fixture(scope="module")
def explainer():
    model = HistGradientBoostingClassifier(max_depth=3, max_iter=40, random_state=0)
    return CIGExplainer(model, target="bad").fit(*credit())


@pytest.fixture(scope="module")
def report(explainer):
    X, y = credit()
    return Report(explainer, X[:1000], y[:1000], by="Job", cases=200)


@pytest.fixture(scope="module")
def path(report, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "credit.html"
    report.save(path)
    assert path.stat().st_size < 3e6
    return path


def test_the_search_finds_a_case_with_the_numbers_of_explain(visit, path, explainer):
    page, row = visit(path), explainer.explain(credit()[0].loc[137])
    page.get_by_label("Find a row").fill("137")
    case = page.locator(".case:visible")
    expect(case.locator(".label")).to_have_text("137")
    names = case.locator("th[scope=row]").all_inner_texts()
    texts = case.locator("td.number").all_inner_texts()
    expected = dict(zip(row.feature_names, row.values))
    expected |= {
        "All other features": sum(v for k, v in expected.items() if k not in names),
        "Neutral value": row.base_values,
        "Result": row.outputs,
    }
    assert len(names) == 11
    for name, text in zip(names, texts):
        decimals = len(text.split()[0].partition(".")[2])
        assert decimals >= 2
        assert number(text) == round(expected[name], decimals)
    page.get_by_label("Find a row").fill("nobody")
    expect(page.get_by_role("status")).to_have_text("No row matches.")


def test_the_keyboard_reaches_everything(visit, path):
    page = visit(path)
    for key in [*["Tab"] * 6, "Enter", "Tab"]:
        page.keyboard.press(key)
    expect(page.locator("#search")).to_be_focused()
    for key in [*["Tab"] * 11, "Enter", "Enter"]:
        page.keyboard.press(key)
    expect(page.locator(".case:visible")).to_have_count(200)
    expect(page.locator(".case table").nth(10)).to_be_visible()


def test_nothing_is_wider_than_a_phone(visit, path):
    page = visit(path, width=340)
    assert page.evaluate("document.documentElement.scrollWidth") == 340


def test_print_opens_the_listed_cases_and_drops_the_controls(visit, path):
    page = visit(path)
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    expect(page.locator(".case table:visible")).to_have_count(10)
    expect(page.locator(":is(nav, input, button):visible")).to_have_count(0)


def test_it_works_in_a_notebooks_frame(visit, report, tmp_path):
    path = tmp_path / "notebook.html"
    path.write_text(f"<meta charset=utf-8>{report._repr_html_()}", encoding="utf-8")
    frame = visit(path).frame_locator("iframe")
    frame.get_by_role("link", name="Single cases").click()
    frame.get_by_label("Find a row").fill("42")
    expect(frame.locator(".case:visible .label")).to_have_text("42")


def test_markup_in_names_stays_text(visit, tmp_path):
    explainer, X = with_markup()
    dfax = DFAXExplainer().fit(X, X[MARKUP[2]])
    for i, each in enumerate([explainer, dfax]):
        path = tmp_path / f"{i}.html"
        Report(each, X, by=MARKUP[2], cases=20, title=MARKUP[0]).save(path)
        page = visit(path, width=340)
        assert page.title() == page.locator("h1").inner_text() == MARKUP[0]
        assert set(MARKUP) <= set(page.locator("#ranking th").all_inner_texts())
        for name in MARKUP:
            page.get_by_label("Find a row").fill(name)
            expect(page.locator(".case:visible .label")).to_have_text(name)
        assert page.evaluate("[window.ran, document.images.length]") == [None, 0]
        assert page.evaluate("document.documentElement.scrollWidth") == 340
    expect(page.locator("svg text", has_text="<img src").first).to_be_visible()
