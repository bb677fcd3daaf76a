"""Which baselines each row of an explanation starts from, so that none are mixed up.

A row has a tag: the digest of its explainer's baselines and, after a slash, anything
that differs among that explainer's rows, such as the group of ``context``. A mean or a
sum lists the tags of all that went into it. None stands for unknown baselines.
"""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from .._types import Indices, Mask

Tags: TypeAlias = NDArray[np.object_] | None


def tags_of(digest: str, groups: Indices, rivals: Indices | None) -> Tags:
    """The tags of one explainer's rows, by their groups and the classes in versus."""
    kinds, keys = [groups], groups
    if rivals is not None:  # one number a row, since sorting pairs is far slower
        kinds, keys = [groups, rivals], groups + (groups.max(initial=0) + 1) * rivals
    _, first, which = np.unique(keys, return_index=True, return_inverse=True)
    tags = [f"{digest}/{','.join(str(kind[i]) for kind in kinds)}" for i in first]
    return np.array(tags, dtype=object)[which]


def of_mean(tags: Tags, counted: Mask) -> Tags:
    return None if tags is None else np.array([_joined(*set(tags[counted]))], object)


def of_sum(first: Tags, second: Tags) -> Tags:
    if first is None or second is None:
        return None
    sums = {pair: _joined(*pair) for pair in set(zip(first, second))}
    return np.array([sums[pair] for pair in zip(first, second)], dtype=object)


def are_unrelated(first: Tags, second: Tags) -> bool:
    if first is None or second is None:
        return False
    return _digests(*set(first)).isdisjoint(_digests(*set(second)))


def start_apart(first: Tags, second: Tags) -> bool:
    """Whether no row of one has the baselines of any row of the other."""
    if first is None or second is None:
        return False
    ours, theirs = (
        {tag.partition(",")[0] for tag in _split(*set(own))} for own in (first, second)
    )
    return ours.isdisjoint(theirs)


def mix_groups(tags: Tags) -> bool:
    """Whether a row is the mean or the sum of rows with several references."""
    distinct = () if tags is None else set(tags)
    return any(len(_split(tag)) > 1 for tag in distinct)


def share_groups(first: Any, second: Any) -> bool:
    """Whether the means of two sets of rows compare. One may lack some small group."""
    ours, theirs = (_split(*set(() if t is None else t)) for t in (first, second))
    return ours <= theirs or theirs <= ours


def check_same(first: Tags, second: Tags) -> None:
    """Refuse to subtract rows that start from different baselines."""
    if first is None or second is None:
        return
    for ours, theirs in set(zip(first, second)):
        if _digests(ours) != _digests(theirs):
            raise ValueError(
                "The explanations start from different baselines, so their difference "
                "would blame features that did not change. For two models, explain the "
                "second with explainer.for_model(other). For two sets of rows, explain "
                "both with one explainer."
            )
        if not share_groups([ours], [theirs]):
            raise ValueError(
                "The rows are in different groups of context, differ in what is fixed, "
                "or were explained versus different classes, so their difference would "
                "blame features that did not change. To compare groups, fit the "
                "explainer without context."
            )


def _split(*tags: Any) -> set[str]:
    return {tag for joined in tags for tag in joined.split()}


def _joined(*tags: Any) -> str:
    return " ".join(sorted(_split(*tags)))


def _digests(*tags: Any) -> set[str]:
    return {tag.partition("/")[0] for tag in _split(*tags)}
