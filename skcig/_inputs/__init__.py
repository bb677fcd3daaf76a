"""From data as users hold it to validated columns."""

from .bundles import Bundle
from .columns import column_positions, declared_categorical, not_numbers
from .encoding import Encoding
from .loaders import unbatched
from .rows import (
    check_sample_weight,
    digest_of,
    distinct_rows,
    sample_rows,
    spaced_rows,
)
from .schema import Schema
from .tables import (
    as_table,
    columns_of,
    dense,
    dtypes_of,
    is_documents,
    is_numeric,
    missing_columns,
    numeric_blocks,
    own_copy,
    take_columns,
    take_rows,
)

__all__ = [
    "Bundle",
    "Encoding",
    "Schema",
    "as_table",
    "check_sample_weight",
    "column_positions",
    "columns_of",
    "declared_categorical",
    "dense",
    "digest_of",
    "distinct_rows",
    "dtypes_of",
    "is_documents",
    "is_numeric",
    "missing_columns",
    "not_numbers",
    "numeric_blocks",
    "own_copy",
    "sample_rows",
    "spaced_rows",
    "take_columns",
    "take_rows",
    "unbatched",
]
