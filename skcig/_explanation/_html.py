"""The HTML view of an explanation, for notebooks.

Styles are inline and colours translucent, so that the view suits a light or a dark
page. Every text that comes from the user passes through ``_literal`` or ``escape``.
"""

import re
from html import escape
from typing import Any

import numpy as np

from . import _cells, _labels, _summary, _words
from ._view import Viewable

_MAX_FEATURES = 10
_MAX_DOCUMENTS = 5
_MAX_CHARACTERS = 5000
_MAX_WIDTH = 48
_WORD = re.compile(r"\w+")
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
    document = row.documents
    text = document.decode(errors="replace") if type(document) is bytes else document
    text = text[:_MAX_CHARACTERS] + "…" * (len(text) > _MAX_CHARACTERS)
    if row._word_ends is None:
        found = list(_WORD.finditer(text))
        shares = _word_shares([word.group() for word in found], row)
        words = [(*word.span(), share) for word, share in zip(found, shares)]
    else:
        words = [word for word in _words.spelled(row) if word[1] <= _MAX_CHARACTERS]
    scale = max((abs(share) for *_, share in words), default=0)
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


def _word_shares(words: list[str], row: Viewable) -> np.ndarray:
    """Spread each term's attribution evenly over the words that spell it."""
    held = True if row.data is None else _cells.is_present(row.data)
    terms = {row.feature_names[j]: j for j in np.flatnonzero(held & (row.values != 0))}
    longest = max((term.count(" ") + 1 for term in terms), default=1)
    # Vectorizers join the words on both sides of one that they drop.
    spelled = {part for term in terms for part in term.split(" ")}
    tokens = [word if word in spelled else word.lower() for word in words]
    kept = [i for i, token in enumerate(tokens) if token in spelled]
    places: dict[np.intp, list[int]] = {}
    for size in range(1, longest + 1):
        for start in range(len(kept) - size + 1):
            run = kept[start : start + size]
            if (term := " ".join(tokens[i] for i in run)) in terms:
                places.setdefault(terms[term], []).extend(run)
    shares = np.zeros(len(words))
    for j, positions in places.items():
        np.add.at(shares, positions, row.values[j] / len(positions))
    return shares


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
