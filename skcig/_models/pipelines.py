"""Splitting a Pipeline after its column-wise steps, where the path is straight."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion
from sklearn.utils import _safe_indexing

from .._inputs import Schema, Table, as_table, columns_of, dense
from .affine import probe_affine
from .anatomy import Anatomy, flatten_steps, run_steps
from .columnwise import Kind, Lineage, known_lineage
from .model import Model


@dataclass(frozen=True, eq=False)
class Split:
    """Steps that treat each column on its own, and the rest.

    Attributes
    ----------
    head, tail : tuple
        Transformers that, in turn, do what the original steps do.
    lineage : Lineage
        Of the columns between the two.
    """

    head: tuple[Any, ...]
    tail: tuple[Any, ...]
    lineage: Lineage


def split_steps(steps: Sequence[Any], X: Any) -> Split:
    """Split ``steps``, for which ``X`` is a sample of the input."""
    lineage = Lineage.of(range(_width(X)))
    for i, step in enumerate(steps):
        output = run_steps([step], X)
        if type(step) in (ColumnTransformer, FeatureUnion):
            split = _split_branches(step, X, output)
        else:
            split = _split_step(step, X, output, len(set(lineage.owners)))
        lineage = lineage.then(split.lineage)
        if split.tail:
            head, tail = (*steps[:i], *split.head), (*split.tail, *steps[i + 1 :])
            return Split(head, tail, lineage)
        X = output
    return Split(tuple(steps), (), lineage)


def encoded_inputs(model: Model, sample: Table) -> NDArray[np.bool_]:
    """Mask of the table's columns that the model sends to an encoder."""
    mask = np.zeros(sample.shape[1], dtype=bool)
    if not sparse.issparse(sample):
        with model.feed.calling(sample):
            mask[model.feed.columns] = encoded_columns(
                model.anatomy, model.feed(sample)
            )
    return mask


def encoded_columns(
    anatomy: Anatomy, X: Any, native: Callable[[Any], Any] = lambda model: []
) -> NDArray[np.bool_]:
    """Mask of the columns of ``X`` that reach an encoder, however deep in the model.

    ``native`` gives the columns that a final estimator itself takes as categories.
    """
    split = split_steps(anatomy.steps, X)
    Z = run_steps(split.head, X)
    later = np.zeros(_width(Z), dtype=bool)
    if split.tail:
        mixed = run_steps(split.tail[:1], Z)
        found = encoded_columns(Anatomy(split.tail[1:], anatomy.final), mixed, native)
        if found.any():
            later = _passed_through(Z, mixed, found)
    else:
        later[native(anatomy.final)] = True
        for member in _members(anatomy.final):
            later |= encoded_columns(Anatomy.of(member), Z, native)
    kinds, mask = split.lineage.kinds, np.zeros(_width(X), dtype=bool)
    encoded = (kinds == Kind.CATEGORY) | (later & (kinds == Kind.VALUE))
    mask[split.lineage.owners[encoded]] = True
    return mask


def _members(model: Any) -> list[Any]:
    """The fitted models to which a wrapper hands its own input."""
    if hasattr(model, "calibrated_classifiers_"):
        return [fold.estimator for fold in model.calibrated_classifiers_]
    if hasattr(model, "named_estimators_"):  # voting and stacking
        return list(model.estimators_)
    if type(model).__module__.startswith("sklearn.model_selection"):  # thresholds
        return [model.estimator_]
    if type(model).__name__.startswith(("OneVs", "MultiOutput")):
        return list(model.estimators_)
    return []


def _passed_through(X: Any, output: Any, wanted: NDArray[np.bool_]) -> NDArray[Any]:
    """Mask of the columns of ``X`` that come out, by name or value, as ``wanted``."""
    if sparse.issparse(X) or sparse.issparse(output):
        return np.zeros(_width(X), dtype=bool)
    kept = [c for c, keep in zip(columns_of(as_table(output)), wanted) if keep]
    names = {column.name for column in kept if isinstance(column.name, str)}
    values = {tuple(column) for column in kept}
    return np.array(
        [c.name in names or tuple(c) in values for c in columns_of(as_table(X))]
    )


def _width(X: Any) -> int:
    return prod(np.shape(X)[1:])


