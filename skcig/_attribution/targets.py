"""``target`` and ``versus``, as positions among the classes or the outputs."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .._engines.objective import Objective
from .._inputs.classes import (
    check_rival,
    class_positions,
    describe_rival,
    is_predicted,
    output_positions,
    per_row,
    split_target,
)
from .._model.fitted import FittedModel
from .._model.predictions import predict_labels
from .._model.readouts import Readout, Regression, SeveralOutputs
from .._types import Indices, Table
from .route import Route

#: Stands for "whichever class the model predicts for this row".
_PREDICTED = -1


@dataclass(frozen=True, eq=False)
class Targets:
    """What is explained for each row."""

    #: A position among the classes; for a classifier with several outputs, among the
    #: classes of them all; or among a regressor's outputs.
    chosen: Indices  # (n,)
    rivals: Indices | None = None  # (n,)
    #: For a classifier with several outputs, the one that is explained.
    output: int | None = None

    @classmethod
    def of(cls, route: Route, target: Any, versus: Any, n_rows: int) -> "Targets":
        classes = route.model.classes
        outputs = route.model.output_classes
        output = None
        if outputs:
            output, target = split_target(target, len(outputs))
            classes = outputs[output]
        if classes is None:
            if versus is not None:
                raise ValueError("versus names a class, but the model is a regressor.")
            return cls(output_positions(target, route.readout.n_scores, n_rows))
        if route.model.predictor.names_quantities and (
            target is None or is_predicted(target)
        ):
            raise ValueError(
                f"The model is a regressor of {classes.tolist()}. Name one as target."
            )
        if target is None:
            target = classes.tolist()[1] if len(classes) == 2 else "predicted"
        first = sum(map(len, outputs[:output]))
        chosen = np.full(n_rows, _PREDICTED)
        if not is_predicted(target):
            labels = per_row(target, n_rows, "target")
            chosen = first + class_positions(classes, labels, "target")
        if versus is None:
            return cls(chosen, None, output)
        if isinstance(route.readout, Regression):
            raise ValueError("versus needs a model whose classes exclude each other.")
        check_rival(target, versus)
        rivals = class_positions(classes, per_row(versus, n_rows, "versus"), "versus")
        return cls(chosen, first + rivals, output)

    def __getitem__(self, rows: Indices | slice) -> "Targets":
        rivals = None if self.rivals is None else self.rivals[rows]
        return replace(self, chosen=self.chosen[rows], rivals=rivals)

    def settled(self, model: FittedModel, table: Table) -> "Targets":
        """With the model's own prediction for the rows that ask for it."""
        if _PREDICTED not in self.chosen:
            return self
        labels, classes, first = (
            predict_labels(model, table, n_jobs=1),
            model.classes,
            0,
        )
        if self.output is not None:
            outputs = model.output_classes
            labels, classes = labels[:, self.output], outputs[self.output]
            first = sum(map(len, outputs[: self.output]))
        assert classes is not None
        predicted = class_positions(classes, labels, "The model's prediction")
        return replace(self, chosen=first + predicted)

    def objective(self, readout: Readout) -> Objective:
        return readout.objective(self.chosen, self.rivals)

    def labels(self, route: Route) -> Any:
        """The targets as the user names them."""
        if self.output is not None:
            return np.concatenate(route.model.output_classes, dtype=object)[self.chosen]
        if route.model.classes is not None:
            return route.model.classes[self.chosen]
        return self.chosen if route.readout.n_scores > 1 else None

    def name(self, route: Route, versus: Any) -> str:
        """The explained quantity, in words."""
        name = route.readout.name
        if self.output is not None and isinstance(route.readout, SeveralOutputs):
            name = f"output {self.output}'s {route.readout.parts[self.output].name}"
        elif isinstance(head := route.model.calling.select, str | int):
            name = name if head == "logits" else f"output {head}'s {name}"
        if versus is None:
            return name
        return name.replace("centred logit", "log-odds") + describe_rival(versus)
