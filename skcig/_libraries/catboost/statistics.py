"""CatBoost's splits, each spelled as a small tree of ordinary ones.

CatBoost replaces a category with a target statistic, which it calls a CTR: a number
that it looks up in a table. The key is the hash of a *combination* of factors, which
are categories, thresholds on numbers, and tests for one level. Each factor has few
states, so a split on a statistic is a truth table with an axis for each factor. A
*question* spells that table as a tree whose leaves are the answers 0 and 1, and in
which equal sub-trees are one.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._engines.base import UnsupportedModelError
from ..._engines.trees.arrays import Tree
from ..._types import Mask

#: The cells in the truth tables of all distinct splits. So many take seconds to spell.
MOST_CELLS = 5_000_000

# Each factor in turn takes a key from h to M * (h + M * value), modulo 2**64.
_M = 0x4906BA494954CB65
# The export lists the unused slots of a hash table under this key.
_UNUSED = 2**64 - 1

Json = dict[str, Any]
Keys = NDArray[np.uint64]


def too_large(what: str) -> UnsupportedModelError:
    return UnsupportedModelError(
        f"its target statistics {what} (train it with a lower max_ctr_complexity, or "
        "a higher one_hot_max_size, to avoid that)"
    )


class _Cut(NamedTuple):
    """An ordinary split: on the ``codes`` that go left, or else on the threshold."""

    column: int
    threshold: float = 0.0
    missing_left: bool = False
    codes: Sequence[int] | None = None


@dataclass(frozen=True, eq=False)
class _Factor:
    """One part of a combination, and the value that each of its states gives the hash.

    The states of a test are the left and the right of its ``split``. A category has
    no split; its states are its codes, and a last one, without a value, for new levels.
    """

    column: int
    values: Sequence[int]
    split: _Cut | None = None

    @property
    def n_states(self) -> int:
        return len(self.values) + (self.split is None)


@dataclass(frozen=True, eq=False)
class _Table:
    """The counts from which statistics are computed, a row for each sorted key."""

    elements: list[Json]
    keys: Keys
    counts: NDArray[np.float64]
    denominator: int

    @classmethod
    def of(cls, identifier: str, data: Json) -> "_Table":
        flat, stride = data["hash_map"], data["hash_stride"]
        keys = np.array([int(key) for key in flat[::stride]], np.uint64)
        counts = np.column_stack([flat[k::stride] for k in range(1, stride)])
        order = np.argsort(keys)[: np.count_nonzero(keys != _UNUSED)]
        elements = json.loads(identifier)["identifier"]
        return cls(elements, keys[order], counts[order], data["counter_denominator"])

    def rows(self, factors: Sequence[_Factor]) -> NDArray[np.intp]:
        """The row for each state of the factors; -1 if training never met it."""
        keys = _keys([factor.values for factor in factors])
        rows = np.searchsorted(self.keys, keys)
        rows[np.append(self.keys, np.uint64(_UNUSED))[rows] != keys] = -1
        new_levels = [(0, factor.n_states - len(factor.values)) for factor in factors]
        return np.pad(rows, new_levels, constant_values=-1)

    def statistics(self, ctr: Json) -> NDArray[np.float32]:
        """The statistic of each row; and last, the prior: that of no counts."""
        counts = np.pad(self.counts, [(0, 1), (0, 0)])
        kind, border = ctr["ctr_type"], ctr["target_border_idx"]
        if kind == "Borders":
            hits, total = counts[:, border + 1 :].sum(axis=1), counts.sum(axis=1)
        elif kind == "Buckets":
            hits, total = counts[:, border], counts.sum(axis=1)
        elif kind in ("BinarizedTargetMeanValue", "FloatTargetMeanValue"):
            hits, total = counts.T
        elif kind in ("Counter", "FeatureFreq"):
            hits, total = counts[:, 0], np.full(len(counts), self.denominator)
        else:
            raise UnsupportedModelError(f"it has target statistics of the type {kind}")
        # A border is a rounding error from a whole number, which many statistics are:
        # each step has to round as CatBoost's does.
        hits = hits.astype(np.float32) + np.float32(ctr["prior_numerator"])
        total = total.astype(np.float32) + np.float32(ctr["prior_denomerator"])
        return (hits / total + np.float32(ctr["shift"])) * np.float32(ctr["scale"])


class ExportedFeatures:
    """What an export says of the features on which its trees split.

    Attributes
    ----------
    hashes : dict of int to list of int
        For each categorical column, the hashes of the levels that the model knows. A
        level's code is its position here.
    """

    def __init__(self, export: Json) -> None:
        info = export["features_info"]
        self._numbers, self._categories = (
            {feature["feature_index"]: feature for feature in info.get(kind, [])}
            for kind in ("float_features", "categorical_features")
        )
        self._tables = {
            identifier: _Table.of(identifier, data)
            for identifier, data in export.get("ctr_data", {}).items()
        }
        self.hashes: dict[int, list[int]] = {
            category["flat_feature_index"]: list(category.get("values", []))
            for category in self._categories.values()
        }
        # A split names its statistic only by its place in a list of all borders, in
        # which those of the numbers and the one-hot levels come first.
        first = sum(len(f.get("borders") or []) for f in self._numbers.values())
        first += sum(map(len, self.hashes.values()))
        ctrs = [ctr for ctr in info.get("ctrs", []) for _ in ctr["borders"]]
        self._ctrs = dict(enumerate(ctrs, first))
        self._recover_levels()

    def questions(self, splits: Sequence[Json]) -> list[Tree]:
        """For each split, a tree that gives 1 where CatBoost goes right, else 0."""
        factors = [self._factors_of(split) for split in splits]
        _check_cells(sum(prod(f.n_states for f in some) for some in factors))
        return [
            _spell(self._truth(split, some), some)
            for split, some in zip(splits, factors)
        ]

    def _truth(self, split: Json, factors: Sequence[_Factor]) -> Mask:
        if split["split_type"] != "OnlineCtr":
            return np.array(factors[0].values, dtype=bool)
        ctr = self._ctrs[split["split_index"]]
        table = self._tables[ctr["identifier"]]
        is_above = table.statistics(ctr) > np.float32(split["border"])
        return is_above[table.rows(factors)]

    def _factors_of(self, split: Json) -> list[_Factor]:
        if split["split_type"] != "OnlineCtr":
            return [self._factor(split)]
        return [*map(self._factor, self._ctrs[split["split_index"]]["elements"])]

    def _factor(self, element: Json) -> _Factor:
        if "float_feature_index" in element:
            info = self._numbers[element["float_feature_index"]]
            column = info["flat_feature_index"]
            missing_left = info["nan_value_treatment"] != "AsTrue"
            threshold = float(np.float32(element["border"]))
            return _Factor(column, [0, 1], _Cut(column, threshold, missing_left))
        column = self._categories[element["cat_feature_index"]]["flat_feature_index"]
        if "value" in element:
            code = self.hashes[column].index(element["value"])
            return _Factor(column, [1, 0], _Cut(column, codes=[code]))
        return _Factor(column, self.hashes[column])

    def _recover_levels(self) -> None:
        """Add the levels that the model knows only through the keys of its tables.

        A key can be solved for one category once the levels of the others are known.
        CatBoost grows a combination a category at a time, so the short ones go first.
        """
        unsolved = sorted(self._tables.values(), key=lambda table: len(table.elements))
        while unsolved:
            n_known = sum(map(len, self.hashes.values()))
            unsolved = [table for table in unsolved if not self._solve(table)]
            if unsolved and sum(map(len, self.hashes.values())) == n_known:
                raise UnsupportedModelError(
                    "it has target statistics for a combination of categories whose "
                    "levels it does not record"
                )

    def _solve(self, table: _Table) -> bool:
        """Learn levels from a table; whether they account for all of its keys."""
        is_solved = np.zeros(len(table.keys), dtype=bool)
        factors = [*map(self._factor, table.elements)]
        for axis, factor in enumerate(factors):
            if factor.split is None and not is_solved.all():
                _check_cells(prod(f.n_states for f in factors))
                solved, values = _solutions(table.keys, factors, axis)
                is_solved[solved] = True
                # In place, so that the factor sees them too.
                known = self.hashes[factor.column]
                known += np.setdiff1d(values, known).tolist()
        return bool(is_solved.all())


def _check_cells(n_cells: int) -> None:
    if n_cells > MOST_CELLS:
        raise too_large(f"tell apart over {MOST_CELLS:,} combinations of levels")


def _keys(values: Iterable[Sequence[int]]) -> Keys:
    """The key of every choice of one value for each factor, with an axis for each."""
    m = np.uint64(_M)
    terms = (m * np.array(some, np.int64).view(np.uint64) for some in values)
    return reduce(lambda h, term: m * np.add.outer(h, term), terms, np.zeros((), "u8"))


def _solutions(
    keys: Keys, factors: Sequence[_Factor], axis: int
) -> tuple[NDArray[np.intp], NDArray[np.int64]]:
    """Which keys come about with what hash of the category at ``axis``.

    A key is linear in that hash: key = rest + weight * hash. The weight is odd and so
    has an inverse. A hash has 32 bits, and with a wrong rest it would come out at 64.
    """
    rests = _keys([0] if k == axis else f.values for k, f in enumerate(factors)).ravel()
    inverse = np.uint64(pow(_M, axis - len(factors) - 1, 2**64))
    sums, rests = (keys * inverse).view(np.int64), (rests * inverse).view(np.int64)
    rests.sort()
    first, stop = np.searchsorted(rests, [sums - 2**31, sums + 2**31], side="right")
    # Now and then a wrong rest fits too. Keep both: a spare level does no harm.
    solved = np.repeat(np.arange(len(keys)), stop - first)
    rank = np.arange(len(solved)) - np.searchsorted(solved, solved)
    return solved, sums[solved] - rests[first[solved] + rank]


def _spell(truth: Mask, factors: Sequence[_Factor]) -> Tree:
    """The question that has this truth table."""
    # The last factor takes one split however many states it has: give it the most.
    order = np.argsort(truth.shape, kind="stable")
    question = _Spelling([factors[axis] for axis in order])
    root = question.node_for(truth.transpose(order).tobytes())
    if not question.splits:  # The answer is always the same, but a root is a split.
        question.add(_Cut(factors[0].column, codes=[]), root, root)
    return question.tree()


@dataclass(eq=False)
class _Spelling:
    """A question that is being built, children first. Nodes 0 and 1 are the answers."""

    factors: list[_Factor]
    splits: list[_Cut] = field(default_factory=list)
    children: list[tuple[int, int]] = field(default_factory=list)
    known: dict[bytes, int] = field(default_factory=dict)

    def node_for(self, truth: bytes, axis: int = 0) -> int:
        """The node that decides a truth table of the factors from ``axis`` on."""
        if not (0 in truth and 1 in truth):
            return truth[0]
        if truth not in self.known:
            factor = self.factors[axis]
            step = len(truth) // factor.n_states
            states: dict[int, list[int]] = {}
            for state, start in enumerate(range(0, len(truth), step)):
                child = self.node_for(truth[start : start + step], axis + 1)
                states.setdefault(child, []).append(state)
            # A new level is in no subset, so the last state has to go right each time.
            groups = sorted(states.items(), key=lambda group: group[1][-1])
            self.known[truth] = self._branch(factor, groups)
        return self.known[truth]

    def _branch(self, factor: _Factor, groups: list[tuple[int, list[int]]]) -> int:
        """The node that leads each group of states to its child, by halving them."""
        if len(groups) == 1:
            return groups[0][0]
        left, right = groups[: len(groups) // 2], groups[len(groups) // 2 :]
        codes = [state for _, states in left for state in states]
        split = factor.split or _Cut(factor.column, codes=codes)
        return self.add(split, self._branch(factor, left), self._branch(factor, right))

    def add(self, split: _Cut, left: int, right: int) -> int:
        self.splits.append(split)
        self.children.append((left, right))
        return len(self.splits) + 1

    def tree(self) -> Tree:
        """The nodes in reverse: the root first, and the answers 1 and 0 last."""
        column, threshold, missing_left, codes = map(
            list, zip(*reversed(self.splits), _Cut(0), _Cut(0))
        )
        children = len(codes) - 1 - np.array(self.children[::-1])
        left, right = np.vstack([children, np.full((2, 2), -1)]).T
        values = np.zeros((len(codes), 1))
        values[-2] = 1
        subsets = {node: some for node, some in enumerate(codes) if some is not None}
        splits = np.array(column), np.array(threshold), np.array(missing_left)
        return Tree(left, right, *splits, values, 0, subsets)
