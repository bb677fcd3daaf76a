"""Categories whose codes depend on the frame that holds them.

A booster that stored no categories takes a frame's own codes, so that one level means
different things in frames that list different levels. An engine sees only values, so
the codes are made in a step before it.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from .._inputs import as_table
from .._model.columnwise import Columnwise
from .._reading.pieces import Chain, Description

#: Maps a column's position, and all the levels of its dtype, to their codes.
LevelCoder = Callable[[int, pd.Index], Any]


def own_codes(column: int, levels: pd.Index) -> Any:
    return np.arange(len(levels))


def after_coding(
    description: Description, coder: LevelCoder, categorical: Sequence[int]
) -> Chain:
    """A description of codes, as one of frames; ``categorical`` columns never blend."""
    step = Columnwise(partial(_coded, coder), categorical=categorical)
    return Chain({"codes": step, "": description})


def _coded(coder: LevelCoder, X: Any) -> pd.DataFrame:
    frame = pd.DataFrame(as_table(X)).copy(deep=False)
    for j, dtype in enumerate(frame.dtypes):
        if isinstance(dtype, pd.CategoricalDtype):
            codes = np.append(coder(j, dtype.categories), np.nan)  # missing is -1
            frame.isetitem(j, codes[frame.iloc[:, j].cat.codes])
    return frame
