"""The attributions of a time series, by time step and channel."""

from collections.abc import Sequence

import numpy as np

from .._explanation.explanation import Explanation
from . import _canvas
from ._canvas import Axes

_MAX_NAMED = 30  # channels; the labels of more would collide


def sequence(
    explanation: Explanation,
    *,
    channels: Sequence[str] | None = None,
    time_axis: int = 0,
    ax: Axes | None = None,
) -> Axes:
    """Draw a band for each channel of a time series, coloured by its attributions.

    One row keeps its signs, and each band shows its channel's own values as a line.
    Many rows give their mean absolute attributions.

    Parameters
    ----------
    explanation : Explanation
        Of rows with two axes. From several inputs, select one by its name.
    channels : list of str, default=None
        The names of the channels. None numbers them.
    time_axis : {0, 1}, default=0
        The axis of a row that is time: 0 as for an LSTM, 1 as for ``Conv1d``.
    ax : matplotlib.axes.Axes, default=None
        Where to draw. None makes a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The Axes drawn on.

    Examples
    --------
    >>> import numpy as np
    >>> from skcig import IGExplainer, plot
    >>> X = np.random.default_rng(0).normal(size=(20, 24, 2))
    >>> explainer = IGExplainer(lambda X: X[:, -6:, 0].sum(axis=1)).fit(X)
    >>> ax = plot.sequence(explainer.explain(X[0]), channels=["pulse", "pressure"])
    >>> ax.images[0].get_array().shape
    (2, 24)
    """
    table, shape = _canvas.as_table(explanation), explanation._row_shape
    if len(shape) != 2:
        raise ValueError(
            f"sequence draws rows of time steps and channels, not of shape {shape}. "
            "From several inputs, select one by its name, as in explanation['series']."
        )
    if time_axis not in (0, 1):
        raise ValueError(f"time_axis must be 0 or 1, got {time_axis!r}.")
    n_channels, signed = shape[1 - time_axis], len(table) == 1
    if channels is not None and len(channels) != n_channels:
        raise ValueError(
            f"There are {len(channels)} names for {n_channels} channels. If time is "
            f"the other axis of {shape}, pass time_axis={1 - time_axis}."
        )

    def bands(row: np.ndarray) -> np.ndarray:
        return np.moveaxis(np.asarray(row, float).reshape(shape), time_axis, 1)

    heat = bands(table.values if signed else table.importance().to_numpy())
    ax = _canvas.axes(ax, height=float(np.clip(1.2 + 0.5 * n_channels, 2.8, 8)))
    scale = _canvas.heat_scale(np.abs(heat).max(), signed=signed)
    ax.imshow(heat, scale.cmap, scale.norm, aspect="auto", interpolation="nearest")
    if n_channels <= _MAX_NAMED:
        names = range(n_channels) if channels is None else channels
        labels = [_canvas.literal(_canvas.name(name)) for name in names]
        ax.set_yticks(range(n_channels), labels)
        if signed and table.data is not None:
            _draw_values(ax, bands(table.data))
    ax.locator_params(axis="x", integer=True)
    ax.set(xlabel="time step", ylabel="channel" if channels is None else "")
    ax.set_title(_canvas.measure(table, signed=signed), fontsize="medium")
    _canvas.heat_key(ax, scale)
    return ax


def _draw_values(ax: Axes, bands: np.ndarray) -> None:
    """Scale each channel to its own band. The y-axis runs downwards."""
    for i, values in enumerate(bands):
        middle, spread = (values.max() + values.min()) / 2, np.ptp(values) or 1
        ax.plot(i - 0.8 * (values - middle) / spread, color=_canvas.ink(ax), lw=0.8)
