"""Where the training rows lie among the outputs, kept for the plot of the reference."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from .._model.readouts import Readout
from .._storage import record
from .._types import Array, Indices
from .context import Context
from .neutral import Neutrality, Population


@record("training")
@dataclass(frozen=True, eq=False)
class TrainingOutputs:
    """One number a row: its output, or with several its distance from neutral."""

    position: Array  # (n_rows,)
    frequency: Array  # (n_rows,)
    group: Indices  # (n_rows,)
    #: The position of each group's neutral value.
    centres: Array  # (n_groups,)
    #: Those values, on the natural scale.
    reached: list[Array]

    @classmethod
    def of(
        cls,
        training: Population,
        codes: Indices,
        fits: list[Neutrality],
        readout: Readout,
    ) -> "TrainingOutputs":
        reached = [fit.reached for fit in fits]
        position = readout.position(training.scores)
        centres = readout.position_of(np.array(reached))
        if position.shape[1] > 1:
            position = np.linalg.norm(position - centres[codes], axis=1, keepdims=True)
            centres = np.zeros_like(centres)
        counts = training.frequencies > 0  # nothing is kept of the other rows
        position = np.where(counts, position[:, 0], 0)
        codes = np.where(counts, codes, -1)
        return cls(position, training.frequencies, codes, centres[:, 0], reached)

    def frame(self, weights: Array, context: Context) -> pd.DataFrame:
        groups = context.groups
        columns = {
            "position": self.position,
            "neutral": self.centres[self.group],
            "weight": weights,
            "frequency": self.frequency,
            "group": None if groups is None else groups.to_numpy()[self.group],
        }
        return pd.DataFrame(columns)[self.group >= 0]
