"""From the stored state of an earlier format to the present one.

A migration converts data and nothing else. The explainer keeps its parameters, its
baselines and weights, and the quantity that it explains; and runs on today's code.
"""

from numbers import Integral
from typing import Any

import numpy as np

from ._model.anatomy import Anatomy
from ._model.library import library_of
from ._model.outputs import untransformed
from ._storage import pack, stored_record, unpack

Packed = dict[str, Any]


def upgraded(attributes: Packed, version: int) -> Packed:
    """An explainer's packed attributes, in the present format."""
    for migrate in (_from_1, _from_2, _from_3)[version - 1 :]:
        attributes = migrate(attributes)
    return attributes


def _from_3(attributes: Packed) -> Packed:
    """Format 4 dropped the settings that pinned a route, and renamed others."""
    new = dict(attributes)
    engine = new.pop("engine_", None)
    if "engine" in new:
        new |= {"tol": 0.02, "expand": None}
    if "baseline" in new:  # its reference holds nothing fixed until the next fit
        new["fixed"] = "auto"
    if "_is_fitted" not in new:
        return new
    if "_features" not in new:  # a pipeline of words, which stored nothing of its own
        texts = np.array(["a", "so it is"], dtype=object)
        schema = stored_record("schema", template=texts[:0], row_shape=())
        output = _output(new["output"], has_two_logits=len(new["classes_"]) == 2)
        settings = {"output": output, "n_steps": new["n_steps"]}
        return new | {
            "_features": stored_record("features", schema=schema, sample=texts),
            "_calling": stored_record("calling", transform_output="default"),
            "_settings": stored_record("settings", categorical=[False], **settings),
        }
    features = new["_features"]["fields"]
    schema = _edited(features["schema"], drop=["restores", "names_axes"])
    new["_features"] = _edited(new["_features"], schema=schema)
    if "_calling" in new:
        calling = new["_calling"]["fields"]
        # What was explained as a value stays one, though it is now known to classify.
        has_predict = hasattr(new["estimator_"], "predict")
        is_unsaid = calling.get("returns", "auto") == "auto"
        is_value = has_predict and is_unsaid and "classes_" not in new
        new["_calling"] = _edited(
            new["_calling"],
            drop=["restores", "strips", "opens_deciders", "opens_frameworks"],
            needs_original_dtypes=calling.get("restores", False),
            needs_array=calling.get("strips", True),
            returns="value" if is_value else calling.get("returns", "auto"),
            offset=None if calling.get("offset") is None else [calling["offset"]],
            finds_labels=False,  # any network's logits were those of a softmax
        )
    if "_settings" in new:
        old, scores = new["_settings"]["fields"], new["_reference"]["fields"]["scores"]
        # Smoothing had no effect where the stored scores were not probabilities.
        was_smoothed = 0 <= scores.min() <= scores.max() <= 1 + 1e-6
        is_binary = len(new.get("classes_", ())) == scores.shape[1] == 2
        are_shares = was_smoothed and np.allclose(scores.sum(axis=1), 1, atol=1e-3)
        has_two_logits = is_binary and not are_shares
        new["_settings"] = _edited(
            new["_settings"],
            drop=["guessing", "composes", "witnesses"],
            smoothing=old.get("smoothing", 0.0) * was_smoothed,
            counterexamples=old.get("witnesses"),
            was_read=engine != "blackbox",
            output=_output(old.get("output", "auto"), has_two_logits),
        )
        new |= _neutral_of_target(new)
    if "_tables" in new and (mean := new["_tables"]["fields"].get("mean")) is not None:
        new["_tables"] = _edited(new["_tables"], mean=_as_prediction(mean, new))
    return new | _labelled(new)


def _labelled(attributes: Packed) -> Packed:
    """Some models' classes were numbered, and now have their own labels."""
    labels = library_of(attributes["estimator_"]).class_labels()
    if labels is None or "classes_" not in attributes:
        return {}
    new, target = {"classes_": labels[attributes["classes_"]]}, attributes["target"]
    if isinstance(target, Integral):
        new["target"] = labels.tolist()[int(target)]
    if "_tables" in attributes:
        profile = attributes["_tables"]["fields"]["profile"]
        profile = profile | {"classes": labels[profile["classes"]]}
        new["_tables"] = _edited(attributes["_tables"], profile=profile)
    return new


def _output(output: str, has_two_logits: bool) -> str:
    """The margin of two logits was their difference, which is the log-odds."""
    return "auto" if output == "margin" and has_two_logits else output


def _neutral_of_target(attributes: Packed) -> Packed:
    """One probability was that of the second class, and is now the target's."""
    classes, target = attributes.get("classes_", ()), attributes["target"]
    is_probability = len(attributes["_reference"]["fields"]["neutral"][0]) == 2
    is_first = len(classes) == 2 and np.ndim(target) == 0 and target == classes[0]
    if "neutral_" not in attributes or not (is_probability and is_first):
        return {}
    table, neutral = unpack(attributes["diagnostics_"]), attributes["neutral"]
    if table["neutral_reached"].dtype == object:  # two decision values
        return {}
    names = ["neutral_asked", "neutral_reached"]
    table[names] = 1 - table[names]
    is_one = not isinstance(neutral, str) and np.size(neutral) == 1
    return {
        "neutral": 1 - float(np.ravel(neutral)[0]) if is_one else neutral,
        "neutral_": pack(1 - unpack(attributes["neutral_"])),
        "diagnostics_": pack(table),
    }


def _as_prediction(mean: float, attributes: Packed) -> float:
    """DFAX split the rows of a model with a target transform before its inverse."""
    transforms = Anatomy.of(attributes["estimator_"]).target_transforms
    n_outputs = getattr(transforms[0], "n_features_in_", 1) if transforms else 1
    output = attributes["_tables"]["fields"].get("output") or 0
    width = max(n_outputs, output + 1)
    return float(untransformed(np.full((1, width), mean), transforms)[0, output])


def _edited(record: Packed, drop: Any = (), **changes: Any) -> Packed:
    kept = {name: v for name, v in record["fields"].items() if name not in drop}
    return stored_record(record["name"], **kept | changes)


def _from_2(attributes: Packed) -> Packed:
    """Format 3 added two parameters to the explainers that have an engine."""
    added = {"offset": None, "select": None} if "engine" in attributes else {}
    return added | attributes


def _from_1(attributes: Packed) -> Packed:
    """Format 1 kept all that was learned in one dict."""
    attributes = dict(attributes)
    state = attributes.pop("_state", {})
    if "fitted" not in state:
        return attributes
    template = pack(unpack(state["sample"])[:0].copy())
    schema = stored_record("schema", template=template, **state["schema"])
    new: Packed = {"_is_fitted": True}
    new["_features"] = stored_record(
        "features",
        schema=schema,
        sample=state["sample"],
        n_text_steps=state["n_text_steps"],
    )
    if "model" in state:
        new["_calling"] = stored_record("calling", **state["model"])
    if "profile" in state:
        kept = {name: state[name] for name in ("profile", "background", "checked")}
        return attributes | new | {"_tables": stored_record("densities", **kept)}

    new["_settings"] = stored_record("settings", **state["path"], **state["engine"])
    sampling = state.get("sampling")
    new["_reference"] = stored_record(
        "reference",
        context=stored_record("context", **state["context"]),
        groups=state["baseline_groups"],
        scores=state["baseline_scores"],
        neutral=state["neutral"],
        moved=state["moved"],
        sampling=sampling and stored_record("sampling", **sampling),
    )
    if "training" in state:
        new["_training"] = stored_record(
            "training", reached=state["reached"], **state["training"]
        )
    return attributes | new
