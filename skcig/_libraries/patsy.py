"""A linear predictor of a patsy formula, as a polynomial of the formula's factors.

A factor, such as ``np.log(age)`` or ``C(region)``, mostly reads one column, so the path
is straight after the factors. Each column of the design matrix is a product of theirs.
"""

import ast
from collections import OrderedDict
from collections.abc import Callable
from functools import partial
from itertools import compress, product
from typing import Any

import numpy as np
import pandas as pd
from patsy import DesignInfo, SubtermInfo, Term, dmatrix
from scipy import sparse
from sklearn.preprocessing import FunctionTransformer

from .._inputs import as_table, is_numeric, take_columns
from .._model.pieces import Chain, Columnwise, Differentiable, Linear
from .._types import Array, Indices


def read(design: DesignInfo, coef: Array, X: Any) -> Chain:
    """``design matrix @ coef``, where ``coef`` has a column for each score."""
    codings: dict[Term, list[SubtermInfo]] = OrderedDict()  # as patsy insists
    products: list[list[tuple[Any, int]]] = []
    for subterms in design.term_codings.values():
        for subterm in subterms:
            columns = [_coded(design, subterm, f, codings) for f in subterm.factors]
            # In patsy's order, the first factor's columns change the fastest.
            products += map(list, product(*reversed(columns)))
    made = [
        (term.factors[0], k)
        for term, own in codings.items()
        for k in range(sum(coding.num_columns for coding in own))
    ]
    factors = DesignInfo(list(map(str, range(len(made)))), design.factor_infos, codings)
    steps = _steps(factors, made, as_table(X))

    # Shorter products are filled up with a last column, of ones.
    place = {column: j for j, column in enumerate(made)}
    picks = np.full((max(map(len, products)), len(products)), len(made))
    for j, own in enumerate(products):
        picks[: len(own), j] = [place[column] for column in own]
    if len(picks) == 1:
        slopes = np.zeros((len(made) + 1, coef.shape[1]))
        slopes[picks[0]] = coef
        return Chain(steps | {"": Linear(slopes[:-1], slopes[-1])})
    polynomial = Differentiable(partial(_polynomial, picks, coef))
    return Chain(steps | {"": polynomial})


def _coded(
    design: DesignInfo,
    subterm: SubtermInfo,
    factor: Any,
    codings: dict[Term, list[SubtermInfo]],
) -> list[tuple[Any, int]]:
    """Add a factor, coded as in this subterm, to ``codings``; give its columns."""
    contrasts = {f: c for f, c in subterm.contrast_matrices.items() if f == factor}
    width = design.factor_infos[factor].num_columns
    if contrasts:
        width = contrasts[factor].matrix.shape[1]
    own = codings.setdefault(Term([factor]), [])
    start = sum(coding.num_columns for coding in own)
    own.append(SubtermInfo([factor], contrasts, width))
    return [(factor, k) for k in range(start, start + width)]


def _steps(factors: DesignInfo, made: list[tuple[Any, int]], X: Any) -> dict[str, Any]:
    """The steps that evaluate the factors. ``made`` has that of each column.

    One such as ``I(debt / income)`` bends the path. A second step makes it, so that the
    path stays straight after the others.
    """
    found = {factor: _columns_in(factor, X) for factor in factors.factor_infos}
    is_plain = np.array([len(found[factor]) == 1 for factor, _ in made])
    plain, mixed = (
        _evaluator(factors, {factor for factor, _ in compress(made, chosen)})
        for chosen in (is_plain, ~is_plain)
    )
    sources = [found[factor][0] for factor, _ in compress(made, is_plain)]
    if is_plain.all():
        return {"formula": Columnwise(plain, sources, categories(factors, X))}
    raw = np.unique(np.concatenate([own for own in found.values() if len(own) != 1]))
    if not (len(raw) and sources and all(map(is_numeric, X.dtypes.iloc[raw]))):
        return {"formula": FunctionTransformer(_evaluator(factors, {*found}))}

    def first(X: Any) -> Array:
        return np.hstack([plain(X), np.asarray(take_columns(as_table(X), raw), float)])

    def second(Z: Array) -> Array:
        columns = np.empty((len(Z), len(made)))
        columns[:, is_plain], inputs = np.split(np.asarray(Z), [len(sources)], axis=1)
        columns[:, ~is_plain] = mixed(pd.DataFrame(inputs, columns=X.columns[raw]))
        return columns

    before = Columnwise(first, [*sources, *raw], categories(factors, X))
    return {"factors": before, "formula": FunctionTransformer(second)}


def _evaluator(factors: DesignInfo, chosen: set[Any]) -> Callable[[Any], Array]:
    """The function for the columns of some of the factors."""
    codings = OrderedDict(
        (term, own)
        for term, own in factors.term_codings.items()
        if term.factors[0] in chosen
    )
    n = sum(coding.num_columns for own in codings.values() for coding in own)
    infos = {factor: factors.factor_infos[factor] for factor in chosen}
    design = DesignInfo(list(map(str, range(n))), infos, codings)
    return lambda X: np.asarray(dmatrix(design, as_table(X), NA_action="raise"))


def categories(design: DesignInfo, X: Any) -> list[int]:
    """The columns of a frame whose own values are the levels of a factor."""
    return [
        j
        for factor, info in design.factor_infos.items()
        for j in _columns_in(factor, X).tolist()
        if X.iloc[:, j].isin(info.categories or ()).all()
    ]


def _columns_in(factor: Any, X: Any) -> Indices:
    """A column appears as a variable, or as the string in Q("a name")."""
    nodes = ast.walk(ast.parse(factor.code))
    words = [getattr(node, "id", getattr(node, "value", None)) for node in nodes]
    return np.flatnonzero(X.columns.isin([w for w in words if isinstance(w, str)]))


def _polynomial(
    picks: Indices, coef: Array, points: Array
) -> tuple[Array, Callable[[Array], Array]]:
    columns = np.vstack([points.T, np.ones(len(points))])
    factors = columns[picks]  # (order, n_products, n)

    def pullback(weights: Array) -> Array:
        others = [np.delete(factors, k, 0).prod(axis=0) for k in range(len(picks))]
        slopes = (np.stack(others) * (coef @ weights.T)).reshape(picks.size, -1)
        cells = picks.ravel(), np.arange(picks.size)
        adding = sparse.csr_array((np.ones(picks.size), cells))
        return np.asarray(adding @ slopes)[: points.shape[1]].T

    return factors.prod(axis=0).T @ coef, pullback
