"""What all plots share: their Axes, their look, and the checks of their arguments."""

from __future__ import annotations

from collections.abc import Iterable
from numbers import Integral
from typing import TYPE_CHECKING, Any, NewType

import numpy as np

from .._explanation import _cells, _labels
from .._explanation.explanation import Explanation

if TYPE_CHECKING:
    from matplotlib.axes import Axes as Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure
else:  # for the annotations of all plots, since matplotlib is optional and slow to load
    Axes = NewType("Axes", object)

GREY = "#8C8C8C"
# Okabe and Ito's palette without its yellow, which is faint on white.
PALETTE = (
    _labels.NEGATIVE,
    _labels.POSITIVE,
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
)


def figure(width: float, height: float) -> Figure:
    """Make a new figure."""
    try:
        import matplotlib.pyplot as plt
    except ModuleNotFoundError as error:
        raise ImportError(
            "skcig.plot needs matplotlib, which comes with the 'plots' extra: "
            'pip install "skcig[plots]"'
        ) from error
    return plt.figure(figsize=(width, height), layout="constrained")


def axes(ax: Axes | None, *, width: float = 7.0, height: float = 4.0) -> Axes:
    """Return ``ax``, or the Axes of a new figure, with an open frame."""
    ax = figure(width, height).add_subplot() if ax is None else ax
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def listing(ax: Axes | None, labels: list[str], *, pitch: float = 0.32) -> Axes:
    """Return Axes with a line for each label, from the top down."""
    ax = axes(ax, height=max(2.0, 0.9 + pitch * len(labels)))
    ax.set_yticks(range(len(labels)), [literal(label) for label in labels])
    ax.set_ylim(len(labels) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0, pad=6)
    ax.spines["left"].set_visible(False)
    return ax


def points(ax: Axes) -> np.ndarray:
    """Return the width and height of the Axes in points, before any layout."""
    return np.array(ax.bbox.size) * 72 / ax.figure.dpi


def letters(ax: Axes, font_size: float) -> float:
    """Estimate how many letters fit across the Axes."""
    return points(ax)[0] / (0.6 * font_size)


def category_ticks(ax: Axes, labels: list[str]) -> None:
    """Put the labels at 0, 1, 2... on the x-axis, slanted if they would collide."""
    ax.set_xticks(range(len(labels)), [literal(label) for label in labels])
    if len(labels) * (1 + max(map(len, labels))) > letters(ax, 10):
        for label in ax.get_xticklabels():
            label.set(rotation=55, ha="right", rotation_mode="anchor", size="small")


def colours(n: int) -> list[Any]:
    """Return ``n`` different colours."""
    if n <= len(PALETTE):
        return list(PALETTE[:n])
    from matplotlib import colormaps

    return list(colormaps["turbo"](np.linspace(0.05, 0.95, n)))


def ink(ax: Axes) -> Any:
    """Return the colour of text, which is light under a dark style."""
    return ax.xaxis.label.get_color()


def literal(text: Any) -> str:
    """Stop matplotlib from reading the user's dollar signs as mathematics."""
    return str(text).replace("$", r"\$")


def name(feature: Any) -> str:
    """Fit a feature's name into a margin."""
    return _labels.shorten(str(feature), 32)


def row_labels(row: Explanation, columns: np.ndarray) -> list[str]:
    """Write "feature = value" for some features of one row."""
    form = "{} = {}" if row.documents is None else "{} ({})"
    return [
        form.format(name(feature), cell) if cell else name(feature)
        for feature, cell in zip(
            row.feature_names[columns], _labels.cells(row, columns, 20)
        )
    ]


def measure(explanation: Explanation, *, signed: bool = True) -> str:
    """Say what the values of an explanation are, or else the means of their sizes."""
    quantity = _labels.quantity(explanation)
    if explanation.base_values is not None:
        quantity = f"attribution to the {quantity}"
    return literal(quantity if signed else f"mean absolute {quantity}")


