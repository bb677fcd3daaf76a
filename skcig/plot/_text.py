"""One text, with its words shaded by their attributions."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._explanation import _labels
from .._explanation._shading import ShadedWord, shaded_words, unshaded
from .._explanation.explanation import Explanation
from . import _canvas
from ._canvas import Axes

# In points. A line breaks early at a space, to leave room for a comma after its word.
_SIZE, _PITCH, _SPACE, _MARGIN = 11, 19, 5, 16
# The width and the greatest height of the text in a new figure.
_ROOM = 430, 50 * _PITCH
# Line breaks, other space, and runs that fit on a line even in a script with no spaces.
_PIECE = re.compile(r"\s*\n\s*|\s+|\S{1,24}")
_STYLE: dict[str, Any] = {"size": _SIZE, "parse_math": False, "in_layout": False}


def text(
    explanation: Explanation, *, colorbar: bool = True, ax: Axes | None = None
) -> Axes:
    """Write out one text, and shade each word by its attribution.

    A vectorizer's phrase is spread over its words. A note gives the sum of all that is
    not shown: terms that count by their absence, and the end of a long text.

    Parameters
    ----------
    explanation : Explanation
        One text, or one pair of texts.
    colorbar : bool, default=True
        Whether to add a key to the colours.
    ax : matplotlib.axes.Axes, default=None
        Where to draw as many lines as fit. None makes a new figure, of up to 50.

    Returns
    -------
    matplotlib.axes.Axes
        The Axes drawn on.

    Examples
    --------
    >>> from sklearn.feature_extraction.text import CountVectorizer
    >>> from sklearn.linear_model import LogisticRegression
    >>> from sklearn.pipeline import make_pipeline
    >>> from skcig import IGExplainer, plot
    >>> model = make_pipeline(CountVectorizer(), LogisticRegression())
    >>> explainer = IGExplainer(model).fit(["dull", "fine"], ["bad", "good"])
    >>> ax = plot.text(explainer.explain("A fine, fine film"))
    >>> [word.get_text() for word in ax.texts if word.get_bbox_patch()]
    ['fine', 'fine']
    """
    row = _canvas.as_row(explanation, "text")
    document, words = shaded_words(row)
    is_new, ax = ax is None, _canvas.axes(ax)
    width, height = _ROOM if is_new else _canvas.points(ax)
    n_lines = max(1, int(height / _PITCH))
    limit = max((abs(word.share) for word in words), default=0)
    scale, line = _canvas.heat_scale(limit, opacity=0.7), 0
    for piece, start, share, x, line in _wrapped(_pieces(document, words), width):
        if line >= n_lines:
            words = [word for word in words if word.start < start]
            break
        shade = (
            {"facecolor": scale.to_rgba(share), "lw": 0, "pad": 1} if share else None
        )
        # Offsets in points keep the words apart however the Axes are resized.
        offset = x, -_PITCH * (line + 0.75)
        ax.annotate(
            piece,
            (0, 1),
            offset,
            "axes fraction",
            "offset points",
            bbox=shade,
            **_STYLE,
        )
    notes = ["the text goes on"] * (line >= n_lines)
    if row.base_values is not None and (rest := unshaded(row, words)):
        total = _labels.amount(rest, limit or abs(rest), signed=True)
        notes.append(f"terms that are not shown add {total}")
    ax.set(xticks=[], yticks=[], frame_on=False)
    ax.set_title(_canvas.measure(row), fontsize="medium", loc="left")
    ax.set_xlabel("; ".join(notes), fontsize="small", loc="left")
    if colorbar:
        _canvas.heat_key(ax, scale)
    if is_new:
        inches = 0.7 + _PITCH * np.clip(line + 1, 3, n_lines) / 72
        ax.figure.set(figheight=inches)
    return ax


def _pieces(document: str, words: list[ShadedWord]) -> Iterator[tuple[re.Match, float]]:
    """Cut the text at spaces and around the words. Each piece has its word's share."""
    done = 0
    for start, end, share in [*words, (len(document), len(document), 0.0)]:
        yield from ((piece, 0.0) for piece in _PIECE.finditer(document, done, start))
        yield from ((piece, share) for piece in _PIECE.finditer(document, start, end))
        done = end


def _wrapped(
    pieces: Iterator[tuple[re.Match, float]], width: float
) -> Iterator[tuple[str, int, float, float, int]]:
    """Each visible piece, with its start, its share, its x in points and its line."""
    from matplotlib.font_manager import FontProperties
    from matplotlib.textpath import text_to_path

    font = FontProperties(size=_SIZE)
    x, line, room = 0.0, 0, width
    for match, share in pieces:
        if (piece := match.group()).isspace():
            n_breaks = min(piece.count("\n"), 2)
            x, line = (0, line + n_breaks) if n_breaks else (x + _SPACE, line)
            room = width - _MARGIN
            continue
        length = text_to_path.get_text_width_height_descent(piece, font, False)[0]
        if x > 0 and x + length > room:
            x, line = 0, line + 1
        yield piece, match.start(), share, x, line
        x, room = x + length + 1, width
