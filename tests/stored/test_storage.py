import copy
import io
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.utils.fixes import parse_version

from skcig import CIGExplainer, _storage
from skcig._inputs import dense
from tests.datasets import ames, credit
from tests.pipelines import ames_network, credit_logistic
from tests.stored import models, samples

SAMPLES = samples.make()


@pytest.fixture(params=range(1, _storage.FORMAT + 1), ids="format{}".format)
def stored(request):
    def load(name):
        path = samples.FOLDER / f"format{request.param}_{name}.pickle"
        return pickle.loads(path.read_bytes())

    return load


@pytest.mark.parametrize("name", ["cig", "ig", "dfax", "sinne"])
def test_a_stored_explainer_gives_the_numbers_it_gave(stored, name):
    explainer, values = stored(name)
    assert_allclose(explainer.transform(samples.X), values, atol=1e-12)
    assert explainer.get_params().keys() == SAMPLES[name].get_params().keys()
    assert list(explainer.feature_names_in_) == list(samples.X)


@pytest.mark.parametrize("name", models.NAMES)
@pytest.mark.parametrize("version", range(1, _storage.FORMAT + 1))
def test_a_stored_explainer_keeps_its_engine_path_and_smoothing(version, name):
    is_older = parse_version(sklearn.__version__) < parse_version("1.9")
    if is_older and name in ("threshold", "vote"):
        pytest.skip("older scikit-learn trains another LDA than the one explained")
    explainer, values, outputs = models.load(version, name)
    engine = explainer.engine_
    for twin in (explainer, copy.deepcopy(explainer)):
        explanation = twin.explain(models.rows(name))
        assert_allclose(dense(explanation.values), values, atol=1e-8)
        assert_allclose(explanation.outputs, outputs, atol=1e-8)
        assert twin.engine_ == engine


def test_a_stored_cig_explainer_is_whole(stored):
    explainer, values = stored("cig")
    X, weights = samples.X, explainer.baseline_weights_
    north = (explainer.baselines_["town"] == "north").to_numpy()
    base = weights[north] @ samples.terms(explainer.baselines_)[north]
    assert_allclose(values[0], samples.terms(X)[0] - base, atol=1e-12)
    assert_allclose(
        explainer.neutral_, pd.Series(samples.price(X)).groupby(X["town"]).mean()
    )
    assert list(explainer.diagnostics_.index) == ["north", "south"]
    assert isinstance(explainer.transform(X), pd.DataFrame)
    assert explainer.score(X) < 0


def test_a_stored_explanation_is_whole(stored):
    explanation, values = stored("explanation")
    assert_array_equal(explanation.values, values)
    assert_allclose(explanation.outputs, samples.price(samples.X)[:4])
    pd.testing.assert_frame_equal(
        explanation.data,
        samples.X.iloc[:4],
        check_dtype=False,
        check_categorical=False,
        check_column_type=False,
    )


@pytest.mark.parametrize("name", SAMPLES)
def test_a_pickle_names_no_private_class(name):
    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    modules = set()
    Recorder(io.BytesIO(pickle.dumps(SAMPLES[name]))).load()
    others = {module for module in modules if not module.startswith("numpy")}
    assert others <= {"skcig", "tests.stored.samples"}


@pytest.mark.parametrize("name", SAMPLES)
def test_a_newer_format_is_refused(name):
    state = SAMPLES[name].__getstate__() | {"format": _storage.FORMAT + 1}
    with pytest.raises(ValueError, match="Upgrade skcig"):
        object.__new__(type(SAMPLES[name])).__setstate__(state)


@pytest.mark.parametrize("engine", ["linear", "network", "trees"])
def test_engines_are_rebuilt_on_loading(engine, tmp_path):
    X, y = ames() if engine == "network" else credit()
    model = {
        "linear": credit_logistic,
        "network": ames_network,
        "trees": lambda: HistGradientBoostingClassifier(max_iter=5).fit(X, y),
    }[engine]()
    explainer = CIGExplainer(model).fit(X)
    expected = explainer.transform(X.iloc[:5])
    explainer.set_params(
        output="margin", engine="blackbox"
    )  # applies from the next fit
    joblib.dump(explainer, tmp_path / "explainer")
    for twin in (joblib.load(tmp_path / "explainer", "r"), copy.deepcopy(explainer)):
        assert_allclose(twin.transform(X.iloc[:5]), expected, atol=1e-12)
        pd.testing.assert_frame_equal(twin.baselines_, explainer.baselines_)


def test_frames_come_back_with_their_dtypes():
    frame = pd.DataFrame(
        {
            "ordered": pd.Categorical([2, None, 1], [2, 1], ordered=True),
            "bins": pd.cut([1, 2, 3], 2),
            "text": ["a", np.nan, "b"],
            "objects": np.array(["a", None, 1], dtype=object),
            "zoned": pd.date_range("2020", periods=3, tz="Asia/Tokyo"),
            "period": pd.period_range("2020", periods=3, freq="M"),
            "span": pd.to_timedelta([1, 2, None], unit="D"),
            7: np.float32([1, 2, 3]),
        }
    ).set_axis(
        pd.MultiIndex.from_arrays([["x", "x", "y"], [1, 1, 2]], names=["a", "b"])
    )
    pd.testing.assert_frame_equal(_storage.unpack(_storage.pack(frame)), frame)
    matrix = sparse.csr_matrix(np.eye(3))
    twin = _storage.unpack(_storage.pack(matrix))
    assert type(twin) is type(matrix)
    assert_array_equal(twin.toarray(), np.eye(3))
