"""The neutral reference: from a model's outputs to weighted rows.

Arrays come in and arrays go out; nothing here sees a model. A row's *gap* is its
output minus the neutral value. Equation numbers are those of Hentschel (2026).
"""

from .adaptive import adaptive_attributions
from .herding import LARGEST_HERD, Likeness, herded_support, herder
from .kernel import auto_quantile
from .neutrality import (
    NeutralityWarning,
    NeutralWeights,
    UnreachableError,
    near_weights,
    neutral_weights,
)
from .support import (
    Support,
    full_support,
    mass_support,
    neutral_subset,
    spare_rows,
    thin,
    thinned_size,
)

__all__ = [
    "LARGEST_HERD",
    "Likeness",
    "NeutralWeights",
    "NeutralityWarning",
    "Support",
    "UnreachableError",
    "adaptive_attributions",
    "auto_quantile",
    "full_support",
    "herded_support",
    "herder",
    "mass_support",
    "near_weights",
    "neutral_subset",
    "neutral_weights",
    "spare_rows",
    "thin",
    "thinned_size",
]
