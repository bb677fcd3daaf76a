"""The pieces in which a reader describes a model, public in ``skcig.extend``."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .._engines.trees.arrays import Tree

#: A piece, or one for each of the model's methods. skcig's own readers may also give
#: an engine, where they know more of a library than the pieces can say.
Description: TypeAlias = Any


class Kind(IntEnum):
    """What a column is to the input feature that it comes from."""

    VALUE = 0
    INDICATOR = 1  # a flag of a bin or a gap, in a feature that may be continuous
    CATEGORY = 2  # the output of an encoder, which makes the feature a category
    BIN = 3  # the number of a bin, which moves as a value does unless it is encoded


@dataclass(frozen=True, eq=False)
class Columnwise:
    """A step each of whose output columns depends on one input column alone.

    Parameters
    ----------
    transform : callable
        Maps rows, as the model takes them, to the next stage's.
    sources : array-like of int, default=None
        The input column behind each output column. By default they correspond.
    categorical : array-like of int, default=()
        The input columns that it takes as categories, and so are not interpolated.

    Examples
    --------
    >>> import numpy as np
    >>> from skcig.extend import Columnwise
    >>> squares = Columnwise(lambda X: np.hstack([X, X**2]), sources=[0, 1, 0, 1])
    """

    __module__ = "skcig.extend"

    transform: Callable[[Any], Any]
    sources: ArrayLike | None = None
    categorical: ArrayLike = ()


@dataclass(frozen=True, eq=False)
class Linear:
    """Scores that are ``X @ coef + intercept``.

    Parameters
    ----------
    coef : array-like of shape (n_columns,) or (n_columns, n_scores)
    intercept : float or array-like of shape (n_scores,), default=0

    Examples
    --------
    >>> from skcig.extend import Linear
    >>> difference = Linear([1.0, -1.0])
    """

    __module__ = "skcig.extend"

    coef: ArrayLike
    intercept: ArrayLike = 0.0


@dataclass(frozen=True, eq=False)
class Trees:
    """Scores that are ``intercept`` plus the sum of some trees.

    Parameters
    ----------
    trees : sequence of Tree
    intercept : float or array-like of shape (n_scores,), default=0
    dtype : dtype, default=np.float64
        The precision to which the model rounds its input before it compares.

    Examples
    --------
    >>> from skcig.extend import Tree, Trees
    >>> stump = Tree([1, -1, -1], [2, -1, -1], [0] * 3, [0.5] * 3, [0] * 3, [0, 1, 3])
    >>> model = Trees([stump], intercept=10.0)
    """

    __module__ = "skcig.extend"

    trees: Sequence[Tree]
    intercept: ArrayLike = 0.0
    dtype: DTypeLike = np.float64


@dataclass(frozen=True, eq=False)
class Differentiable:
    """Scores that come with their gradient.

    Parameters
    ----------
    linearise : callable
        Maps points, of shape (n, n_columns), to their scores, (n, n_scores), and a
        function. That maps weights on the scores, (n, n_scores), to the gradient of
        each point's weighted sum, (n, n_columns). ``jax.vjp`` has this form.
    smooth : bool, default=True
        False if the gradient jumps, as after a ReLU.
    dtype : dtype, default=np.float64
        The precision in which it computes.

    Examples
    --------
    >>> from skcig.extend import Differentiable
    >>> def linearise(X):
    ...     return (X**2).sum(axis=1, keepdims=True), lambda weights: 2 * X * weights
    >>> squared_norm = Differentiable(linearise)
    """

    __module__ = "skcig.extend"

    linearise: Callable[[Any], tuple[Any, Callable[[Any], Any]]]
    smooth: bool = True
    dtype: DTypeLike = np.float64


@dataclass(frozen=True, eq=False)
class Link:
    """A cheap function of the scores of the stage before it, in a :class:`Chain`.

    Parameters
    ----------
    function : callable
        Maps scores, of shape (n, K), to new ones, (n, L).
    elementwise : bool, default=False
        Whether each output depends on its own score alone, which saves calls.
    smooth : bool, default=False
        Whether it has neither jumps nor kinks.
    can_be_certain : bool, default=None
        If it returns probabilities, whether they can be exactly 0 or 1. By default
        they can if those before it can.

    Examples
    --------
    >>> from scipy.special import expit
    >>> from skcig.extend import Link
    >>> sigmoid = Link(expit, elementwise=True, smooth=True, can_be_certain=False)
    """

    __module__ = "skcig.extend"

    function: Callable[[Any], Any]
    elementwise: bool = False
    smooth: bool = False
    can_be_certain: bool | None = None


@dataclass(frozen=True, eq=False)
class Model:
    """What another fitted model returns. skcig reads that model in its turn.

    Parameters
    ----------
    estimator : object
    method : {"predict", "predict_proba", "decision_function"}, default="predict"
        Of two classes, only the second has a column. A classifier's ``predict`` gives
        the position of the label among its classes.
    columns : array-like of int, default=None
        If given, the model takes an array of these columns.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> from skcig.extend import Model
    >>> member = Model(LogisticRegression().fit([[0], [1]], [0, 1]), "predict_proba")
    """

    __module__ = "skcig.extend"

    estimator: Any
    method: str = "predict"
    columns: ArrayLike | None = None


@dataclass(frozen=True, eq=False)
class Passthrough:
    """The columns themselves, as an array: a member of :class:`Beside`.

    Examples
    --------
    >>> from skcig.extend import Beside, Linear, Passthrough
    >>> with_total = Beside([Passthrough(), Linear([1.0, 1.0])])
    """

    __module__ = "skcig.extend"


@dataclass(frozen=True, eq=False)
class Beside:
    """The scores of several members, side by side.

    Parameters
    ----------
    members : sequence of pieces, or mapping from their names to them

    Examples
    --------
    >>> from skcig.extend import Beside, Linear
    >>> both = Beside({"total": Linear([1.0, 1.0]), "gap": Linear([1.0, -1.0])})
    """

    __module__ = "skcig.extend"

    members: Sequence[Description] | Mapping[str, Description]


@dataclass(frozen=True, eq=False)
class Sum:
    """The weighted sum of the scores of several members.

    Parameters
    ----------
    members : sequence of pieces, or mapping from their names to them
    weights : array-like of shape (n_members,), default=None
        By default 1 each.

    Examples
    --------
    >>> from skcig.extend import Linear, Sum
    >>> mean = Sum([Linear([1.0, 1.0]), Linear([1.0, -1.0])], weights=[0.5, 0.5])
    """

    __module__ = "skcig.extend"

    members: Sequence[Description] | Mapping[str, Description]
    weights: ArrayLike | None = None


@dataclass(frozen=True, eq=False)
class Chain:
    """Stages in series, each of what the one before it returns.

    Parameters
    ----------
    stages : sequence of pieces, or mapping from their names to them
        A stage before the last may also be any fitted transformer.

    Examples
    --------
    >>> import numpy as np
    >>> from skcig.extend import Chain, Linear, Link
    >>> rate = Chain([Linear([0.1, 0.2]), Link(np.exp, elementwise=True)])
    """

    __module__ = "skcig.extend"

    stages: Sequence[Description] | Mapping[str, Description]


def before_last_link(description: Description) -> tuple[Chain, Link] | None:
    """A description that ends in a link, as what comes before it and that link."""
    if isinstance(description, Mapping):
        description = description.get("predict")
    if not isinstance(description, Chain):
        return None
    stages = description.stages
    *_, last = stages.values() if isinstance(stages, Mapping) else stages
    if not isinstance(last, Link):
        return before_last_link(last) if len(stages) == 1 else None
    if isinstance(stages, Mapping):
        return Chain(dict(list(stages.items())[:-1])), last
    return Chain(stages[:-1]), last
