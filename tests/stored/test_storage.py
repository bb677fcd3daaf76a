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
from tests.datasets import ames, credit
from tests.pipelines import ames_network, credit_logistic
from tests.stored import files, samples
from tests.stored.checks import check_todays_paths, check_whole, stored_as
from tests.stored.samples import SAMPLES

ROUNDING = 1e-8
PLAIN = ["cig", "ig", "dfax", "sinne", "explanation"]  # with no estimator inside

# These may give other values than they gave, though for the same outputs.
MOVED = {
    (1, "logarithms"): "the path was straight before the user's step, not after it",
    (1, "threshold"): "a threshold wrapper was a black box, where categories flip",
    (1, "vote"): "a vote was a black box, and now each member has its own path",
    (2, "vote"): "its tree's jumps shared segments with other changes",
    (3, "vote"): "its tree's jumps shared segments with other changes",
    (3, "ratings"): "a multinomial logit was a black box, and is now exact",
}


def load(version, name):
    is_older = parse_version(sklearn.__version__) < parse_version("1.9")
    if is_older and name in ("threshold", "vote"):
        pytest.skip("older scikit-learn trains another LDA than the one explained")
    return files.load(version, name, SAMPLES[name])


def test_every_earlier_format_has_samples():
    assert set(files.formats()) >= set(range(1, _storage.FORMAT))


@pytest.mark.parametrize(("version", "name"), stored_as(SAMPLES))
def test_a_sample_opens_whole(version, name):
    stored, given = load(version, name), files.load_answers(version, name)
    but = ["values"] if (version, name) in MOVED else []
    if version == 3 and name.startswith("ratings"):  # numbered from 0, and rated from 1
        given |= {key: [k + 1 for k in given[key]] for key in ("classes_", "targets")}
        given["parameters"]["target"] += 1
    for twin in (stored, copy.deepcopy(stored)):
        check_whole(twin, SAMPLES[name], given, ROUNDING, but)


@pytest.mark.parametrize(("version", "name"), MOVED)
def test_a_sample_that_moved_follows_todays_paths(version, name):
    sample = SAMPLES[name]
    check_todays_paths(load(version, name), sample, sample.model, ROUNDING)


@pytest.mark.parametrize("version", files.formats())
def test_a_stored_cig_explainer_is_whole(version):
    explainer = files.load(version, "cig", SAMPLES["cig"])
    X, weights = samples.HOUSES, explainer.baseline_weights_
    north = (explainer.baselines_["town"] == "north").to_numpy()
    base = weights[north] @ samples.terms(explainer.baselines_)[north]
    assert_allclose(
        explainer.transform(X).iloc[0], samples.terms(X)[0] - base, atol=1e-12
    )
    assert_allclose(
        explainer.neutral_, pd.Series(samples.price(X)).groupby(X["town"]).mean()
    )
    assert list(explainer.diagnostics_.index) == ["north", "south"]
    assert isinstance(explainer.transform(X), pd.DataFrame)
    assert explainer.score(X) < 0


@pytest.mark.parametrize("version", [v for v in files.formats() if v >= 3])
def test_a_stored_change_still_knows_the_rows_before(version):
    fresh = SAMPLES["change"].make(SAMPLES["change"].model)
    assert load(version, "change")._repr_html_() == fresh._repr_html_()


@pytest.mark.parametrize("name", PLAIN)
def test_a_pickle_names_no_private_class(name):
    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    modules = set()
    Recorder(io.BytesIO(pickle.dumps(SAMPLES[name].make(None)))).load()
    others = {module for module in modules if not module.startswith("numpy")}
    assert others <= {"skcig", "tests.stored.samples"}


@pytest.mark.parametrize("name", PLAIN)
def test_a_newer_format_is_refused(name):
    sample = SAMPLES[name].make(None)
    state = sample.__getstate__() | {"format": _storage.FORMAT + 1}
    with pytest.raises(ValueError, match="Upgrade skcig"):
        object.__new__(type(sample)).__setstate__(state)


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
