"""What each section of the page says, as the variables of its template."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.pipeline import Pipeline

from .._explanation import _cells, _labels, _scales
from .._explanation._references import share_groups
from .._explanation.explanation import Explanation
from ..plot._trend import MIN_ROWS
from .bars import bars, estimates, largest
from .inputs import Cohorts

Section = dict[str, Any]

_MAX_RANKED = 200
_MAX_CLASSES = 30
_MAX_LINES = 8
# A centred logit can rise while the class's chance falls, so it is no "chance".
_PLAINLY = {"log-odds": "chance", "centred logit": "relative score"}


def subject(explainer: Any, explanation: Explanation) -> Section:
    """What is explained, and from which value."""
    model = explainer.estimator_
    while isinstance(model, Pipeline):
        model = model[-1]
    name = getattr(model, "__name__", type(model).__name__)
    classes = getattr(explainer, "classes_", None)
    chooses = model is None or explainer._model.predictor.exclusive
    section = {
        "explainer": type(explainer).__name__,
        "model": "" if model is None else name,
        "n_classes": len(classes)
        if chooses and isinstance(classes, np.ndarray)
        else None,
        "n_features": len(explanation.feature_names),
        "quantity": quantity(explanation),
        "plainly": in_plain_words(explanation),
        "unit": _scales.unit(explanation),
        "by_class": is_by_class(explanation),
        "adds_up": explanation.base_values is not None,
        "is_one_sided": _scales.is_one_sided(explanation),
    }
    if explanation.base_values is None:
        return section
    baseline = getattr(explainer, "baseline", None)
    context = getattr(explainer, "context", None)
    table = getattr(explainer, "diagnostics_", {})
    asked, reached = (list(table.get(f"neutral_{n}", [])) for n in ("asked", "reached"))
    return section | {
        "is_neutral": bool(asked),
        "is_borrowed": bool(asked) and np.isnan(asked).any(),  # by for_model
        "is_moved": not np.allclose(asked, reached, rtol=1e-3),
        "neutral": n if isinstance(n := getattr(explainer, "neutral", 0), str) else "",
        "baseline": baseline if isinstance(baseline, str) else "",
        "fixed": getattr(explainer, "fixed_", []),
        "context": [] if context is None else np.ravel(context).tolist(),
        "base": level(explanation, explanation.base_values),
    }


def accuracy(explainer: Any, explanation: Explanation) -> Section:
    """The three sources of error: the sum, the engine, and using few baselines."""
    size = np.linalg.norm(explanation.values) or 1
    residual, errors = np.abs(explanation.residuals).max(), explanation.std_errors
    diagnostics = getattr(explainer, "diagnostics_", {"support_error": [0]})
    return {
        "is_exact": explainer.stages_["exact"].all(),
        "adds_up": residual <= 1e-5 * np.abs(explanation.outputs).max(),
        "residual": _labels.cell(residual, digits=2),
        "error": 0 if errors is None else np.linalg.norm(np.nan_to_num(errors)) / size,
        "support_error": np.nan_to_num(diagnostics["support_error"]).max(),
        "is_measured": not np.isnan(diagnostics["support_error"]).any(),
        "n_baselines": len(explainer.baseline_weights_),
    }


def ranking(explanation: Explanation) -> Section:
    """Which features matter: to all rows, and to those of each predicted class."""
    importances = estimates(explanation.summary(), "importance")
    shares = importances["value"] / (importances["value"].sum() or 1)
    ranked = largest(importances.assign(note=shares.map(percent)), _MAX_RANKED)
    classes = []
    for label, rows in predicted_classes(explanation).items():
        start = level(explanation, rows.base_values)
        classes.append((label, len(rows), start, _leading(rows)))
    return {
        "bars": bars(ranked, signed=False),
        "top_share": percent(shares.nlargest(3).sum()),
        "n_unused": int((shares == 0).sum()),
        "classes": classes,
    }


def cohorts(explanation: Explanation, groups: Cohorts) -> Section:
    """Each cohort's mean, and the features that set it apart from the first one's."""
    parts = [explanation[groups.codes == i] for i in range(len(groups.names))]
    means = [_means(part) for part in parts]
    gaps = [_difference(mean, means[0]) for mean in means[1:]]
    steps = [largest(gap.iloc[:-1], _MAX_LINES - 2) for gap in gaps]
    reach = max(np.abs(step.to_numpy()).max(initial=0) for step in steps)
    cards = []
    starts = [0 if p.base_values is None else p.base_values.mean() for p in parts]
    for i, (gap, step) in enumerate(zip(gaps, steps), start=1):
        total, shift = gap.iloc[-1:], starts[i] - starts[0]
        rest = total["value"].item() - step["value"].sum() - shift
        cards.append(
            {
                "name": groups.names[i],
                "is_comparable": share_groups(parts[i]._reference, parts[0]._reference),
                "shift": abs(shift) > 1e-3 * reach
                and _labels.amount(shift, reach, signed=True),
                "total": bars(total, reach=reach)[0],
                "bars": bars(step, reach=reach),
                "rest": _labels.amount(rest, reach, signed=True),
            }
        )
    centres = [level(explanation, part.outputs) for part in parts]
    return {
        "by": groups.by,
        "quantity": quantity(explanation),
        "first": groups.names[0],
        "lines": list(
            zip(groups.names, map(len, parts), centres, map(_leading, parts))
        ),
        "cards": cards,
        "has_hidden": (groups.codes < 0).any(),
    }


def most_uneven_class(explanation: Explanation, groups: Cohorts) -> Any:
    """The predicted class whose share of the rows differs most among the cohorts."""
    shown = groups.codes >= 0
    shares = pd.crosstab(
        groups.codes[shown], explanation.targets[shown], normalize="index"
    )
    return (shares.max() - shares.min()).idxmax()


def errors(loss: Explanation) -> Section:
    """Which features add to the error, and which take from it."""
    before, after = loss.base_values.mean(), loss.outputs.mean()
    # As percentages, since nobody has a feeling for squared dollars.
    means = estimates(loss.summary(), "mean") * 100 / (before or 1)
    harmful = largest(means[(means["low"] > 0) & (means["value"] >= 0.1)], _MAX_LINES)
    others = largest(means.drop(harmful.index), 2 * _MAX_LINES - len(harmful))
    return {
        "name": loss.output_name,
        "before": _labels.amount(before, before),
        "after": _labels.amount(after, before),
        "gain": 1 - after / before if before else 0,
        "typical_miss": _labels.amount(abs(after) ** 0.5, abs(after) ** 0.5),
        "harmful": harmful.index.tolist(),
        "bars": bars(pd.concat([harmful, others]).sort_values("value")),
    }


def cases(labels: pd.Index, explanation: Explanation) -> Section:
    """Each row's largest effects, and the sum of the others."""
    scale, rows = np.median(np.abs(explanation.values).max(axis=1)), []
    for label, row in zip(labels, explanation):
        order = _cells.largest(row.values, _MAX_LINES)
        shown = order[row.values[order] != 0]
        lines = {"value": row.values[shown], "note": _labels.cells(row, shown, 40)}
        rest = np.delete(row.values, shown)
        case = {
            "label": label,
            "target": row.targets,
            "bars": bars(pd.DataFrame(lines, row.feature_names[shown]), scale=scale),
            "rest": rest.any() and _labels.amount(rest.sum(), scale, signed=True),
            "base": level(row, row.base_values, scale),
            "output": level(row, row.outputs, scale),
        }
        rows.append(case)
    by_class = is_by_class(explanation)
    return {"rows": rows, "quantity": quantity(explanation), "by_class": by_class}


