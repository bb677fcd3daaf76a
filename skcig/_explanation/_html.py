"""The HTML view of an explanation, for notebooks.

Styles are inline and colours translucent, so that the view suits a light or a dark
page. Every text that comes from the user passes through ``_literal`` or ``escape``.
"""

from html import escape
from typing import Any

import numpy as np

from . import _cells, _labels, _summary
from ._shading import shaded_words
from ._view import Viewable

_MAX_FEATURES = 10
_MAX_DOCUMENTS = 5
_MAX_CHARACTERS = 5000
_MAX_WIDTH = 48
_CELL = "padding:2px 8px;border:none;white-space:nowrap"


def render(explanation: Viewable) -> str:
    """Show one row's strongest features, or the most important ones of many rows."""
    table = explanation._table()
    parts = [f"<div><b>Explanation</b> of {escape(_labels.summary(explanation))}</div>"]
    if len(table) == 1:
        parts += [_totals(table[0]), _document(table[0]), _row_table(table[0])]
    elif len(table) > 1:
        parts += [_document(row) for row in table[:_MAX_DOCUMENTS]]
        parts.append(_importance_table(table))
    style = "display:grid;gap:6px;justify-items:start;font-size:0.9em"
    return f'<div style="{style}">{"".join(parts)}</div>'


def _totals(row: Viewable) -> str:
    if row.base_values is None or row.outputs is None:
        return ""
    scale = np.abs(row.values).max(initial=0)
    base, output = (_labels.amount(v, scale) for v in (row.base_values, row.outputs))
    if row._is_change:
        return f"<div>From {base} before the change to <b>{output}</b> after it</div>"
    return f"<div>From the base value {base} to the output <b>{output}</b></div>"


def _row_table(row: Viewable) -> str:
    shown = _cells.largest(row.values, _MAX_FEATURES)
    scale = np.abs(row.values).max(initial=0)
    cells = _labels.cells(row, shown, _MAX_WIDTH)
    lines = [
        [_text(row.feature_names[j]), _literal(cell), *_amount(row.values[j], scale)]
        for j, cell in zip(shown, cells)
    ]
    if rest := len(row.values) - len(shown):
        total = np.delete(row.values, shown).sum()
        tail = ["", ""] if row.base_values is None else _amount(total, scale)
        lines.append([f"<i>{_labels.count(rest, 'other feature')}</i>", "", *tail])
    return _table(["feature", "value", "attribution", ""], lines)


def _importance_table(table: Viewable) -> str:
    sizes = _summary.average(abs(table.values), np.ones(len(table)))
    lines = [
        [_text(table.feature_names[j]), *_amount(sizes[j], sizes.max(), signed=False)]
        for j in _cells.largest(sizes, _MAX_FEATURES)
    ]
    if rest := len(sizes) - len(lines):
        lines.append([f"<i>{_labels.count(rest, 'other feature')}</i>", "", ""])
    return _table(["feature", "mean |attribution|", ""], lines)


def _table(header: list[str], lines: list[list[str]]) -> str:
    # The last column holds the bars, and the one before it the numbers.
    sides = ["left"] * (len(header) - 2) + ["right", "left"]

    def line(tag: str, cells: list[str]) -> str:
        tagged = (
            f'<{tag} style="{_CELL};text-align:{side}">{cell}</{tag}>'
            for cell, side in zip(cells, sides)
        )
        return f"<tr>{''.join(tagged)}</tr>"

    body = "".join(line("td", cells) for cells in lines)
    return (
        '<table style="border-collapse:collapse;margin:0;width:auto;color:inherit">'
        f"<thead>{line('th', header)}</thead><tbody>{body}</tbody></table>"
    )


def _amount(value: float, scale: float, *, signed: bool = True) -> list[str]:
    """A number and its bar, which starts in the middle if it has a sign."""
    room = 80 if signed else 160
    width = room * min(1, abs(value) / scale) if scale > 0 else 0
    left = (room - width * (value < 0)) * signed
    colour = _labels.colour(value) if signed else _labels.UNSIGNED
    return [
        _labels.amount(value, scale, signed=signed),
        f'<div style="width:160px"><div style="height:10px;width:{width:.0f}px;'
        f'margin-left:{left:.0f}px;background:{colour}"></div></div>',
    ]


def _document(row: Viewable) -> str:
    """Shade each word by the attributions of the terms that it is a part of."""
    if row.documents is None:
        return ""
    text, words = shaded_words(row, _MAX_CHARACTERS)
    scale = max((abs(word.share) for word in words), default=0)
    pieces, done = [], 0
    for start, end, share in words:
        if share:
            pieces += [escape(text[done:start]), _mark(text[start:end], share, scale)]
            done = end
    pieces.append(escape(text[done:]))
    # The classes stop notebooks from reading the text between two $ as mathematics.
    return (
        '<div class="tex2jax_ignore mathjax_ignore" style="max-width:48em;'
        "white-space:pre-wrap;line-height:1.7;padding-left:8px;"
        f'border-left:3px solid #8886">{"".join(pieces)}</div>'
    )


def _mark(word: str, share: float, scale: float) -> str:
    opacity = round(255 * 0.6 * abs(share) / scale)
    return (
        f'<span title="{_labels.amount(share, scale, signed=True)}" style="background:'
        f'{_labels.colour(share)}{opacity:02x};border-radius:3px">{escape(word)}</span>'
    )


def _text(value: Any) -> str:
    return _literal(_labels.shorten(str(value), _MAX_WIDTH))


def _literal(text: str) -> str:
    # A dollar sign in an element of its own cannot open a formula.
    return escape(text).replace("$", "<span>$</span>")
