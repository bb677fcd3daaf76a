"""scikit-learn's own checks, for the explainers that integrate along paths."""

import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.utils import estimator_checks
from sklearn.utils.estimator_checks import parametrize_with_checks

from skcig import CIGExplainer, IGExplainer

# The checks' data is tiny, and has classes that never come near neutral.
pytestmark = pytest.mark.filterwarnings("ignore::skcig.NeutralityWarning")

EXPLAINERS = [
    explainer(model)
    for explainer in (CIGExplainer, IGExplainer)
    for model in (Ridge(), LogisticRegression())
]


@parametrize_with_checks(EXPLAINERS)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore:X (has|does not have valid) feature names")
@pytest.mark.parametrize("explainer", EXPLAINERS, ids=repr)
@pytest.mark.parametrize(
    "check",
    [
        "check_dataframe_column_names_consistency",
        "check_get_feature_names_out_error",
        "check_transformer_get_feature_names_out",
        "check_transformer_get_feature_names_out_pandas",
        "check_set_output_transform",
        "check_set_output_transform_pandas",
        "check_global_output_transform_pandas",
        "check_set_output_transform_polars",
        "check_global_set_output_transform_polars",
    ],
)
def test_checks_left_out_of_the_default_suite(explainer, check):
    getattr(estimator_checks, check)(type(explainer).__name__, explainer)
