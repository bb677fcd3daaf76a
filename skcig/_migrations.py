"""From the stored state of an earlier format to the present one.

A migration converts data and nothing else. The explainer keeps its parameters, its
baselines and weights, and the quantity that it explains; and runs on today's code.
"""

from typing import Any

import numpy as np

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
    if "_is_fitted" not in new:
        return new
    if "_features" not in new:  # a pipeline of words, which stored nothing of its own
        texts = np.array(["a", "so it is"], dtype=object)
        schema = stored_record("schema", template=texts[:0], row_shape=())
        settings = {"output": new["output"], "n_steps": new["n_steps"]}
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
        new["_calling"] = _edited(
            new["_calling"],
            drop=["restores", "strips", "opens_deciders", "opens_frameworks"],
            needs_original_dtypes=calling.get("restores", False),
            needs_array=calling.get("strips", True),
        )
    if "_settings" in new:
        old, scores = new["_settings"]["fields"], new["_reference"]["fields"]["scores"]
        # Smoothing had no effect where the stored scores were not probabilities.
        was_smoothed = 0 <= scores.min() <= scores.max() <= 1 + 1e-6
        new["_settings"] = _edited(
            new["_settings"],
            drop=["guessing", "composes", "witnesses"],
            smoothing=old.get("smoothing", 0.0) * was_smoothed,
            counterexamples=old.get("witnesses"),
            was_read=engine != "blackbox",
        )
    return new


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
