"""Data for the tests of the report, and a reader of its pages."""

from html.parser import HTMLParser

import numpy as np
import pandas as pd

from skcig import IGExplainer

#: Names that would end a tag, an attribute, a script, a template or a formula.
MARKUP = [
    "</script><script>window.ran=1</script>",
    '"><img src=x onerror="window.ran=1">',
    r"</svg>{{ 7*7 }} $\bad{$ 名前",
]


def people(n=300):
    rng = np.random.default_rng(0)
    columns = {
        "income": rng.uniform(0, 100, n),
        "age": rng.uniform(20, 70, n),
        "job": rng.choice(["clerk", "nurse"], n, p=[0.6, 0.4]),
        "noise": rng.normal(size=n),
    }
    return pd.DataFrame(columns, index=[f"person-{i}" for i in range(n)])


def pay(X):
    """Up with the first column, down with the second, and 40 more for a nurse."""
    income, age, job = (X.iloc[:, j] for j in range(3))
    return (2 * income - age + 40 * job.isin(["nurse", MARKUP[0]])).to_numpy()


def with_markup():
    """An explainer and its rows, with markup in each name, value and label."""
    X = people(100)
    X["job"] = X["job"].map({"nurse": MARKUP[0], "clerk": MARKUP[1]})
    X.columns = [*MARKUP, "noise"]
    X.index = [*MARKUP, *X.index[3:]]
    return IGExplainer(pay).fit(X), X


class Page(HTMLParser):
    """The tags of a page, and the text and table rows of each of its sections."""

    def __init__(self, html):
        super().__init__()
        self.html, self.tags, self._inside = html, [], "header"
        self._texts, self._rows, self._cell = {}, {}, None
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        if tag in ("section", "header", "footer", "style", "script") and (
            tag != "style" or self._inside == "header"
        ):
            self._inside = dict(attributes).get("id", tag)
        elif tag == "tr":
            self._rows.setdefault(self._inside, []).append([])
        elif tag in ("td", "th"):
            self._rows[self._inside][-1].append(cell := [])
            self._cell = cell

    def handle_endtag(self, tag):
        if tag in ("td", "th"):
            self._cell = None

    def handle_data(self, data):
        self._texts.setdefault(self._inside, []).append(data)
        if self._cell is not None:
            self._cell.append(data)

    def text(self, section):
        return " ".join("".join(self._texts[section]).split())

    def rows(self, section):
        """The cells of each table row that hold any text."""
        return [["".join(c) for c in row if c] for row in self._rows[section]]


def number(text):
    return float(text.split()[0].replace("−", "-").replace(",", ""))