def label_ranking(ax: Axes, label: str, n_shown: int, features: np.ndarray) -> None:
    """Label the x-axis of a listing, and say so if features were left out."""
    if n_shown < len(features):
        label += f"\n(top {n_shown} of {len(features):,} features)"
    ax.set_xlabel(label)
    group_thousands(ax.xaxis)


def annotate(ax: Axes, text: str, x: float, y: float, **style: Any) -> None:
    """Write ``text`` just to the right of a point."""
    ax.annotate(text, (x, y), (5, 0), textcoords="offset points", va="center", **style)


def legend_above(
    ax: Axes, handles: Any, labels: Any, *, columns: int = 3, **style: Any
) -> None:
    """Put a legend where it cannot cover the data."""
    entry = 7 + max(map(len, labels), default=0)  # its mark and the gap take seven
    columns = int(np.clip(letters(ax, 8) // entry, 1, columns))
    style |= {"ncols": columns, "frameon": False, "fontsize": "small"}
    ax.legend(handles, labels, loc="lower center", bbox_to_anchor=(0.5, 1), **style)


def group_thousands(*scales: Axis) -> None:
    """Write 250,000 rather than 250000 or 2.5e5, but leave years alone."""
    for axis in scales:
        if 1e4 <= np.abs(axis.get_view_interval()).max() < 1e12:
            axis.set_major_formatter(lambda x, _: _labels.with_minus(f"{x:,.12g}"))
            axis.get_major_locator().set_params(nbins=6)  # type: ignore[call-arg]


def heat_scale(limit: float, *, signed: bool = True, opacity: float = 1) -> Any:
    """Colours for sizes up to ``limit``. Zero is clear, which suits a dark page too."""
    from matplotlib import cm, colors

    low, high = _labels.NEGATIVE, _labels.POSITIVE if signed else _labels.UNSIGNED
    stops = [(0.5 * signed, (high, 0)), (1.0, (high, opacity))]
    if signed:
        stops = [(0.0, (low, opacity)), (0.5, (low, 0)), *stops]
    return cm.ScalarMappable(
        colors.Normalize(-(limit or 1) * signed, limit or 1),
        colors.LinearSegmentedColormap.from_list(
            "heat", [(place, colors.to_rgba(colour)) for place, colour in stops]
        ),
    )


def heat_key(ax: Axes, scale: Any, label: str = "") -> None:
    """Add a key to :func:`heat_scale`, as tall as the Axes whatever their shape."""
    key = ax.figure.colorbar(scale, cax=ax.inset_axes((1.03, 0, 0.03, 1)), label=label)
    key.ax.spines[:].set_visible(False)


def as_table(explanation: Any) -> Explanation:
    """Check an explanation, and give it a row axis and flat features."""
    if not isinstance(explanation, Explanation):
        raise TypeError(
            f"Expected an Explanation, got {type(explanation).__name__}. Pass what "
            "explainer.explain(X) returns; transform gives only the numbers."
        )
    table = explanation._table()
    if 0 in table.shape:
        raise ValueError(f"There is nothing to plot in {_labels.summary(table)}.")
    return table


def as_row(explanation: Any, plot: str) -> Explanation:
    """Check that an explanation is of one row, and return that row, flat."""
    table = as_table(explanation)
    if len(table) > 1:
        raise ValueError(
            f"{plot} draws one row, but this Explanation has {len(table):,}. "
            f"Pick one, as in {plot}(explanation[0])."
        )
    return table[0]


def largest(sizes: Iterable[float], max_display: int | None) -> np.ndarray:
    """Return the positions of the largest sizes, largest first."""
    is_count = isinstance(max_display, Integral) and max_display >= 1
    if not is_count and max_display is not None:
        raise ValueError(
            f"max_display must be a positive integer or None, got {max_display!r}."
        )
    return _cells.largest(sizes, max_display)
