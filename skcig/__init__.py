"""scikit-learn estimators that explain a model's predictions."""

from skcig._explanation import Explanation

__all__ = ["Explanation"]
