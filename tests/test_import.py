import os
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import skcig

HEAVY = ["numba", "treelite", "matplotlib", "torch", "shap", "xgboost", "lightgbm"]
HEAVY += ["jax", "keras", "skorch", "jinja2"]

SCRIPT = f"""
import sys
import skcig
from sklearn.linear_model import Ridge

X = [[0.0, 1.0], [1.0, 0.0], [2.0, 2.0], [3.0, 1.0]]
skcig.CIGExplainer(Ridge()).fit(X, [0, 1, 2, 3]).explain(X)
print([name for name in {HEAVY} if name in sys.modules])

import doubling
print(doubling.double(21))
"""

KERNEL = """
from skcig._jit import jit

@jit()
def double(x):
    return 2 * x
"""

CALLER = """
from skcig._jit import jit
from skcig._engines.helper import double

@jit()
def odd(x):
    return double(x) + 1
"""

CALL = "from skcig import odd; print(odd(2), odd.stats.cache_hits.total())"


def run(script, folder, home, **settings):
    """The words that a new process prints, for a user with this home folder."""
    environment = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"}
    environment |= {"HOME": str(home), "XDG_CACHE_HOME": str(home), **settings}
    result = subprocess.run(
        [sys.executable, "-B", "-c", script],
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


def test_a_linear_model_loads_nothing_heavy_and_compiling_needs_no_cache(tmp_path):
    (tmp_path / "doubling.py").write_text(KERNEL)
    # A file in the way stops even root from making either cache folder.
    (tmp_path / "__pycache__").touch()
    blocked = str(tmp_path / "__pycache__")
    assert run(SCRIPT, tmp_path, home=blocked) == ["[]", "42"]


@pytest.fixture
def site(tmp_path):
    """An installed package of one kernel, and of a helper in another file."""
    package = tmp_path / "site" / "skcig"
    (package / "_engines").mkdir(parents=True)
    shutil.copy(Path(skcig.__file__).with_name("_jit.py"), package)
    (package / "__init__.py").write_text(CALLER)
    (package / "_engines" / "helper.py").write_text(KERNEL)
    return package.parent


def test_the_cache_lies_outside_the_package_and_follows_its_sources(site, tmp_path):
    home, installed = tmp_path / "home", set(site.rglob("*"))
    assert run(CALL, site, home) == ["5", "0"]
    assert run(CALL, site, home) == ["5", "1"]
    n_cached = len(list(home.rglob("*.nbc")))

    helper = site / "skcig" / "_engines" / "helper.py"
    helper.write_text(KERNEL.replace("2 * x", "3 * x"))
    assert run(CALL, site, home) == ["7", "0"]
    assert len(list(home.rglob("*.nbc"))) == n_cached  # the stale code is gone
    assert set(site.rglob("*")) == installed


def test_an_edit_far_from_any_kernel_keeps_the_cache(site, tmp_path):
    run(CALL, site, tmp_path / "home")
    (site / "skcig" / "plot.py").write_text("COLOUR = 'red'")
    assert run(CALL, site, tmp_path / "home") == ["5", "1"]


def test_numbas_own_setting_moves_the_cache(site, tmp_path):
    home, chosen = tmp_path / "home", tmp_path / "chosen"
    run(CALL, site, home, NUMBA_CACHE_DIR=str(chosen))
    assert list(chosen.rglob("*.nbc"))
    assert not list(home.rglob("*.nbc"))


def test_other_libraries_keep_numbas_own_cache(site, tmp_path):
    (site / "other.py").write_text(
        "import numba\nf = numba.njit(cache=True)(lambda: 1)"
    )
    run("import skcig, other; other.f()", site, tmp_path / "home")
    assert list(site.glob("__pycache__/other.*.nbc"))


MODELS = """
import warnings
import numpy as np
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.neural_network import MLPClassifier
from skcig import DFAXExplainer, IGExplainer

warnings.simplefilter("error", RuntimeWarning)
X = np.random.default_rng(0).integers(4, size=(60, 3)).astype(float)  # with ties
y = X[:, 0] * X[:, 1] > X[:, 2]
values = []

def explain(model, engine, output):
    explainer = IGExplainer(model.fit(X, y), baseline=X[:30], output=output).fit(X)
    values.append(explainer.explain(X[-3:]).values)
    assert explainer.engine_ == engine

for activation in ("relu", "tanh"):
    network = MLPClassifier((24, 24), activation=activation, max_iter=5, random_state=0)
    explain(network, "network", "margin")
    explain(network, "network", "probability")
trees = GradientBoostingClassifier(n_estimators=3, random_state=0)
explain(trees, "trees", "margin")
"""

MORE_MODELS = """
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

explain(trees, "trees", "probability")
explain(make_pipeline(PolynomialFeatures(), trees), "composed", "margin")
for kernel in ("gaussian", "sinne"):
    values.append(DFAXExplainer(kernel=kernel).fit(X, y).explain(X[-3:]).values)
"""

# Numba itself needs its internals, so they are hidden only from skcig.
WITHOUT_INTERNALS = """
import builtins

def guarded(name, globals=None, *args, usual=builtins.__import__, **kwargs):
    is_ours = (globals or {}).get("__name__", "").startswith("skcig")
    if is_ours and name.startswith("numba.") and name != "numba.extending":
        raise ImportError(name)
    return usual(name, globals, *args, **kwargs)

builtins.__import__ = guarded
"""


def assert_gives_the_usual_values(script, tmp_path, before="", **settings):
    usual = {}
    with warnings.catch_warnings():
        exec(script, usual)
    after = """
from skcig._engines.lanes import has_lanes
assert not has_lanes()
print(*np.ravel(values))
"""
    printed = run(before + script + after, tmp_path, tmp_path / "home", **settings)
    assert_allclose(np.array(printed, float), np.ravel(usual["values"]), atol=1e-6)
    assert not list(tmp_path.rglob("*.nbc"))


def test_the_numbers_are_the_same_with_the_jit_off(tmp_path):
    assert_gives_the_usual_values(MODELS + MORE_MODELS, tmp_path, NUMBA_DISABLE_JIT="1")


def test_the_numbers_are_the_same_if_numbas_internals_are_gone(tmp_path):
    assert_gives_the_usual_values(MODELS, tmp_path, before=WITHOUT_INTERNALS)
