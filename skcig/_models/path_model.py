"""A model seen from the path: column-wise steps, then a function of their output."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._inputs import Matrix, Table, as_table, missing_columns
from .anatomy import Anatomy, run_steps
from .model import Model
from .outputs import as_scores, choose_readout
from .pipelines import encoded_columns, split_steps
from .readouts import Readout
from .space import Space


@dataclass(frozen=True, eq=False)
class Located:
    """Rows as points of the path's space, with the real model's scores for them.

    Attributes
    ----------
    points : matrix of shape (n, p)
    space : Space
        Extended by the levels that these rows bring.
    scores : ndarray of shape (n, K)
    precision : float
        The machine epsilon of the dtype in which the model computed them.
    final_input : object
        What the final estimator was given.
    """

    points: Matrix
    space: Space
    scores: NDArray[np.float64]
    precision: float
    final_input: Any

    def take(self, rows: NDArray[np.intp]) -> "Located":
        """Some of the points and scores, given by increasing positions."""
        if len(rows) == len(self.scores):
            return self
        return replace(self, points=self.points[rows], scores=self.scores[rows])


@dataclass(frozen=True, eq=False)
class PathModel:
    """The model, cut where the path from baseline to row is straight.

    Attributes
    ----------
    model : Model
    readout : Readout
    head, tail : tuple
        The column-wise steps that lead into ``space``, and the steps after it.
    space : Space
    discrete : ndarray of shape (n_features,)
        The input columns that have no value between two observed ones.
    """

    model: Model
    readout: Readout
    head: tuple[Any, ...]
    tail: tuple[Any, ...]
    space: Space
    discrete: NDArray[np.bool_]

    @classmethod
    def open(
        cls,
        model: Model,
        sample: Table,
        *,
        categorical: NDArray[np.bool_],
        native: Any,
        output: str,
        smoothing: float,
    ) -> "PathModel":
        """Cut ``model``, with every discrete feature flipping.

        ``categorical`` marks the input columns that the user calls discrete, and
        ``native(estimator)`` lists those that an estimator does.
        """
        anatomy, feed = model.anatomy, model.feed
        with feed.calling(sample):
            X = feed(sample)
            split = split_steps(anatomy.steps, X)
            features = run_steps(split.head, X)
            later = encoded_columns(
                Anatomy(split.tail, anatomy.final), features, native
            )
            encoded = encoded_columns(anatomy, X, native)
            readout = choose_readout(
                model.predictor,
                anatomy.target_transforms,
                run_steps(anatomy.steps, X),
                output=output,
                smoothing=smoothing,
            )
        space, owners = Space.of(features), feed.columns[split.lineage.owners]
        flips = space.flips | later | categorical[owners] | (split.lineage.kinds > 0)
        schema = space.encoding.schema
        schema = replace(schema, restores=feed.schema.restores and schema.is_frame)
        space = Space(
            replace(space.encoding, schema=schema), owners, sample.shape[1], flips
        )
        discrete = categorical.copy()
        discrete[feed.columns[encoded]] = True
        return cls(model, readout, split.head, split.tail, space, discrete)

    def interpolating(self, sample: Table) -> "PathModel":
        """The same model with no column that flips, for one that has gradients."""
        head, space = self.head, self.space
        if space.encoding.levels:  # categories that the model reads as numbers
            head = (*head, _AsFloat())
            features = replace(self, head=head).features(sample)
            space = replace(space, encoding=Space.of(features).encoding)
        space = replace(space, flips=np.zeros_like(space.flips))
        return replace(self, head=head, space=space)

    def features(self, table: Table) -> Any:
        """The output of the column-wise steps."""
        with self.model.feed.calling(table):
            return run_steps(self.head, self.model.feed(table))

    def points(self, table: Table) -> tuple[Matrix, Space]:
        """The rows as points, and the space extended by their new levels."""
        return self._encode(self.features(table), table)

    def scores(self, table: Table) -> NDArray[np.float64]:
        """The real model's scores."""
        output = self.model.call(self.readout.function, table)
        return self._checked(output, table).astype(np.float64)

    def locate(self, table: Table) -> Located:
        """Points and scores together, running the column-wise steps only once."""
        feed, features = self.model.feed, self.features(table)
        with feed.calling(table):
            steps = self.model.anatomy.steps
            final_input = run_steps(steps, feed(table)) if self.tail else features
            scores = self._checked(self.readout.function(final_input), table)
        single = np.float32 in (scores.dtype, getattr(final_input, "dtype", None))
        precision = max(np.finfo(scores.dtype).eps, single * np.finfo(np.float32).eps)
        points, space = self._encode(features, table)
        scores = scores.astype(np.float64)
        return Located(points, space, scores, float(precision), final_input)

    def scores_after_head(self, features: Any) -> NDArray[np.float64]:
        """The function that the black box calls, on points between rows."""
        try:
            with self.model.feed.configured():
                output = self.readout.function(run_steps(self.tail, features))
            scores = as_scores(output, np.shape(features)[0]).astype(np.float64)
            if not np.isfinite(scores).all():
                raise ValueError("it returned NaN or infinity")
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise ValueError(
                "The model failed on a point between a baseline and a row: "
                f"{str(error)[:300].rstrip('.')}. If a numeric column holds codes or "
                "may only be whole, name it in categorical_features. If the model "
                "reads the frame's index, make that a column."
            ) from error
        return scores

    def _encode(self, features: Any, table: Table) -> tuple[Matrix, Space]:
        if features is not table:  # which has been read already
            schema = self.space.encoding.schema
            table = schema.conform(schema.read(features), source=features)
        encoding = self.space.encoding.extended(table)
        return encoding.encode(table), replace(self.space, encoding=encoding)

    def _checked(self, output: Any, table: Table) -> NDArray[Any]:
        scores = as_scores(output, table.shape[0])
        bad = ~np.isfinite(scores).all(axis=1)
        if bad.any():
            missing = self.model.feed.schema.names[missing_columns(table)].tolist()
            hint = f" X has missing values in the columns {missing}." if missing else ""
            raise ValueError(
                f"The model returned NaN or infinity for {bad.sum()} of {len(bad)} "
                f"rows, which cannot be explained.{hint}"
            )
        return scores


class _AsFloat:
    def transform(self, X: Any) -> Any:
        return as_table(X).astype(np.float64)
