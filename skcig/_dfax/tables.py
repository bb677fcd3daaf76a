"""What DFAX learns, in the form in which it is stored."""

from dataclasses import dataclass, field, replace
from typing import Any

import pandas as pd

from .._inputs import columns_of, take_columns
from .._model.gaps import Gaps
from .._storage import FEW_LEVELS, record
from .._types import Table


@record("densities")
@dataclass(frozen=True, eq=False)
class Tables:
    """The stored state of a fitted explainer."""

    #: The tables, as ``Profile.to_state`` gives them.
    profile: dict[str, Any]
    #: Rows whose values ``score`` masks with.
    background: Table | None = None
    #: Whether the classes have been checked since rows were last added.
    checked: bool = False
    #: A regressor's mean prediction; None for a classifier.
    mean: float | None = None
    #: The one that was tabulated, of a regressor with several outputs.
    output: int | None = None
    #: The numbers that the model reads as missing, which the tables hold as NaN.
    gaps: Gaps = field(default_factory=dict)

    def to_store(self, check_rows: Table) -> "Tables":
        """The same tables without ids or free text, but for those of the check rows."""
        from .._density.points import concealed  # late, as it imports Numba

        levels = dict(self.profile.get("levels", {}))
        background = self.background
        for j in [j for j in levels if len(levels[j]) > FEW_LEVELS]:
            (shown,) = columns_of(take_columns(check_rows, [j]))
            levels[j] = concealed(levels[j], shown)
        if isinstance(background, pd.DataFrame):
            # A category's dtype lists every level. The schema gives it back on use.
            categories = background.select_dtypes("category")
            background = background.astype(dict.fromkeys(categories, object))
        profile = self.profile | {"levels": levels}
        return replace(self, profile=profile, background=background)
