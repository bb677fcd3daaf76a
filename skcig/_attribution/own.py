"""Baselines that depend on the row: its own fixed inputs, and its own blurred image."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.ndimage import gaussian_filter

from .._inputs import (
    Bundle,
    Schema,
    column_positions,
    digest_of,
    take_columns,
    take_rows,
)
from .._inputs.axes import channel_axis
from .._inputs.mixing import row_hashes, with_columns
from .._storage import record
from .._types import Array, Indices, Mask, Table
from .._warnings import warn

# The blur's standard deviation, as a share of the image's side. It leaves the layout of
# light and colour, and no object that a classifier can name.
_BLUR = 0.1

_MASK_OR_LENGTH = re.compile("mask|len|pad|position|token_type", re.IGNORECASE)


@record("own_baselines")
@dataclass(frozen=True, eq=False)
class OwnBaselines:
    """The columns of a baseline that come from the row being explained.

    The stored baselines have only placeholders there.
    """

    fixed: Mask
    blurred: Mask

    @property
    def columns(self) -> Mask:
        return self.fixed | self.blurred

    def kinds(self, table: Table) -> Indices:
        """A number that is equal for the rows that have the same baselines."""
        hashes = row_hashes(take_columns(table, np.flatnonzero(self.columns)))
        return (hashes >> 12).astype(np.intp)  # with room for a tag to add its class

    def starts(self, schema: Schema, baselines: Table, table: Table) -> Table:
        """The baselines of the first row, then those of the second, and so on."""
        row, baseline = np.indices((table.shape[0], baselines.shape[0])).reshape(2, -1)
        starts, ends = take_rows(baselines, baseline), take_rows(table, row)
        if self.blurred.any():
            starts = np.where(self.blurred, _blurred(schema, ends), starts)
        return self.held(schema, starts, ends)

    def held(self, schema: Schema, starts: Table, ends: Table) -> Table:
        """Each start, with the fixed columns of the end at the same position."""
        starts = with_columns(starts, ends, self.fixed)
        if (bundle := schema.bundle) is None:
            return starts
        return bundle.joined(bundle.framed(bundle.split(starts)))

    def with_placeholders(self, schema: Schema, baselines: Table, row: Table) -> Table:
        """Baselines whose fixed columns the model can take, as those of a real row."""
        if not self.fixed.any():
            return baselines
        if (
            bundle := schema.bundle
        ) and bundle.padding:  # no padding may replace a token
            row = np.where(bundle.columns([bundle.padding.mask]), 1, row)
        rows = take_rows(row, np.zeros(baselines.shape[0], dtype=np.intp))
        return self.held(schema, baselines, rows)

    def digest(self, schema: Schema, baselines: Table, weights: Array) -> str:
        """Equal for explainers that give each row the same baselines."""
        own = pd.DataFrame({"name": schema.names, "fixed": self.fixed})[self.columns]
        digest = digest_of(own, np.ones(len(own)))
        if len(shared := np.flatnonzero(~self.columns)):
            digest += digest_of(take_columns(baselines, shared), weights)
        return digest


def fixed_columns(fixed: Any, schema: Schema, table: Table, model: Any) -> Mask:
    """The columns that the parameter ``fixed`` stands for."""
    mask, bundle = np.zeros(table.shape[1], dtype=bool), schema.bundle
    if isinstance(fixed, str) and fixed == "auto":
        return mask if bundle is None else bundle.columns(bundle.masks(table, model))
    keys = [] if fixed is None else fixed
    if bundle is not None:  # a name or a position is first of all that of an input
        keys = np.atleast_1d(np.array(keys, object)).tolist()
        if any(isinstance(key, bool | np.bool_) for key in keys):
            raise ValueError("Among several inputs, fixed takes names or positions.")
        mask = bundle.columns(list((inputs := bundle.named(keys, model)).values()))
        keys = [str(key) for key in keys if key not in inputs]
    mask[column_positions(schema, keys, parameter="fixed")] = True
    if mask.all():
        raise ValueError("fixed holds all of X, which leaves nothing to explain.")
    return mask


def warn_if_not_zeroed(bundle: Bundle, row: Array, model: Any) -> None:
    """An input that is held for being constant may be a flag, and not a mask."""
    names = bundle.positions(model).items()
    masks = {i for name, i in names if _MASK_OR_LENGTH.search(str(name))}
    held = [i for i in bundle.fixed if i not in masks and row[bundle.runs[i]].any()]
    if held:
        warn(
            f"{[bundle.stems[i] for i in held]} never change in X, and so are held as "
            "masks or lengths are, with no credit. To start them from 0 too, pass "
            "fixed=None. To hold them, name them in fixed."
        )


def image_columns(schema: Schema) -> Mask:
    """The cells of the inputs that are images. A lone one may lack its channel axis."""
    inputs = _inputs(schema)
    images = [
        i
        for i, shape in enumerate(inputs.shapes)
        if channel_axis(shape) is not None or len(schema.row_shape) == 2
    ]
    if not images:
        raise ValueError(
            "baseline='blur' needs images: rows of shape (height, width), or with 1, 3 "
            f"or 4 channels first or last. Those of X have {inputs.shapes}."
        )
    if len(shape := schema.row_shape) == 2 and max(shape) > 2 * min(shape):
        warn(
            f"Rows of shape {shape} are blurred along both axes, as grey images. For "
            "series with several channels, use baseline='mean'. For images, add an "
            "axis of length 1 for the channel."
        )
    return inputs.columns(images)


def _blurred(schema: Schema, table: Table) -> Array:
    """Each input blurred along all its axes but that of the channels."""
    parts = []
    for images in _inputs(schema).split(np.asarray(table, dtype=np.float64)):
        shape = images.shape[1:]
        widths = [_BLUR * n * (i != channel_axis(shape)) for i, n in enumerate(shape)]
        parts.append(gaussian_filter(images, [0, *widths]).reshape(len(images), -1))
    return np.hstack(parts)


def _inputs(schema: Schema) -> Bundle:
    return schema.bundle or Bundle.of_one(schema.row_shape)
