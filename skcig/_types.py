"""The kinds of array that the parts of skcig hand to one another."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]

#: A C-contiguous float64 array, or a float64 CSR matrix with sorted indices.
Matrix: TypeAlias = Any

#: Validated data: see ``_inputs.tables``.
Table: TypeAlias = Any
