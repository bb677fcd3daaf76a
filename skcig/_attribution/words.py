"""Texts as a table of their words, each explained from the same text with none."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from .._engines.objective import Objective
from .._explanation._words import WordTable
from .._inputs import as_table
from .._inputs.loaders import LABELS
from .._model.changes import stale_error
from .._model.features import Rows
from .._model.fitted import FittedModel
from .._model.library import Library, encoder_in
from .._model.texts import SIDES, Text, Words
from .._types import Array, Indices, Mask, Sparse
from .._warnings import warn
from . import gate
from .results import Attributions, gather
from .route import Points, Route
from .targets import Targets

_ID = re.compile(r"[!-~]*\d[!-~]*")  # one word of ASCII, with a digit


def read_encoder(model: FittedModel, output: str) -> None:
    """Read a Pipeline by its sentence encoder's library, in place of its head's."""
    if (encoder := encoder_in(model.estimator)) is None:
        raise stale_error()
    with model.running(model.sample) as inputs:
        encoder.readout = model.readout(inputs.final, output=output)
        model.library = encoder.opened(model.sample)


def read_texts(
    X: Any, library: Library, sides: Sequence[str] = ()
) -> tuple[NDArray[np.object_], bool]:
    """One text or pair, or many; and whether it was one.

    ``sides`` are the columns of a table of pairs that ``fit`` saw.
    """
    if isinstance(X, pd.Series) and _sides_among(X.index, sides):
        X = X.to_dict()  # a row of such a table
    if isinstance(X, Mapping):
        single = all(isinstance(X[k], str) for k in _sides_among(X, sides) or X)
    elif isinstance(X, list | tuple) and 1 not in library.n_sides:
        single = len(X) == 2 and isinstance(X[0], str)
    else:
        single = isinstance(X, str)
    items = [X] if single else X
    if not isinstance(items, list | tuple):
        items = as_table(items)
    if isinstance(items, pd.DataFrame):
        items = _pairs_in(items, sides, library).to_numpy()
    texts = (_as_text(item, library, sides) for item in items)
    return np.fromiter(texts, object), single


def sides_in(X: Any) -> list[str]:
    """The names of the two texts, if ``X`` is a table of pairs, or their records."""
    first = X[0] if isinstance(X, list | tuple) and X else X
    if nw.dependencies.is_into_dataframe(X):
        first = nw.from_native(X).columns
    elif not isinstance(first, Mapping):
        return []
    names = [name for name in first if isinstance(name, str)]
    return _sides_among(names, ()) or names * (len(names) == 2)


def _sides_among(labels: Iterable[Any], sides: Sequence[str]) -> list[str]:
    known = (list(own) for own in (SIDES, sides) if own and {*own} <= {*labels})
    return next(known, [])


def _pairs_in(frame: pd.DataFrame, sides: Sequence[str], library: Library) -> Any:
    """Its two columns of texts, in the order in which the model reads them."""
    frame = frame[_sides_among(frame, sides) or list(frame)]
    names = [name for name in frame if isinstance(name, str)]
    if sides and names and names not in (list(sides), list(SIDES)):
        raise ValueError(f"X has the columns {names}, but fit saw {list(sides)}.")
    classes = {str(label).lower() for label in getattr(library, "classes", ())}
    for name, cells in frame.items() if frame.shape[1] == 2 else ():
        texts = {str(cell).lower() for cell in cells}
        are_ids = name not in SIDES and all(map(_ID.fullmatch, texts))
        if (
            str(name).lower() in LABELS
            or texts <= classes
            or (are_ids and 1 in library.n_sides)
        ):
            raise ValueError(
                f"Two columns are read as a pair of texts, but {name!r} seems to hold "
                "labels or ids. Pass only the column of texts; or for pairs, a list of "
                "tuples."
            )
    return frame


def _as_text(item: Any, library: Library, sides: Sequence[str]) -> Text:
    if _sides_among(getattr(item, "_fields", ()), sides):  # a row of itertuples
        item = item._asdict()
    if isinstance(item, Mapping) and (names := _sides_among(item, sides)):
        item = [item[name] for name in names]
    if isinstance(item, str) and 1 in library.n_sides:
        return str(item)
    is_pair = isinstance(item, list | tuple | np.ndarray) and len(item) == 2
    if is_pair and 2 in library.n_sides and all(isinstance(s, str) for s in item):
        return str(item[0]), str(item[1])
    forms = {
        1: "texts, each a str",
        2: "pairs, each a tuple of two str or a dict with 'text' and 'text_pair'",
    }
    raise ValueError(
        f"This {type(library.model).__name__} takes "
        f"{', or '.join(forms[n] for n in library.n_sides)}. X holds {item!r:.60}."
    )


def read_words(
    model: FittedModel, X: Any, sides: Sequence[str]
) -> tuple[Rows, NDArray[np.object_], NDArray[np.object_]]:
    """The table of where each word ends; the texts; and the ``Words`` of each."""
    texts, single = read_texts(X, model.library, sides)
    names = [] if sides or 1 not in model.library.n_sides else sides_in(X)
    if names and names != list(SIDES):
        warn(
            f"The columns {names} are read as a pair of texts, though fit saw no such "
            "columns. For single texts, pass their column. For pairs, fit on these."
        )
    with model.configured():
        words = [model.library.words(text) for text in texts]
    if cuts := [own.cut_at for own in words if own.cut_at]:
        warn(
            f"{len(cuts)} of {len(words)} texts are longer than the model's "
            f"{max(cuts)} tokens, and are cut as truncation=True cuts them. The words "
            "that it does not read get 0."
        )
    table = WordTable(list(texts), [own.spans for own in words])
    rows = Rows(table.ends, table.documents, single, table.names)
    return rows, texts, np.array(words, dtype=object)


def attribute_texts(
    route: Route, ends: Sparse, words: NDArray[np.object_], targets: Targets
) -> Attributions:
    """Some rows of what :func:`read_words` gives."""
    groups: dict[tuple[int, ...], list[int]] = {}
    for i, own in enumerate(words):
        groups.setdefault(own.engine.lengths, []).append(i)
    parts = []
    for rows in map(np.array, groups.values()):
        objective = targets[rows].objective(route.readout)
        result = _attribute(route, list(words[rows]), objective)
        values = _by_name(result.values, ends[rows])
        errors = _by_name(result.std_errors, ends[rows])
        parts.append((rows, replace(result, values=values, std_errors=errors)))
    return replace(gather(parts, ends), targets=targets.chosen)


def _attribute(route: Route, words: list[Words], objective: Objective) -> Attributions:
    """Texts of one length together, with a column for each word in its order."""
    counts = np.array([len(own.spans) for own in words])
    is_word, numbers = np.arange(counts.max()) < counts[:, None], np.arange(len(words))
    present, absent = (np.c_[is_word * share, numbers] for share in (1.0, 0.0))
    engine = words[0].engine.joined([own.engine for own in words])
    width = present.shape[1]
    route = route.for_words(replace(words[0], engine=engine), np.arange(width), width)
    with route.model.configured():
        start = Points(absent, route.layout, engine.real_scores(absent))
    scores = np.vstack([own.scores for own in words])
    given = [own.outputs for own in words if own.outputs is not None]
    end = Points(present, route.layout, scores, np.vstack(given) if given else None)
    if not gate.link_holds(route, end).all():
        raise ValueError(
            "The outputs for some texts do not follow from the network's logits by a "
            "softmax or a sigmoid. Explain a plain pipeline or model of the same "
            "network and tokenizer."
        )
    paths = route.paths(end, objective, np.zeros((1, width)), np.ones(1))
    heights = (objective(own.scores.astype(np.float64)) for own in (end, start))
    result = Attributions.of(route.estimate(paths), *heights)
    largest = np.abs(start.scores).max(axis=1, keepdims=True)
    result.allowed[:] = gate.allowed_residuals(route, result, end, objective, largest)

    def at_starts(some: Indices) -> tuple[Mask, Array]:
        return route.compare(start.take(some), objective.take(some))

    if not gate.sums_hold(route, result, end, objective, at_starts).all():
        raise ValueError(
            "For some texts, the model does more with its tokens than look up their "
            "vectors, so no path between those leads from the masked text to the text."
        )
    return result


def _by_name(values: Any, ends: Sparse) -> Sparse:
    """From a column for each word of a text, in order, to the columns of the table."""
    cells = ends.tocoo()
    order = np.lexsort((cells.data, cells.row))
    rows, columns = cells.row[order], cells.col[order]
    in_text = np.arange(len(rows)) - ends.indptr[rows]
    return sparse.csr_array((values[rows, in_text], (rows, columns)), ends.shape)
