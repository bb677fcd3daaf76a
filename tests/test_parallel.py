"""Threads, progress, interruptions, and a Dask cluster on the loopback address."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from joblib import parallel_config
from numpy.testing import assert_allclose
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

from skcig import CIGExplainer, DFAXExplainer
from tests.datasets import credit
from tests.pipelines import credit_logistic

X = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=list("abc"))


@pytest.mark.filterwarnings("ignore:The attributions are approximate")  # 4 baselines
@pytest.mark.parametrize("engine", ["trees", "blackbox"])
def test_one_explainer_serves_several_threads(engine):
    X, y = credit()
    model = HistGradientBoostingClassifier(max_iter=5).fit(X, y)
    explainer = CIGExplainer(model, engine=engine, n_baselines=4, n_steps=8).fit(X)
    # Each batch brings a level of its own.
    batches = [X.iloc[i : i + 2].assign(Job=f"new {i}") for i in range(4)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(explainer.transform, batches))
    for batch, result in zip(batches, results):
        assert_allclose(result, explainer.transform(batch))


@pytest.mark.parametrize("n_jobs", [None, 2])
@pytest.mark.parametrize("error", [KeyboardInterrupt, RuntimeError])
def test_an_interrupted_call_leaves_the_explainer_usable(error, n_jobs):
    armed = []

    def function(X):
        if armed and len(X) > 1000:
            raise error
        return X["a"] * X["b"]

    explainer = CIGExplainer(function, n_jobs=n_jobs).fit(X)
    expected = explainer.transform(X.iloc[:20])
    armed.append(True)
    with pytest.raises(error):
        explainer.transform(X.iloc[:20])
    armed.clear()
    assert_allclose(explainer.transform(X.iloc[:20]), expected)


@pytest.mark.parametrize("n_jobs", [None, 2])
def test_verbose_shows_a_bar(n_jobs, capsys):
    rows = credit()[0].iloc[:200]
    explainer = CIGExplainer(credit_logistic(), n_jobs=n_jobs).fit(rows)
    quiet = explainer.transform(rows)
    assert not capsys.readouterr().err
    assert_allclose(explainer.set_params(verbose=True).transform(rows), quiet)
    assert "200/200" in capsys.readouterr().err


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


def dying_model(marker):
    """A model that, the first time a worker calls it in earnest, ends that worker."""
    home = os.getpid()

    def function(X):
        if os.getpid() != home and len(X) > 1000:
            try:
                marker.touch(exist_ok=False)
            except FileExistsError:
                pass
            else:
                os._exit(1)  # its nanny restarts it
        return X["a"] * X["b"] + np.sin(X["c"])

    return function


def test_the_dask_backend_survives_a_restarted_worker(client, tmp_path):
    explainer = CIGExplainer(dying_model(tmp_path / "died"), n_baselines=8).fit(X)
    expected = explainer.transform(X)
    with parallel_config(backend="dask"):
        values = explainer.transform(X)
    assert (tmp_path / "died").exists()
    assert_allclose(values, expected)


def test_map_partitions_survives_a_restarted_worker(client, tmp_path):
    explainer = CIGExplainer(dying_model(tmp_path / "died"), n_baselines=8)
    explainer.set_output(transform="pandas").fit(X)
    frame = dd.from_pandas(X, npartitions=4)
    values = frame.map_partitions(explainer.transform, meta=X.iloc[:0]).compute()
    assert (tmp_path / "died").exists()
    assert_allclose(values, explainer.transform(X))


def test_the_model_travels_once_to_each_worker(client, tmp_path):
    class Counted(LogisticRegression):
        def __setstate__(self, state):
            (tmp_path / f"{os.getpid()}-{time.monotonic_ns()}").touch()
            super().__setstate__(state)

    client.wait_for_workers(2)
    model = Counted().fit(X, X["a"] > X["b"])
    for explainer in (CIGExplainer(model), DFAXExplainer(model)):
        expected = explainer.fit(X).transform(X)
        with parallel_config(backend="dask"):
            assert_allclose(explainer.set_params(verbose=True).transform(X), expected)
    arrivals = [
        f for f in tmp_path.iterdir() if not f.name.startswith(f"{os.getpid()}-")
    ]
    assert len(arrivals) == 2 * 2
