"""The kinds of array that the parts of skcig hand to one another."""

from typing import Any, TypeAlias, TypeGuard

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

Array: TypeAlias = NDArray[np.float64]
Indices: TypeAlias = NDArray[np.intp]
Mask: TypeAlias = NDArray[np.bool_]
Sparse: TypeAlias = sparse.csr_array | sparse.csr_matrix

#: A C-contiguous float64 array, or a float64 CSR matrix with sorted indices.
Matrix: TypeAlias = Array | Sparse

#: Validated data: see ``_inputs.tables``.
Table: TypeAlias = pd.DataFrame | NDArray[Any] | Sparse


def issparse(table: object) -> TypeGuard[Sparse]:
    """SciPy's ``issparse``, in a form that a type checker can follow."""
    return bool(sparse.issparse(table))
