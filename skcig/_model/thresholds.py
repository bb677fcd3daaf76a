"""The score at which a binary classifier changes its label."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.model_selection import TunedThresholdClassifierCV
from sklearn.multioutput import ClassifierChain, MultiOutputClassifier

from .._types import Array
from .anatomy import THRESHOLDS, Anatomy
from .boosters import booster_library


def decision_threshold(
    anatomy: Anatomy, classes: NDArray[Any]
) -> tuple[float | None, bool]:
    """The second class's threshold, if one was set; and whether it is a probability."""
    wrapper = anatomy.deciders[0][1] if anatomy.deciders else anatomy.final
    if booster_library(wrapper) == "catboost":
        return wrapper.get_probability_threshold(), True
    if not isinstance(wrapper, THRESHOLDS):
        return None, True
    is_probability = wrapper.response_method == "predict_proba" or (
        wrapper.response_method == "auto" and hasattr(wrapper, "predict_proba")
    )
    if isinstance(wrapper, TunedThresholdClassifierCV):
        # No public attribute says which class the scorer takes as positive.
        threshold = wrapper.best_threshold_
        positive = wrapper._curve_scorer._get_pos_label()
    else:
        threshold, positive = wrapper.threshold, wrapper.pos_label
    if isinstance(threshold, str):
        threshold = 0.5 * is_probability
    if positive is not None and positive == classes[0]:
        threshold = is_probability - threshold
    return float(threshold), is_probability


def label_thresholds(anatomy: Anatomy, n_labels: int) -> Array:
    """The probability above which each label of a multi-label classifier is given."""
    model, thresholds = anatomy.final, np.full(n_labels, 0.5)
    if not isinstance(model, MultiOutputClassifier | ClassifierChain):
        return thresholds
    for j, member in zip(getattr(model, "order_", range(n_labels)), model.estimators_):
        own, is_probability = decision_threshold(Anatomy.of(member), member.classes_)
        if not is_probability:
            raise ValueError(
                f"neutral='threshold' cannot be placed: the threshold of output {j} is "
                "not a probability. Give neutral as a probability for each output."
            )
        if own is not None:
            thresholds[j] = own
    return thresholds
