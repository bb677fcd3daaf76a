"""Reading a second model so that it explains the same quantity as a first."""

from dataclasses import replace
from typing import Any

import numpy as np

from .._explanation._scales import check_same_link
from .._inputs import sample_rows, take_columns
from .._inputs.labels import displaced
from .._inputs.mixing import stack_rows
from .._model.features import Features
from .._model.fitted import Calling, FittedModel
from .._model.forms import in_its_form
from .._model.predictions import has_bounded_margins
from .._model.readouts import Probabilistic, SeveralOutputs
from .._model.replaced import numbers_of
from .._types import Indices, Table
from .._warnings import warn
from .attributor import Reference
from .choosing import choose_route
from .route import Route


def output_of(route: Route) -> str:
    """The value of ``output`` that means this route's quantity for any model."""
    has_logits = isinstance(route.readout, Probabilistic | SeveralOutputs)
    return (
        "logit"
        if has_logits and route.readout.output == "auto"
        else route.settings.output
    )


def route_like(
    route: Route, reference: Reference, model: FittedModel, baselines: Table
) -> Route:
    """The route of another model, whose guesses hold on the rows that are at hand."""
    if reference.centres is not None:
        raise ValueError(
            "With this many classes, each has weights of its own on the baselines, "
            "which depend on the model. For for_model, fit with n_baselines above the "
            "number of classes."
        )
    ours, theirs = (
        [own.tolist() for own in each.output_classes or [np.asarray(each.classes)]]
        for each in (route.model, model)
    )
    if ours != theirs:
        raise ValueError(
            f"for_model needs a model with the same classes. The explainer's has "
            f"{ours[0]}, and this one {theirs[0]}."
        )
    labels = [each.library.column_labels() for each in (route.model, model)]
    if all(own is not None for own in labels) and (moved := displaced(*labels)):
        raise ValueError(
            f"for_model needs a model with the same classes in the same order, and "
            f"this one has '{moved[0]}' in another place."
        )
    if route.model.library.input_digest != model.library.input_digest:
        raise ValueError(
            "The other model crops or prepares its input otherwise, so their cells "
            "are not the same. Give it an explainer of its own."
        )
    names = [each.y_names for each in (route.model, model)]
    if all(names) and names[0] != names[1]:
        raise ValueError(
            f"for_model needs a model with the same outputs, in the same order. The "
            f"explainer's has {names[0]}, and this one {names[1]}."
        )
    settings = replace(route.settings, output=output_of(route), floors=())
    rows = stack_rows(model.schema, model.sample, baselines)
    clips = not settings.smoothing
    other, _ = choose_route(model, settings, rows, np.ones(rows.shape[0]), clips=clips)
    if other.readout.name != route.readout.name:
        raise ValueError(
            f"The explainer is of the {route.readout.name}, but this model gives a "
            f"{other.readout.name}. Fit it with an output that both models have."
        )
    check_same_link(route.readout.link_marks, other.readout.link_marks)
    _check_levels(other, np.flatnonzero(other.discrete & ~route.discrete), baselines)
    return other


def check_same_offset(model: FittedModel, other: FittedModel) -> None:
    """A booster does not record its offset, but seldom has one as a feature too."""
    ours, theirs = (getattr(m.library, "also_features", ()) for m in (model, other))
    if twice := sorted({*theirs} - {*ours}):
        raise ValueError(
            f"This model takes {twice} as features, and for_model would add them as an "
            "offset too. Fit it an explainer of its own."
        )


def check_same_terms(features: Features, own: Any, other: Any) -> None:
    """The baselines of documents are kept as their terms, under one vectorizer."""
    terms = features.terms(own)
    is_same = np.array_equal(terms, features.terms(other))
    if is_same:  # the same terms may yet be counted or weighted in another way
        some = terms[:: -(-len(terms) // 1000)]
        texts = np.array([" ".join([*some, *some[::3]]).title(), "a b"], dtype=object)
        ours, theirs = (features.align(texts, model).table for model in (own, other))
        is_same = abs(ours - theirs).max() <= 1e-9
    if not is_same:
        raise ValueError(
            "for_model needs a model whose vectorizer gives the same terms and "
            "weights. Train both on one fitted vectorizer, inside a FrozenEstimator."
        )


def _check_levels(route: Route, columns: Indices, baselines: Table) -> None:
    """A mean is no level of a column that only the other model takes as codes."""
    for j in columns:
        seen, starts = (
            numbers_of(take_columns(t, [j])) for t in (route.model.sample, baselines)
        )
        if (starts % 1 > 0).any() and not (seen % 1 > 0).any():
            raise ValueError(
                f"The other model takes {route.model.schema.names[j]!r} as codes, and "
                "the baseline has a fraction there. Name that column in "
                "categorical_features, and fit this explainer again."
            )


def returns_of_other(
    estimator: Any, features: Features, X: Any, calling: Calling
) -> str:
    """Logits were said of the first model, and the other may end in its link."""
    rows = sample_rows(features.sample)
    if not has_bounded_margins(in_its_form(estimator, features, X, rows, calling)):
        return calling.returns
    calling = replace(calling, returns="probability")
    linked = in_its_form(estimator, features, X, rows, calling)
    is_one = linked.sample_answers.size == len(linked.sample_answers)
    if is_one and linked.predictor.margin is None:  # no link was seen
        warn(
            "The other model's outputs all lie between 0 and 1, and are taken for "
            "probabilities. If they are logits, pass it with a sigmoid after them."
        )
    return calling.returns
