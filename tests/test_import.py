import os
import subprocess
import sys

HEAVY = ["numba", "treelite", "matplotlib", "torch", "shap", "xgboost", "lightgbm"]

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


def test_a_linear_model_loads_nothing_heavy_and_compiling_needs_no_cache(tmp_path):
    (tmp_path / "doubling.py").write_text(KERNEL)
    # A file in the way stops even root from making either cache folder.
    (tmp_path / "__pycache__").touch()
    blocked = str(tmp_path / "__pycache__")
    environment = os.environ | {"HOME": blocked, "XDG_CACHE_HOME": blocked}
    environment.pop("NUMBA_CACHE_DIR", None)
    result = subprocess.run(
        [sys.executable, "-c", SCRIPT],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert result.stdout.split() == ["[]", "42"], result.stderr