def _split_step(step: Any, X: Any, output: Any, n_owners: int) -> Split:
    lineage = known_lineage(step, _width(X), _width(output))
    if lineage is None and n_owners == 1:  # whatever it does, it does to one feature
        lineage = Lineage.of(np.zeros(_width(output)))
    if lineage is None and (affine := probe_affine([step], X)):
        sources = affine.matrix.tocsc()
        if (np.diff(sources.indptr) == 1).all():  # it only scales, picks or converts
            lineage = Lineage.of(sources.indices)
    if lineage is None:
        return Split((), (step,), Lineage.of(range(_width(X))))
    return Split((step,), (), lineage)


@dataclass(frozen=True, eq=False)
class _Branch:
    """One transformer of a ColumnTransformer or FeatureUnion, split in its turn."""

    columns: Any
    positions: NDArray[np.intp]
    split: Split
    weight: float

    def head(self, X: Any) -> Any:
        output = run_steps(self.split.head, _select(X, self.columns))
        return output if len(np.shape(output)) == 2 else np.asarray(output)[:, None]


def _split_branches(union: Any, X: Any, output: Any) -> Split:
    branches = list(_branches(union, X))
    lineage = Lineage.concatenate(
        [Lineage.of(b.positions).then(b.split.lineage) for b in branches]
    )
    if not any(branch.split.tail for branch in branches):
        return Split((union,), (), lineage)
    schemas = [Schema.learn(branch.head(X))[0] for branch in branches]
    tails = _BranchTails(branches, schemas, Schema.learn(output)[0])
    return Split((_BranchHeads(branches),), (tails,), lineage)


def _branches(union: Any, X: Any) -> Iterator[_Branch]:
    if isinstance(union, FeatureUnion):
        parts = [(name, step, None) for name, step in union.transformer_list]
    else:
        parts = [
            (name, step, _by_name(union, X, columns))
            for name, step, columns in union.transformers_
            if union.output_indices_[name].stop > union.output_indices_[name].start
        ]
    labels = X.columns if hasattr(X, "columns") else None
    numbering = pd.DataFrame([range(_width(X))], columns=labels)
    for name, step, columns in parts:
        if not (isinstance(step, str) and step == "drop"):
            yield _Branch(
                columns,
                positions=np.ravel(_select(numbering, columns)),
                split=split_steps(flatten_steps([step]), _select(X, columns)),
                weight=(union.transformer_weights or {}).get(name, 1.0),
            )


def _by_name(transformer: ColumnTransformer, X: Any, columns: Any) -> Any:
    """Positions in a ColumnTransformer refer to the columns that it was fitted on."""
    names = getattr(transformer, "feature_names_in_", None)
    columns = columns if np.ndim(columns) == 0 else list(columns)
    if names is None or not hasattr(X, "columns"):
        return columns
    selected = _select(pd.DataFrame([names], columns=names), columns)
    return np.ravel(selected).tolist() if selected.ndim == 2 else selected.item()


def _select(X: Any, columns: Any) -> Any:
    return X if columns is None else _safe_indexing(X, columns, axis=1)


@dataclass(frozen=True, eq=False)
class _BranchHeads:
    """The column-wise part of every branch, side by side in one frame."""

    branches: list[_Branch]

    def transform(self, X: Any) -> pd.DataFrame:
        return _side_by_side([branch.head(X) for branch in self.branches])


@dataclass(frozen=True, eq=False)
class _BranchTails:
    """The rest of every branch, applied to the output of :class:`_BranchHeads`."""

    branches: list[_Branch]
    schemas: list[Schema]
    output: Schema

    def transform(self, frame: pd.DataFrame) -> Any:
        start, parts = 0, []
        for branch, schema in zip(self.branches, self.schemas):
            stop = start + len(schema.names)
            part = schema.native(schema.conform(frame.iloc[:, start:stop]))
            part = run_steps(branch.split.tail, part)
            parts.append(part if branch.weight == 1 else part * branch.weight)
            start = stop
        return self.output.native(self.output.conform(_side_by_side(parts)))


def _side_by_side(parts: list[Any]) -> pd.DataFrame:
    frames = [pd.DataFrame(dense(as_table(part))) for part in parts]
    frames = [frame.reset_index(drop=True) for frame in frames]
    return as_table(pd.concat(frames, axis=1, ignore_index=True))
