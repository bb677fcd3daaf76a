"""The groups of rows that DFAX contrasts: classes, or high and low predictions."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from .._chunks import map_chunks
from .._explanation._scales import HIGH_SCORE
from .._inputs import missing_columns
from .._inputs.classes import (
    check_class_sizes,
    check_predictions,
    check_rival,
    class_positions,
    describe_rival,
    is_predicted,
    per_row,
)
from .._masking import Deviation, Response
from .._model.fitted import FittedModel
from .._types import Indices, Table
from .._warnings import warn

if TYPE_CHECKING:
    from .._density import Profile

_HIGH = 1  # the position of the rows above the mean, among the profile's two classes
_FEW_ROWS = 10


@dataclass(frozen=True, eq=False)
class Groups(ABC):
    """Turns ``target`` and ``versus`` into positions among a profile's classes.

    Attributes
    ----------
    profile : Profile
    model : FittedModel or None
        None if the predictions were given.
    output : int or None
        The one that was tabulated, of a model with several outputs.
    n_jobs : int or None
    """

    profile: "Profile"
    model: FittedModel | None
    output: int | None
    n_jobs: int | None

    @abstractmethod
    def check(self, target: Any, *, strict: bool) -> None:
        """Check the groups' sizes and ``target``. If ``strict``, require two groups."""

    @abstractmethod
    def position(self, target: Any) -> int:
        """The one group that ``target`` names."""

    @abstractmethod
    def targets(self, table: Table, target: Any) -> Indices:
        """The group that each row's scores speak for."""

    @abstractmethod
    def rivals(self, table: Table, target: Any, versus: Any) -> Indices:
        """The group that each row's scores speak against."""

    @abstractmethod
    def judged(self, table: Table, target: Any, y: Any) -> Indices:
        """The group that ``score`` follows, for rows predicted ``y`` if it is known."""

    @abstractmethod
    def response(self, model: FittedModel) -> Response:
        """What ``score`` follows as features are masked."""

    @abstractmethod
    def labels(self, targets: Indices) -> NDArray[Any] | None:
        """The ``targets`` of an Explanation."""

    @abstractmethod
    def name(self, versus: Any) -> str:
        """The ``output_name`` of an Explanation."""

    def _favoured(self, table: Table) -> Indices:
        favoured, size = self.profile.favoured, self.profile.chunk_size(table)
        chunks = map_chunks(favoured, table, size=size, n_jobs=self.n_jobs)
        return np.concatenate([groups for _, groups in chunks])


class Classes(Groups):
    """A classifier's rows, by their predicted class."""

    def check(self, target: Any, *, strict: bool) -> None:
        classes = self.profile.classes
        check_class_sizes(classes, self.profile.density.counts, strict=strict)
        if not is_predicted(target := self._class_of(target)):
            self.position(target)

    def position(self, target: Any) -> int:
        return int(class_positions(self.profile.classes, [target], "target")[0])

    def targets(self, table: Table, target: Any) -> Indices:
        target = self._class_of(target)
        if table.shape[0] == 0:
            return np.empty(0, np.intp)
        if not is_predicted(target):
            return self._positions(target, table, "target")
        if self.model is None:
            return self._favoured(table)
        labels = self.model.labels(table, self.n_jobs)
        return self._positions(labels, table, "The model's prediction")

    def rivals(self, table: Table, target: Any, versus: Any) -> Indices:
        check_rival(target, versus)
        return self._positions(versus, table, "versus")

    def judged(self, table: Table, target: Any, y: Any) -> Indices:
        is_given = self.model is None and y is not None and is_predicted(target)
        return self.targets(table, np.ravel(y) if is_given else target)

    def response(self, model: FittedModel) -> Response:
        return model.probability

    def labels(self, targets: Indices) -> NDArray[Any]:
        return self.profile.classes[targets]

    def name(self, versus: Any) -> str:
        return "DFAX score" + describe_rival(versus)

    def _positions(self, labels: Any, table: Table, name: str) -> Indices:
        labels = per_row(labels, table.shape[0], name)
        return class_positions(self.profile.classes, labels, name)

    def _class_of(self, target: Any) -> Any:
        """The class in a target, which may name one of several outputs too."""
        if self.output is None or is_predicted(target):
            return target
        output, label = target if isinstance(target, tuple) else (target, "predicted")
        if not np.array_equal(output, self.output):
            raise ValueError(
                f"fit tabulated output {self.output} alone, so target "
                f"must be that index or (index, class); got {target!r}."
            )
        return label


@dataclass(frozen=True, eq=False)
class Sides(Groups):
    """A regressor's rows, by their side of the ``mean`` prediction.

    Scores always speak for the high side, as attributions do.
    """

    mean: float

    def check(self, target: Any, *, strict: bool) -> None:
        self.position(target)
        counts = self.profile.density.counts
        if not counts.all():
            message = (
                f"All training rows get the same prediction, {self.mean:g}, so there "
                "is nothing to contrast."
            )
            if strict:
                raise ValueError(f"{message} Fit on rows whose predictions differ.")
            warn(f"{message} Every score will be 0.")
        elif counts.min() < _FEW_ROWS:
            side = "above" if counts.argmin() == _HIGH else "below"
            warn(
                f"Fewer than {_FEW_ROWS} training rows (counting sample weights as "
                f"frequencies) are predicted {side} the mean, so the scores are "
                "unreliable. Fit on more rows."
            )

    def position(self, target: Any) -> int:
        index = self.output or 0
        if not (
            target is None or is_predicted(target) or np.array_equal(target, index)
        ):
            raise ValueError(
                f"fit tabulated output {index} of a regressor, which has no classes, "
                f"so target must be that index or 'predicted'; got {target!r}."
            )
        return _HIGH

    def targets(self, table: Table, target: Any) -> Indices:
        if self.model is not None and len(missing_columns(table)):
            # No score needs a prediction, but the model must refuse gaps if it would.
            self.model.values(table, self.output, self.n_jobs)
        return np.full(table.shape[0], self.position(target))

    def rivals(self, table: Table, target: Any, versus: Any) -> Indices:
        raise ValueError("versus names a class, but the model is a regressor.")

    def judged(self, table: Table, target: Any, y: Any) -> Indices:
        if self.model is not None:
            predictions = self.model.values(table, self.output, self.n_jobs)
        elif y is not None:
            predictions = check_predictions(y, table.shape[0])
        else:
            return self._favoured(table)
        return (predictions >= self.mean).astype(np.intp)

    def response(self, model: FittedModel) -> Response:
        return Deviation(model, self.output, self.mean)

    def labels(self, targets: Indices) -> None:
        return None

    def name(self, versus: Any) -> str:
        if self.output is None:
            return f"{HIGH_SCORE}predictions"
        return f"{HIGH_SCORE}values of output {self.output}"
