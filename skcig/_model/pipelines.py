"""Splitting a Pipeline after its column-wise steps, where the path is straight."""

from collections import UserList
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import FeatureUnion
from sklearn.preprocessing import FunctionTransformer

from .._engines.links import runs
from .._inputs import Schema, as_table, columns_of, dense, is_numeric, take_columns
from .._types import Indices, Mask, issparse
from .affine import probe_affine
from .anatomy import Anatomy, named_steps, run_steps
from .columnwise import (
    Lineage,
    declared_kinds,
    known_lineage,
    width,
)
from .guessing import MOST_LEVELS, guess_lineage
from .library import Library, library_of
from .pieces import Kind
from .trust import is_plain, is_trusted


@dataclass(frozen=True, eq=False)
class Split:
    """Steps that treat each column on its own, and the rest."""

    #: Transformers that, in turn, do what the original steps do.
    head: tuple[Any, ...]
    tail: tuple[Any, ...]
    #: Of the columns between the two.
    lineage: Lineage
    #: How many of the original steps lie wholly in the head.
    n_whole: int = 0
    #: Whether any step of the head was only seen to be column-wise.
    is_guess: bool = False


def split_steps(steps: Sequence[Any], X: Any, guesses: bool) -> Split:
    """Split ``steps``, for which ``X`` is a sample of the input.

    If it ``guesses``, a step of an unknown class is column-wise if it looks so.
    """
    lineage, is_guess = Lineage.of(range(width(X))), False
    for i, step in enumerate(steps):
        output = run_steps([step], X)
        if is_plain(step, ColumnTransformer | FeatureUnion):
            split = _split_branches(step, X, output, guesses)
        else:
            split = _split_step(step, X, output, len(set(lineage.owners)), guesses)
        lineage, is_guess = lineage.then(split.lineage), is_guess or split.is_guess
        if split.tail:
            head, tail = (*steps[:i], *split.head), (*split.tail, *steps[i + 1 :])
            return Split(head, tail, lineage, i, is_guess)
        X = output
    return Split(tuple(steps), (), lineage, len(steps), is_guess)


def encoded_columns(
    steps: Sequence[Any], final: Library, X: Any, guesses: bool
) -> Mask:
    """Mask of the columns of ``X`` that reach an encoder, however deep in the model.

    A final estimator that takes codes counts as an encoder.
    """
    split = split_steps(steps, X, guesses)
    Z = run_steps(split.head, X)
    later = np.zeros(width(Z), dtype=bool)
    if split.tail:
        mixed = run_steps(split.tail[:1], Z)
        found = encoded_columns(split.tail[1:], final, mixed, guesses)
        later = passed_through(Z, mixed, found) | declared_codes(split.tail[:1], Z)
    else:
        later[list(final.categories(Z))] = True
        for inner in map(Anatomy.of, final.members()):
            member = library_of(inner.final)
            later |= encoded_columns(inner.steps, member, Z, guesses)
    return split.lineage.categories(later, width(X))


def declared_codes(steps: Sequence[Any], X: Any) -> Mask:
    """Mask of the columns of ``X`` that a step encodes, as its library tells."""
    found = np.zeros(width(X), dtype=bool)
    for step, Z in steps_with_inputs(steps, X):
        is_encoded = declared_kinds(step, Z) == Kind.CATEGORY
        found |= is_encoded if Z is X else passed_through(X, Z, is_encoded)
    return found


def steps_with_inputs(steps: Sequence[Any], X: Any) -> Iterator[tuple[Any, Any]]:
    """Each of the steps, and each of those in their branches, with its own input."""
    for i, step in enumerate(steps):
        X = run_steps([steps[i - 1]], X) if i else X
        yield step, X
        if isinstance(step, _BranchHeads | _BranchTails):
            branches = step.inputs(X)
        elif is_plain(step, ColumnTransformer | FeatureUnion):
            branches = [(own, _select(X, at)) for _, own, at in _parts(step, X)]
        else:
            continue
        for branch in branches:
            yield from steps_with_inputs(*branch)


def passed_through(X: Any, output: Any, wanted: Mask) -> NDArray[Any]:
    """Mask of the columns of ``X`` that come out, by name or value, as ``wanted``."""
    if not wanted.any() or issparse(X) or issparse(output):
        return np.zeros(width(X), dtype=bool)
    kept = [c for c, keep in zip(columns_of(as_table(output)), wanted) if keep]
    named = {column.name: column for column in kept if isinstance(column.name, str)}
    values = {tuple(column) for column in kept}
    return np.array(
        [
            tuple(c) in values or (c.name in named and not _is_binned(c, named[c.name]))
            for c in columns_of(as_table(X))
        ]
    )


