"""The manual's code on a local Spark, which needs Java: ``python -m pytest spark``."""

import os
import re
import sys
import textwrap
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from pyspark.sql import SparkSession
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

pytestmark = pytest.mark.filterwarnings("ignore:::pyspark")

N = 2000
SCHEMA = (
    "id long, region string, `debt ratio` float, children int, owner boolean, "
    "income decimal(8, 2)"
)


def applicants():
    """Rows as one machine has them, and their labels."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "region": rng.choice(["east", "north", "south"], N),
            "debt ratio": rng.normal(size=N).astype(np.float32),
            "children": rng.integers(4, size=N),
            "owner": rng.integers(2, size=N),
            "income": rng.uniform(0, 4, N).round(2),
        },
        index=pd.Index(2**60 + np.arange(N), name="id"),  # too long for floats
    )
    signal = X.iloc[:, 1:] @ [1, 1, -2, -1] + (X["region"] == "east")
    y = signal + rng.normal(size=N) > 0
    # Most batches have no null, some have a few, and one has nothing else.
    X.iloc[-1, 0] = "west"
    is_null = rng.random(X.shape) < 0.2
    is_null[100:400], is_null[:100], is_null[800:] = False, True, False
    return X.mask(is_null).astype({"region": "category"}), y


X, y = applicants()
MODELS = {
    "trees": HistGradientBoostingClassifier(max_iter=10),
    "linear": make_pipeline(
        make_column_transformer(
            (OneHotEncoder(handle_unknown="ignore"), ["region"]),
            remainder=SimpleImputer(),
        ),
        LogisticRegression(),
    ),
}


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("numba")


@pytest.fixture(scope="module")
def spark(cache):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        settings = {
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",  # a short run
            "spark.sql.execution.arrow.maxRecordsPerBatch": "100",
            # The workers start with nothing compiled, as on a new cluster.
            "spark.executorEnv.NUMBA_CACHE_DIR": str(cache),
        }
        with (
            SparkSession.builder.master("local[2]")
            .config(map=settings)
            .getOrCreate() as spark
        ):
            yield spark


@pytest.fixture(scope="module")
def frame(spark):
    """The same rows in Spark's own types, in four partitions of which two are empty."""
    types = int, str, float, int, bool, lambda value: Decimal(f"{value:.2f}")
    rows = [
        [None if pd.isna(cell) else cast(cell) for cast, cell in zip(types, row)]
        for row in X.itertuples()
    ]
    parts = spark.sparkContext.parallelize([rows[:1000], rows[1000:], [], []], 4)
    return spark.createDataFrame(parts.flatMap(list), SCHEMA).cache()


@pytest.fixture(scope="module", params=MODELS)
def manual(request, spark, frame):
    """The variables that the section's code leaves."""
    page = (Path(__file__).parents[1] / "doc" / "scaling.rst").read_text("utf-8")
    section = re.search(r"A Spark DataFrame\n-+\n(.*?)\n---", page, re.DOTALL)[1]
    blocks = re.findall(r"code-block:: python\n((?:\n|    .*\n)+)", section)
    model = MODELS[request.param].fit(X[:-1], y[:-1])
    variables = {"spark": spark, "frame": frame, "model": model, "__name__": "__main__"}
    exec(textwrap.dedent("".join(blocks)), variables)
    assert variables["explainer"].engine_ == request.param
    assert "west" not in variables["sample"]["region"].cat.categories
    return variables


def test_attributions_are_those_on_one_machine(manual, cache):
    found = manual["attributions"].toPandas().set_index("id").sort_index()
    explanation = manual["explainer"].explain(X)
    assert_frame_equal(found, explanation.to_frame(), rtol=0, atol=1e-6)
    margins = manual["model"].decision_function(X)
    assert np.allclose(found.sum(axis=1) + explanation.base_values, margins, atol=1e-5)
    if manual["explainer"].engine_ == "trees":
        assert list(cache.rglob("*.nbc")), "The workers did not compile."


def test_reasons_are_those_on_one_machine(manual):
    found = manual["reasons"].toPandas().sort_values(["id", "rank"], ignore_index=True)
    expected = manual["explainer"].explain(X).top(3, by="negative", export=True)
    expected = expected.rename(columns={"row": "id"})
    assert list(found) == list(expected)
    assert_frame_equal(found.astype(expected.dtypes), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("manual", ["linear"], indirect=True)
def test_a_frame_with_no_rows_gives_none(manual, frame):
    nothing = frame.where("income > 100")
    assert (
        nothing.mapInPandas(manual["to_reasons"], manual["reasons"].schema).count() == 0
    )


@pytest.mark.parametrize("manual", ["linear"], indirect=True)
def test_each_worker_opens_the_explainer_once(manual, frame):
    shared = manual["shared"]

    def stamp(batches):
        for _ in batches:
            # An explainer that was opened again would have lost its stamp.
            own = vars(shared.value).setdefault("stamp", os.urandom(8).hex())
            yield pd.DataFrame({"worker": [os.getpid()], "stamp": [own]})

    runs = [frame.mapInPandas(stamp, "worker int, stamp string") for _ in range(3)]
    stamps = pd.concat([run.toPandas() for run in runs])
    assert 2 <= stamps["worker"].nunique() == stamps["stamp"].nunique() < 6
