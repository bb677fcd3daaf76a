"""From the stored state of an earlier format to the present one."""

from typing import Any

from ._storage import stored_record


def upgraded(attributes: dict[str, Any], version: int) -> dict[str, Any]:
    """An explainer's packed attributes, in the present format."""
    attributes = _from_1(attributes) if version == 1 else attributes
    return _from_2(attributes) if version <= 2 else attributes


def _from_2(attributes: dict[str, Any]) -> dict[str, Any]:
    """Format 3 added parameters, and readers that take a network's logits as scores."""
    if "_calling" in attributes:
        fields = attributes["_calling"]["fields"] | {"opens_frameworks": False}
        attributes = attributes | {"_calling": stored_record("calling", **fields)}
    added = {"offset": None, "select": None} if "engine" in attributes else {}
    return added | attributes


def _from_1(attributes: dict[str, Any]) -> dict[str, Any]:
    """Format 1 kept one dict, and knew neither compositions nor thresholds."""
    attributes = dict(attributes)
    state = attributes.pop("_state", {})
    if "fitted" not in state:
        return attributes
    schema = stored_record("schema", template=None, **state["schema"])
    new: dict[str, Any] = {"_is_fitted": True}
    new["_features"] = stored_record(
        "features",
        schema=schema,
        sample=state["sample"],
        n_text_steps=state["n_text_steps"],
    )
    if "model" in state:
        new["_calling"] = stored_record(
            "calling", opens_deciders=False, **state["model"]
        )
    if "profile" in state:
        kept = {name: state[name] for name in ("profile", "background", "checked")}
        return attributes | new | {"_tables": stored_record("densities", **kept)}

    engine = state["engine"]
    new["_settings"] = stored_record(
        "settings", guessing=1, composes=False, **state["path"], **engine
    )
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