def _is_binned(column: pd.Series, output: pd.Series) -> bool:
    """Whether many numbers became few values. Codes would leave gaps between them."""
    numbers = np.unique(column.dropna()) if is_numeric(column.dtype) else np.empty(0)
    if len(numbers) <= max(MOST_LEVELS, 2 * output.nunique()):
        return False
    inner = numbers[len(numbers) // 10 : -len(numbers) // 10].astype(np.float64)
    return bool((inner % 1).any() or np.diff(inner).max() <= 0.1 * np.ptp(inner))


def _split_step(step: Any, X: Any, output: Any, n_owners: int, guesses: bool) -> Split:
    lineage = known_lineage(step, width(X), width(output))
    if lineage is None and n_owners == 1:  # whatever it does, it does to one feature
        lineage = Lineage.of(np.zeros(width(output)))
        if guesses:  # but the guess knows the encoders
            lineage = guess_lineage(step, X, output) or lineage
        lineage = lineage.made_by(step)
    if lineage is not None:
        return Split((step,), (), lineage)
    # A library's own step that is not listed mixes columns, whatever these rows show.
    is_open = not is_trusted(step) or isinstance(step, FunctionTransformer)
    if guesses and is_open and not issparse(X):
        lineage = guess_lineage(step, X, output)
    if guesses and lineage is None and (affine := probe_affine([step], X)):
        sources = sparse.csc_array(affine.matrix)
        if (np.diff(sources.indptr) == 1).all():  # it only scales, picks or converts
            lineage = Lineage.of(sources.indices)
    if lineage is None:
        return Split((), (step,), Lineage.of(range(width(X))))
    return Split((step,), (), lineage, is_guess=True)


@dataclass(frozen=True, eq=False)
class _Branch:
    """One transformer of a ColumnTransformer or FeatureUnion, split in its turn.

    ``columns`` are positions, a lone one for a 1-D input, or None for the whole of X.
    """

    columns: Any
    positions: Indices
    split: Split
    weight: float

    def head(self, X: Any) -> Any:
        output = run_steps(self.split.head, _select(X, self.columns))
        return output if len(np.shape(output)) == 2 else np.asarray(output)[:, None]


def _split_branches(union: Any, X: Any, output: Any, guesses: bool) -> Split:
    branches = list(_branches(union, X, guesses))
    is_guess = any(branch.split.is_guess for branch in branches)
    lineage = Lineage.concatenate(
        [Lineage.of(b.positions).then(b.split.lineage) for b in branches]
    )
    if not any(branch.split.tail for branch in branches):
        return Split((union,), (), lineage, is_guess=is_guess)
    schemas = [Schema.learn(branch.head(X))[0] for branch in branches]
    tails = _BranchTails(branches, schemas, Schema.learn(output, finite=False)[0])
    return Split((_BranchHeads(branches),), (tails,), lineage, is_guess=is_guess)


def _branches(union: Any, X: Any, guesses: bool) -> Iterator[_Branch]:
    for name, steps, columns in _parts(union, X):
        yield _Branch(
            columns,
            positions=np.ravel(range(width(X)) if columns is None else columns),
            split=split_steps(steps, _select(X, columns), guesses),
            weight=(union.transformer_weights or {}).get(name, 1.0),
        )


def _parts(union: Any, X: Any) -> Iterator[tuple[str, list[Any], Any]]:
    """The name, the steps and the columns of each branch that has outputs."""
    if isinstance(union, FeatureUnion):
        parts = [(name, step, None) for name, step in union.transformer_list]
    else:
        parts = [
            (name, step, _positions(union, X, columns))
            for name, step, columns in union.transformers_
            if union.output_indices_[name].stop > union.output_indices_[name].start
        ]
    for name, step, columns in parts:
        if not (isinstance(step, str) and step == "drop"):
            yield name, [inner for _, inner in named_steps([(name, step)])], columns


def needed_columns(transformer: ColumnTransformer) -> set[str]:
    """The names of the columns that it does not drop."""
    names = transformer.feature_names_in_
    return {
        name
        for _, step, columns in transformer.transformers_
        if not (isinstance(step, str) and step == "drop")
        for name in np.ravel(names[_positions(transformer, None, columns)])
    }


def _positions(transformer: ColumnTransformer, X: Any, columns: Any) -> Any:
    """Where in ``X`` a branch's columns are, given by name, position, slice or mask."""
    if isinstance(columns, UserList):  # scikit-learn 1.6's warns when it is read
        columns = columns.data
    names = getattr(transformer, "feature_names_in_", None)
    places = pd.Series(range(transformer.n_features_in_), index=names)
    if names is not None and hasattr(X, "columns"):  # X may have them in another order
        places[:] = pd.Index(X.columns).get_indexer(names)
    if isinstance(columns, slice):
        keys = [columns.start, columns.stop]
    else:
        keys = list(np.ravel(columns))
        columns = keys if np.ndim(columns) else columns
    by_name = any(isinstance(key, str) for key in keys)
    return np.asarray((places.loc if by_name else places.iloc)[columns]).tolist()


def _select(X: Any, columns: Any) -> Any:
    return X if columns is None else take_columns(X, columns)


@dataclass(frozen=True, eq=False)
class _BranchHeads:
    """The column-wise part of every branch, side by side in one frame."""

    branches: list[_Branch]

    def inputs(self, X: Any) -> list[tuple[Sequence[Any], Any]]:
        """The steps of each branch, and what they are given."""
        return [(b.split.head, _select(X, b.columns)) for b in self.branches]

    def transform(self, X: Any) -> pd.DataFrame:
        return _side_by_side([branch.head(X) for branch in self.branches])


@dataclass(frozen=True, eq=False)
class _BranchTails:
    """The rest of every branch, applied to the output of :class:`_BranchHeads`."""

    branches: list[_Branch]
    schemas: list[Schema]
    output: Schema

    def inputs(self, frame: pd.DataFrame) -> list[tuple[Sequence[Any], Any]]:
        """The steps of each branch, and what they are given."""
        places = runs([len(schema.names) for schema in self.schemas])
        return [
            (branch.split.tail, schema.native(schema.conform(frame.iloc[:, run])))
            for branch, schema, run in zip(self.branches, self.schemas, places)
        ]

    def transform(self, frame: pd.DataFrame) -> Any:
        parts = []
        for branch, inputs in zip(self.branches, self.inputs(frame)):
            part = run_steps(*inputs)
            parts.append(part if branch.weight == 1 else part * branch.weight)
        return self.output.native(self.output.conform(_side_by_side(parts)))


def _side_by_side(parts: list[Any]) -> pd.DataFrame:
    frames = [pd.DataFrame(dense(as_table(part))) for part in parts]
    frames = [frame.reset_index(drop=True) for frame in frames]
    return as_table(pd.concat(frames, axis=1, ignore_index=True))
