"""What a Hugging Face model's outputs are."""

from collections import Counter
from typing import Any

import numpy as np
import torch
from scipy.special import expit

from ..._model.changes import stale_error
from ..._model.predictor import Call, Predictor
from ..torch.modules import placement, problem_types


def eps_of(module: Any) -> float:
    """The machine epsilon of its outputs, which are never finer than singles."""
    return max(torch.finfo(d).eps for d in (placement(module)[1], torch.float32))


def labels_in(transformer: Any) -> Any:
    """Its classes. ImageNet has two called "crane": the second is "crane (2)"."""
    labels, names = transformer.config.id2label, []
    uses: Counter[str] = Counter()
    for label in (labels[i] for i in range(len(labels))):
        uses[label] += 1
        names.append(label if uses[label] == 1 else f"{label} ({uses[label]})")
    return np.array(names, dtype=object)


def check_labels(classes: Any, transformer: Any) -> None:
    """Other names for its classes change none of its outputs, yet what they mean."""
    if not np.array_equal(classes, labels_in(transformer)):
        raise stale_error()


def predictor_of_labels(
    classes: Any, outputs: Call, logits: Call, X: Any, module: Any
) -> Predictor:
    """The user's call may take a softmax of the logits, sigmoids, or nothing."""
    own, eps = outputs(X), eps_of(module)
    common: dict[str, Any] = {
        "label": lambda X: classes[outputs(X).argmax(axis=1)],
        "margin": logits,
        "precision": eps,
    }
    if np.allclose(own, logits(X), rtol=2 * eps, atol=1e-4):
        if "regression" in problem_types(module, len(classes)) and len(classes) > 1:
            common["label"] = None  # the largest of several quantities is no choice
        return Predictor(classes, value=outputs, **common)
    exclusive = len(classes) > 1 and np.allclose(own.sum(axis=1), 1)
    if "multi_label_classification" in problem_types(module, len(classes)):
        exclusive &= not np.allclose(own, expit(logits(X)))  # a sum of 1 is chance
    return Predictor(classes, probability=outputs, exclusive=exclusive, **common)
