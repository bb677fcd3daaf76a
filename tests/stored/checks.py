"""What every stored sample is held to."""

import numpy as np
from numpy.testing import assert_allclose, assert_equal

from skcig import IGExplainer
from skcig._inputs import dense
from tests.stored import files

# Recomputed on loading or explaining. All else comes back bit for bit.
_COMPUTED = ("values", "outputs", "base_values")


def stored_as(samples):
    """Each format with the name of each sample that it has."""
    return [
        (version, name)
        for version in files.formats()
        for name, sample in samples.items()
        if version >= sample.since
    ]


def check_whole(stored, sample, given, atol, but=()):
    """It answers all that it answered when it was stored."""
    now = files.answers(stored, sample)
    for key in given.keys() - {"parameters", *but}:
        if key in _COMPUTED:
            allowed = atol
            if key == "values" and hasattr(stored, "engine_"):
                # An approximate route need only agree within its stated errors.
                variances = np.atleast_2d(_variances(stored.explain(sample.rows)))
                allowed += 3 * np.sqrt(variances.sum(axis=1).max())
            assert_allclose(now[key], given[key], atol=allowed, rtol=0, err_msg=key)
        else:
            assert_equal(now[key], given[key], err_msg=key)
    for key, value in given.get("parameters", {}).items():
        assert_equal(now["parameters"][key], value, err_msg=key)


def check_todays_paths(stored, sample, model, atol):
    """Its values are those of fresh explainers, one for each of its baselines."""
    settings = {key: getattr(stored, key) for key in ("target", "output", "smoothing")}
    explanation = stored.explain(sample.rows)
    values, variances = 0, _variances(explanation)
    for k, weight in enumerate(stored.baseline_weights_):
        fresh = IGExplainer(model, baseline=stored.baselines_[k : k + 1], **settings)
        path = fresh.fit(sample.X).explain(sample.rows)
        values = values + weight * path.values
        variances = variances + weight**2 * _variances(path)
    # Only an engine that samples has standard errors. The others agree to rounding.
    allowed = atol + 3 * np.sqrt(np.sum(variances))
    assert np.linalg.norm(explanation.values - values) <= allowed


def _variances(explanation):
    errors = explanation.std_errors
    return 0 if errors is None else dense(errors) ** 2
