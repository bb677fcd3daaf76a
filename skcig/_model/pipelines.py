"""Splitting a Pipeline after its column-wise steps, where the path is straight."""

from collections import UserList
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import _safe_indexing

from .._inputs import Schema, as_table, columns_of, dense
from .._types import Indices, Mask, issparse
from .affine import probe_affine
from .anatomy import THRESHOLDS, Anatomy, named_steps, run_steps
from .columnwise import Lineage, guess_lineage, known_lineage
from .trust import is_library_model, is_plain


@dataclass(frozen=True, eq=False)
class Split:
    """Steps that treat each column on its own, and the rest.

    Attributes
    ----------
    head, tail : tuple
        Transformers that, in turn, do what the original steps do.
    lineage : Lineage
        Of the columns between the two.
    n_whole : int
        How many of the original steps lie wholly in the head.
    is_guess : bool
        Whether any step of the head was only seen to be column-wise.
    """

    head: tuple[Any, ...]
    tail: tuple[Any, ...]
    lineage: Lineage
    n_whole: int = 0
    is_guess: bool = False


class Guessing(IntEnum):
    """Which steps of unknown classes are taken as column-wise, if they look it."""

    NONE = 0
    AFFINE = 1
    ANY = 2


def split_steps(steps: Sequence[Any], X: Any, guessing: Guessing) -> Split:
    """Split ``steps``, for which ``X`` is a sample of the input."""
    lineage, is_guess = Lineage.of(range(width(X))), False
    for i, step in enumerate(steps):
        output = run_steps([step], X)
        if is_plain(step, ColumnTransformer | FeatureUnion):
            split = _split_branches(step, X, output, guessing)
        else:
            split = _split_step(step, X, output, len(set(lineage.owners)), guessing)
        lineage, is_guess = lineage.then(split.lineage), is_guess or split.is_guess
        if split.tail:
            head, tail = (*steps[:i], *split.head), (*split.tail, *steps[i + 1 :])
            return Split(head, tail, lineage, i, is_guess)
        X = output
    return Split(tuple(steps), (), lineage, len(steps), is_guess)


def encoded_columns(
    steps: Sequence[Any],
    final: Any,
    X: Any,
    guessing: Guessing = Guessing.ANY,
    native: Callable[[Any], Any] = lambda model: [],
) -> Mask:
    """Mask of the columns of ``X`` that reach an encoder, however deep in the model.

    ``native`` gives the columns that a final estimator itself takes as categories.
    """
    split = split_steps(steps, X, guessing)
    Z = run_steps(split.head, X)
    later = np.zeros(width(Z), dtype=bool)
    if split.tail:
        mixed = run_steps(split.tail[:1], Z)
        found = encoded_columns(split.tail[1:], final, mixed, guessing, native)
        if found.any():
            later = _passed_through(Z, mixed, found)
    else:
        later[native(final)] = True
        for inner in map(Anatomy.of, _members(final)):
            later |= encoded_columns(inner.steps, inner.final, Z, guessing, native)
    return split.lineage.categories(later, width(X))


def _members(model: Any) -> list[Any]:
    """The fitted models to which a wrapper hands its own input."""
    if hasattr(model, "calibrated_classifiers_"):
        return [fold.estimator for fold in model.calibrated_classifiers_]
    if hasattr(model, "named_estimators_"):  # voting and stacking
        return list(model.estimators_)
    if isinstance(model, THRESHOLDS):
        return [getattr(model, "estimator_", model.estimator)]
    if type(model).__name__.startswith(("OneVs", "MultiOutput")):
        return list(model.estimators_)
    return []


def _passed_through(X: Any, output: Any, wanted: Mask) -> NDArray[Any]:
    """Mask of the columns of ``X`` that come out, by name or value, as ``wanted``."""
    if issparse(X) or issparse(output):
        return np.zeros(width(X), dtype=bool)
    kept = [c for c, keep in zip(columns_of(as_table(output)), wanted) if keep]
    names = {column.name for column in kept if isinstance(column.name, str)}
    values = {tuple(column) for column in kept}
    return np.array(
        [c.name in names or tuple(c) in values for c in columns_of(as_table(X))]
    )


def width(X: Any) -> int:
    return prod(np.shape(X)[1:])


def _split_step(
    step: Any, X: Any, output: Any, n_owners: int, guessing: Guessing
) -> Split:
    lineage = known_lineage(step, width(X), width(output))
    if lineage is None and n_owners == 1:  # whatever it does, it does to one feature
        lineage = Lineage.of(np.zeros(width(output)))
        if guessing == Guessing.ANY:  # but the guess knows the encoders
            lineage = guess_lineage(step, X, output) or lineage
    if lineage is not None:
        return Split((step,), (), lineage)
    # A library's own step that is not listed mixes columns, whatever these rows show.
    is_open = not is_library_model(step) or isinstance(step, FunctionTransformer)
    if guessing == Guessing.ANY and is_open and not issparse(X):
        lineage = guess_lineage(step, X, output)
    if guessing and lineage is None and (affine := probe_affine([step], X)):
        sources = sparse.csc_array(affine.matrix)
        if (np.diff(sources.indptr) == 1).all():  # it only scales, picks or converts
            lineage = Lineage.of(sources.indices)
    if lineage is None:
        return Split((), (step,), Lineage.of(range(width(X))))
    return Split((step,), (), lineage, is_guess=True)


@dataclass(frozen=True, eq=False)
class _Branch:
    """One transformer of a ColumnTransformer or FeatureUnion, split in its turn."""

    columns: Any
    positions: Indices
    split: Split
    weight: float

    def head(self, X: Any) -> Any:
        output = run_steps(self.split.head, _select(X, self.columns))
        return output if len(np.shape(output)) == 2 else np.asarray(output)[:, None]


def _split_branches(union: Any, X: Any, output: Any, guessing: Guessing) -> Split:
    branches = list(_branches(union, X, guessing))
    is_guess = any(branch.split.is_guess for branch in branches)
    lineage = Lineage.concatenate(
        [Lineage.of(b.positions).then(b.split.lineage) for b in branches]
    )
    if not any(branch.split.tail for branch in branches):
        return Split((union,), (), lineage, is_guess=is_guess)
    schemas = [Schema.learn(branch.head(X))[0] for branch in branches]
    tails = _BranchTails(branches, schemas, Schema.learn(output, finite=False)[0])
    return Split((_BranchHeads(branches),), (tails,), lineage, is_guess=is_guess)


def _branches(union: Any, X: Any, guessing: Guessing) -> Iterator[_Branch]:
    if isinstance(union, FeatureUnion):
        parts = [(name, step, None) for name, step in union.transformer_list]
    else:
        parts = [
            (name, step, _by_name(union, X, _as_stored(columns)))
            for name, step, columns in union.transformers_
            if union.output_indices_[name].stop > union.output_indices_[name].start
        ]
    labels = X.columns if hasattr(X, "columns") else None
    numbering = pd.DataFrame([range(width(X))], columns=labels)
    for name, step, columns in parts:
        if not (isinstance(step, str) and step == "drop"):
            steps = [inner for _, inner in named_steps([(name, step)])]
            yield _Branch(
                columns,
                positions=np.ravel(_select(numbering, columns)),
                split=split_steps(steps, _select(X, columns), guessing),
                weight=(union.transformer_weights or {}).get(name, 1.0),
            )


def _as_stored(columns: Any) -> Any:
    """scikit-learn 1.6 keeps the remainder in a list that warns when it is read."""
    return columns.data if isinstance(columns, UserList) else columns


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
