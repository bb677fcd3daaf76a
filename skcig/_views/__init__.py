"""The contents of an explanation, as cells, labels, HTML and shap objects."""
