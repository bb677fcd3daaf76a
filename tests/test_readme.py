import re
from pathlib import Path
from textwrap import dedent

import matplotlib.pyplot as plt
import pytest
from numpy.testing import assert_allclose

from tests.datasets import ames
from tests.pipelines import ames_network

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("page", ["README.rst", "doc/index.rst"])
def test_the_opening_code_explains_a_raw_pipeline(page):
    text = (ROOT / page).read_text(encoding="utf-8")
    code = re.search(r"code-block:: python\n((?:\n| .*\n)+)", text)[1]
    X, model = ames()[0], ames_network()
    names = {"model": model, "X_train": X[5:], "X_test": X[:5]}

    exec(dedent(code), names)

    explanation = names["explanation"]
    totals = explanation.base_values + explanation.values.sum(axis=1)
    assert_allclose(totals, model.predict(X[:5]), atol=1e-9)
    assert plt.gca().patches


def test_the_readme_names_only_files_that_exist():
    text = (ROOT / "README.rst").read_text(encoding="utf-8")
    paths = re.findall(r"(?:doc|examples)/[\w/]+\.\w+", text)
    assert paths
    assert [path for path in paths if not (ROOT / path).exists()] == []
