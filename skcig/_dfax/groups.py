"""The groups of rows that DFAX contrasts: classes, or high and low predictions."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from .._chunks import map_chunks
from .._explanation._scales import HIGH_SCORE
from .._inputs import missing_columns
from .._inputs.classes import (
    check_predictions,
    check_rival,
    class_positions,
    describe_rival,
    is_predicted,
    per_row,
)
from .._masking import Response
from .._model.fitted import FittedModel
from .._types import Indices, Table
from .._warnings import warn

if TYPE_CHECKING:
    from .._density import Profile

_HIGH = 1  # both the label and the position of a regressor's rows above the mean
_FEW_ROWS = 10


@dataclass(frozen=True, eq=False)
class Groups:
    """Turns ``target`` and ``versus`` into positions among a profile's classes.

    A regressor's two classes are the sides of its mean prediction. Its scores always
    speak for the high side, as attributions do.
    """

    profile: "Profile"
    #: None if the predictions were given.
    model: FittedModel | None
    #: A regressor's mean prediction; None for a classifier.
    mean: float | None
    #: The one that was tabulated, of a model with several outputs.
    output: int | None
    n_jobs: int | None

    def check(self, target: Any, *, strict: bool) -> None:
        """Check ``target`` and the groups' sizes. If ``strict``, require two groups."""
        classes, counts = self.profile.classes, self.profile.density.counts
        if np.count_nonzero(counts) < 2:
            alike = (
                f"are predicted as one class, {classes.tolist()[counts.argmax()]!r}"
                if self.mean is None
                else f"get the same prediction, {self.mean:g}"
            )
            message = f"All training rows {alike}, so there is nothing to contrast."
            if strict:
                raise ValueError(f"{message} Fit on rows whose predictions differ.")
            warn(f"{message} Every score will be 0.")
        elif few := classes[counts < _FEW_ROWS].tolist():
            side = "above" if counts.argmin() == _HIGH else "below"
            how = (
                f"as each of the classes {few}, so their"
                if self.mean is None
                else f"{side} the mean, so the"
            )
            warn(
                f"Fewer than {_FEW_ROWS} training rows (counting sample weights as "
                f"frequencies) are predicted {how} scores are unreliable. Fit on more "
                "rows."
            )
        if not is_predicted(label := self._label(target)):
            class_positions(classes, [label], "target")

    def position(self, target: Any) -> int:
        """The one group that ``target`` names."""
        label = target if self.mean is None else self._label(target)
        return int(class_positions(self.profile.classes, [label], "target")[0])

    def targets(self, table: Table, target: Any) -> Indices:
        """The group that each row's scores speak for."""
        label = self._label(target)
        if table.shape[0] == 0:
            return np.empty(0, np.intp)
        if is_predicted(label):
            return self._predicted(table)
        if self.mean is not None and self.model and len(missing_columns(table)):
            # No score needs a prediction, but the model must refuse gaps if it would.
            self._predicted(table)
        return self._positions(label, table, "target")

    def rivals(self, table: Table, target: Any, versus: Any) -> Indices:
        """The group that each row's scores speak against."""
        if self.mean is not None:
            raise ValueError("versus names a class, but the model is a regressor.")
        check_rival(self._label(target), versus)
        return self._positions(versus, table, "versus")

    def judged(self, table: Table, target: Any, y: Any) -> Indices:
        """The group that ``score`` follows, for rows predicted ``y`` if it is known."""
        if self.mean is None and not is_predicted(target):
            return self.targets(table, target)
        if self.model is not None or y is None:
            return self._predicted(table)
        if self.mean is None:
            return self._positions(np.ravel(y), table, "target")
        return (check_predictions(y, table.shape[0]) >= self.mean).astype(np.intp)

    def name(self, versus: Any) -> str:
        """The ``output_name`` of an Explanation."""
        if self.mean is None:
            whose = "" if self.output is None else f"output {self.output}'s "
            return f"{whose}DFAX score{describe_rival(versus)}"
        if self.output is not None:
            return f"{HIGH_SCORE}values of output {self.output}"
        noun = "prediction" if self.model is None else self.model.noun
        return HIGH_SCORE + ("predictions" if noun == "prediction" else noun)

    def _predicted(self, table: Table) -> Indices:
        """By the model; or with none, the group that each row's densities favour."""
        if self.model is not None:
            response = Response(self.model, self.mean, self.output)
            labels = response.predicted(table, self.n_jobs)
            return self._positions(labels, table, "The model's prediction")
        favoured, size = self.profile.favoured, self.profile.chunk_size(table)
        chunks = map_chunks(favoured, table, size=size, n_jobs=self.n_jobs)
        return np.concatenate([groups for _, groups in chunks])

    def _positions(self, labels: Any, table: Table, name: str) -> Indices:
        labels = per_row(labels, table.shape[0], name)
        return class_positions(self.profile.classes, labels, name)

    def _label(self, target: Any) -> Any:
        """The class in a target, which may name one of several outputs too."""
        if self.mean is not None:
            index = self.output or 0
            is_own = not isinstance(target, str) and np.array_equal(target, index)
            if target is None or is_predicted(target) or is_own:
                return _HIGH
            raise ValueError(
                f"fit tabulated output {index} of a regressor, which has no classes, "
                f"so target must be that index or 'predicted'; got {target!r}."
            )
        if self.output is None or is_predicted(target):
            return target
        output, label = target if isinstance(target, tuple) else (target, "predicted")
        if not np.array_equal(output, self.output):
            raise ValueError(
                f"fit tabulated output {self.output} alone, so target "
                f"must be that index or (index, class); got {target!r}."
            )
        return label
