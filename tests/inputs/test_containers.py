"""The same table, held in any way, gives the same numbers."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import Ridge
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from skcig import CIGExplainer, IGExplainer
from tests.datasets import credit
from tests.pipelines import credit_logistic

rng = np.random.default_rng(0)
WHOLE = rng.integers(0, 9, size=(150, 3))
NUMBERS = pd.DataFrame(WHOLE.astype(float), columns=["a", "b", "c"])


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def text_as(dtype):
    return lambda X: X.astype(dict.fromkeys(X.select_dtypes("category"), dtype))


def reversed_levels(X):
    return X.assign(
        Home=X["Home"].cat.reorder_categories(X["Home"].cat.categories[::-1])
    )


FRAMES = {
    "object": lambda X: X.astype(object),
    "nullable": lambda X: text_as("string")(X).convert_dtypes(),
    "arrow": lambda X: text_as("string")(X).convert_dtypes(dtype_backend="pyarrow"),
    "float32": lambda X: X.astype({"Age": np.float32, "Income": np.float32}),
    "levels in another order": reversed_levels,
    "polars": pl.from_pandas,
}
OTHERS = {
    "columns reversed": lambda X: X.iloc[:, ::-1],
    "an extra column": lambda X: X.assign(extra="x"),
    "polars text": lambda X: pl.from_pandas(text_as(object)(X)),
    "records": lambda X: X.to_dict("records"),
    "dict of lists": lambda X: X.to_dict("list"),
    "array": lambda X: X.to_numpy(),
    "lists": lambda X: X.to_numpy().tolist(),
}


def training_rows():
    """A tenth of the rows, and enough others that no gap or level is left out."""
    X = credit()[0]
    is_first = ~X.select_dtypes("category").duplicated() | ~X.isna().duplicated()
    return X[is_first | (X.index % 10 == 0)]


@pytest.fixture(scope="module", params=["linear", "trees"])
def fitted(request):
    X, y = credit()
    model = credit_logistic()
    if request.param == "trees":
        model = HistGradientBoostingClassifier(max_iter=10).fit(X, y)
    rows = pd.concat([X[X["Home"].isna()].iloc[:2], X.iloc[25:35]])
    explainer = CIGExplainer(model).fit(training_rows())
    return explainer, rows, explainer.transform(rows)


@pytest.mark.parametrize("hold", (FRAMES | OTHERS).values(), ids=FRAMES | OTHERS)
def test_explain_takes_any_container(fitted, hold):
    explainer, rows, expected = fitted
    assert_allclose(explainer.explain(hold(rows)).values, expected, atol=1e-12)


@pytest.mark.parametrize(
    "name", ["object", "nullable", "arrow", "levels in another order"]
)
def test_fit_takes_any_dtypes(fitted, name):
    explainer, rows, expected = fitted
    other = CIGExplainer(explainer.estimator).fit(FRAMES[name](training_rows()))
    assert_allclose(other.transform(rows), expected, atol=1e-9)


def test_one_row_in_any_form(fitted):
    explainer, rows, expected = fitted
    for i in (0, 6):  # a missing category, and missing numbers
        row = rows.iloc[i]
        nones = {key: None if pd.isna(value) else value for key, value in row.items()}
        for form in (
            row,
            row[::-1],
            row.to_dict(),
            nones,
            row.tolist(),
            row.to_numpy(),
        ):
            assert_allclose(explainer.explain(form).values, expected[i], atol=1e-12)


def curved(X):
    X = np.asarray(X.toarray() if sparse.issparse(X) else X)
    return X[:, 0] ** 2 * X[:, 1] + np.sqrt(X[:, 2] + X[:, 0])


@pytest.mark.parametrize(
    "X",
    [
        WHOLE,
        WHOLE.astype(np.uint8),
        WHOLE.astype(object),
        np.asfortranarray(WHOLE),
        read_only(WHOLE.astype(float)),
        WHOLE.tolist(),
        NUMBERS.astype("int64"),
        NUMBERS.astype("Int64"),
        NUMBERS.astype("int32[pyarrow]"),
        NUMBERS.astype(pd.SparseDtype(float, 0)),
        pl.from_pandas(NUMBERS.astype(int)),
    ],
    ids=lambda X: type(X).__name__,
)
def test_whole_numbers_are_never_truncated_along_the_path(X):
    def function(X):
        return curved(np.asarray(X, dtype=float))

    expected = CIGExplainer(function).fit(NUMBERS).transform(NUMBERS.iloc[:5])
    assert_allclose(CIGExplainer(function).fit(X).transform(X[:5]), expected)


def test_booleans_are_numbers_to_a_linear_model():
    flags = NUMBERS > 4
    model = Ridge().fit(flags, curved(NUMBERS))
    expected = model.coef_ * (flags - flags.mean()).to_numpy()
    for X in (flags, flags.astype("boolean"), flags.astype(float)):
        values = IGExplainer(model, baseline="data").fit(X).transform(X)
        assert_allclose(values, expected, atol=1e-10)


@pytest.mark.parametrize("hold", [pd.DataFrame, pl.from_pandas])
def test_booleans_with_missing_values_stay_discrete(hold):
    X = pd.DataFrame({"flag": pd.array([True, False, None] * 9), "a": np.arange(27.0)})
    seen = set()

    def function(X):
        flags = np.nan_to_num(np.asarray(X["flag"], dtype=float))
        seen.update(flags)
        return flags * np.asarray(X["a"])

    IGExplainer(function, baseline="data").fit(hold(X)).transform(hold(X))
    assert seen == {0, 1}


def test_categories_of_numbers_are_numbers_to_a_linear_model():
    X = (10 * NUMBERS).astype("category")
    model = Ridge().fit(X, curved(NUMBERS))
    values = IGExplainer(model, baseline="data").fit(X).transform(X)
    assert_allclose(values, model.coef_ * 10 * (WHOLE - WHOLE.mean(axis=0)), atol=1e-9)


def test_a_polars_model_is_given_polars():
    X = pl.DataFrame({"a": WHOLE[:, 0], "kind": ["x", "y", None] * 50})

    def function(X):
        return X.select(pl.col("a") * pl.col("kind").is_null()).to_series()

    explainer = IGExplainer(function, baseline={"a": 0, "kind": "x"}).fit(X)
    assert_allclose(explainer.explain({"a": 4, "kind": None}).values, [2, 2], atol=0.1)


def test_the_model_gets_its_own_column_order_and_container():
    y = curved(NUMBERS)
    named, unnamed = Ridge().fit(NUMBERS, y), Ridge().fit(WHOLE, y)
    expected = CIGExplainer(named).fit(NUMBERS).transform(NUMBERS)
    with pytest.warns(UserWarning, match="no step before the explainer"):
        assert_allclose(CIGExplainer(named).fit(WHOLE).transform(WHOLE), expected)
    assert_allclose(CIGExplainer(unnamed).fit(NUMBERS).transform(NUMBERS), expected)
    backward = NUMBERS.iloc[:, ::-1]
    values = CIGExplainer(named).fit(backward).transform(backward)
    assert_allclose(values[:, ::-1], expected)


@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
@pytest.mark.parametrize("hidden", [False, True])
def test_dates_work_if_the_model_takes_them(zone, hidden):
    X = NUMBERS.assign(day=pd.date_range("2020-01-01", periods=150, tz=zone))
    month = FunctionTransformer(lambda X: X["day"].dt.month.to_frame())
    steps = make_column_transformer((month, ["day"]), remainder="passthrough")
    model = make_pipeline(steps, Ridge()).fit(X, X["day"].dt.month + X["a"])
    explainer = IGExplainer(model.predict if hidden else model, baseline=X.iloc[0])
    explanation = explainer.fit(X).explain(X.iloc[-1])
    assert explanation["day"].values == pytest.approx(4 * model[-1].coef_[0])


@pytest.mark.filterwarnings("ignore:The attributions are approximate")
def test_the_users_data_is_neither_changed_nor_held():
    X = NUMBERS.to_numpy(copy=True)
    explainer = CIGExplainer(KNeighborsRegressor().fit(X.copy(), curved(X)), n_steps=2)
    explanation = explainer.fit(X).explain(X[:3])
    assert_allclose(X, WHOLE)
    X[:] = 0
    assert_allclose(explanation.data, WHOLE[:3])
    assert_allclose(explainer.transform(WHOLE[:3]), explanation.values)


@pytest.mark.parametrize("form", [lambda X: X, pa.table])
def test_a_stored_baseline_lists_no_other_ids(form):
    frame = pd.DataFrame({"a": np.arange(300.0)})
    frame["id"] = pd.Categorical([f"customer {i}" for i in range(300)])
    explainer = IGExplainer(None, baseline=form(frame)[:1])
    stored = pickle.dumps(explainer)
    assert b"customer 299" not in stored
    assert pickle.loads(stored).baseline.to_numpy().tolist() == [[0, "customer 0"]]
