import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import skcig

HEAVY = ["numba", "treelite", "matplotlib", "torch", "shap", "xgboost", "lightgbm"]
HEAVY += ["jax", "keras", "skorch"]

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