def quantity(explanation: Explanation) -> str:
    return _labels.quantity(explanation).replace(
        "row's target", "row's predicted class"
    )


def in_plain_words(explanation: Explanation) -> str:
    """Name what rises and falls with the explained quantity, without logarithms."""
    name, unit = quantity(explanation), _scales.unit(explanation)
    return name.replace(unit, _PLAINLY.get(unit, unit), 1)


def level(explanation: Explanation, outputs: Any, scale: float | None = None) -> str:
    """Write the mean of some outputs, and beside log-odds their mean probability."""
    if outputs is None:
        return ""
    mean = np.mean(outputs)
    text = _labels.amount(mean, scale or np.std(explanation.outputs) or abs(mean))
    if _scales.unit(explanation) == "log-odds":
        return f"{text} ({percent(np.mean(expit(outputs)))})"
    return text


def percent(share: float) -> str:
    """Write a share, without rounding a small one to 0% or a large one to 100%."""
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "under 0.1%" if share < 0.5 else "over 99.9%"
    return f"{share:.1%}" if 0 < share < 0.0995 or 0.99 < share < 1 else f"{share:.0%}"


def is_by_class(explanation: Explanation) -> bool:
    """Tell whether the rows are explained for different classes."""
    return explanation.targets is not None and len(pd.unique(explanation.targets)) > 1


def predicted_classes(explanation: Explanation) -> dict[Any, Explanation]:
    """Split the rows by their class, where that differs and enough rows have it."""
    if not is_by_class(explanation):
        return {}
    counts = pd.Series(explanation.targets).value_counts().head(_MAX_CLASSES)
    common = counts[counts >= MIN_ROWS].sort_index().index
    return {label: explanation[explanation.targets == label] for label in common}


def _leading(explanation: Explanation) -> list[str]:
    return largest(explanation.importance().to_frame("value"), 3).index.tolist()


def _means(part: Explanation) -> pd.DataFrame:
    """The mean attribution of each feature, and in a last line the mean output."""
    totals = part.values.sum(axis=1) if part.outputs is None else part.outputs
    output = Explanation(values=totals[:, None], feature_names=np.array(["output"]))
    return estimates(pd.concat([part.summary(), output.summary()]), "mean")


def _difference(ours: pd.DataFrame, theirs: pd.DataFrame) -> pd.DataFrame:
    """Cohorts share no rows, so the errors of their means are independent."""
    (a, a_low, a_high), (b, b_low, b_high) = ours.to_numpy().T, theirs.to_numpy().T
    low = a - b - np.hypot(a - a_low, b_high - b)
    high = a - b + np.hypot(a_high - a, b - b_low)
    return pd.DataFrame({"value": a - b, "low": low, "high": high}, ours.index)
