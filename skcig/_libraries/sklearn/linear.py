"""scikit-learn's linear models, whatever their loss."""

from typing import Any

import numpy as np

from ..._engines.linear import LinearEngine
from ..._types import issparse

_FAMILIES = tuple(
    f"sklearn.{name}"
    for name in ("linear_model", "svm", "discriminant_analysis", "cross_decomposition")
)


def read(model: Any, X: Any) -> LinearEngine | None:
    """The engine for a linear model, still without its intercept; else None."""
    if type(model).__name__ == "RANSACRegressor":
        model = model.estimator_
    known = any(base.__module__.startswith(_FAMILIES) for base in type(model).__mro__)
    pairwise = hasattr(model, "support_") and len(getattr(model, "classes_", ())) > 2
    if not known or pairwise or not hasattr(model, "coef_"):
        return None
    coef = model.coef_.toarray() if issparse(model.coef_) else model.coef_
    coef = np.array(coef, dtype=np.float64, ndmin=2).T
    return LinearEngine(coef, np.zeros(coef.shape[1]))
