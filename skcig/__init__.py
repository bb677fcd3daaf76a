"""scikit-learn estimators that explain a model's predictions."""
