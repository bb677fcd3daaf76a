"""From data as users hold it to validated columns."""

from .encoding import Encoding, Matrix
from .schema import Schema, declared_categorical
from .tables import (
    Table,
    as_table,
    columns_of,
    is_numeric,
    missing_columns,
    take_columns,
    take_rows,
)
from .weights import check_sample_weight

__all__ = [
    "Encoding",
    "Matrix",
    "Schema",
    "Table",
    "as_table",
    "check_sample_weight",
    "columns_of",
    "declared_categorical",
    "is_numeric",
    "missing_columns",
    "take_columns",
    "take_rows",
]
