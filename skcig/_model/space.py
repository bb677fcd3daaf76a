"""The columns in which the path from baseline to row is straight."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from .._engines.links import runs
from .._engines.paths import Layout, Levels
from .._engines.sentinels import Sentinels
from .._inputs import Encoding, as_table, dense
from .._types import Mask, Matrix, issparse
from .anatomy import run_steps
from .columnwise import Lineage
from .pieces import Columnwise
from .sentinels import sentinels_before

#: For a model that reads categories as numbers.
AS_FLOAT = Columnwise(lambda X: as_table(X).astype(np.float64))


@dataclass(frozen=True, eq=False)
class Block:
    """The columns that one member of a model is given, after its column-wise steps."""

    steps: tuple[Any, ...]
    #: From the input of the steps to these columns.
    lineage: Lineage
    #: The meaning of the numbers that stand for them.
    encoding: Encoding
    #: Those that the member takes as categories, though they may hold numbers.
    encoded: Mask
    #: The numbers that it reads as missing values.
    sentinels: Sentinels
    #: Whether the member has gradients, so that none of its columns flips.
    interpolates: bool = False

    @classmethod
    def of(cls, X: Any, encoded: Any = (), *, interpolates: bool = False) -> "Block":
        """The block of a member that takes ``X`` itself."""
        steps: tuple[Any, ...] = ()
        encoding = Encoding.of(X, finite=False)
        if interpolates and encoding.levels:
            steps, encoding = (AS_FLOAT,), Encoding.of(AS_FLOAT.transform(X))
        mask = np.zeros(len(encoding.schema.names), dtype=bool)
        mask[list(encoded)] = True
        lineage = Lineage.of(range(len(mask)))
        return cls(steps, lineage, encoding, mask, Sentinels(), interpolates)

    @property
    def key(self) -> tuple[Any, ...]:
        """Equal for blocks of one input that hold the same columns on the same path."""
        marks = self.encoded.tobytes(), self.sentinels.key
        return (*map(id, self.steps), self.interpolates, *marks)

    def marked(self, codes: Mask, sentinels: Sentinels) -> "Block":
        """With more categories and sentinels, given for the input of the steps."""
        owners, own = self.lineage.owners, self.sentinels
        # A transformer's outputs are other numbers. These steps only pick and convert.
        if all(isinstance(step, Columnwise) for step in self.steps):
            own |= sentinels.take(owners)
        return replace(self, encoded=self.encoded | codes[owners], sentinels=own)

    def after(self, steps: Sequence[Any], lineage: Lineage) -> "Block":
        """The same columns, of the input of some earlier steps."""
        return replace(
            self, steps=(*steps, *self.steps), lineage=lineage.then(self.lineage)
        )

    def flips(self, discrete: Mask) -> Mask:
        """The columns that jump at t = ½, given the inputs that are discrete."""
        flips = self.encoded | discrete[self.lineage.owners] | self.lineage.flips
        flips[list(self.encoding.levels)] = True
        return flips & (not self.interpolates)


@dataclass(frozen=True, eq=False)
class StepCache:
    """What steps make of one input. Steps that several members share run once."""

    first: Any
    steps: Sequence[Any] = ()
    _known: dict[tuple[int, ...], Any] = field(default_factory=dict)

    @property
    def final(self) -> Any:
        """The input of the model after all of its own steps."""
        return self.after(self.steps)

    def after(self, steps: Sequence[Any]) -> Any:
        if not steps:
            return self.first
        if (key := tuple(map(id, steps))) not in self._known:
            self._known[key] = run_steps(steps[-1:], self.after(steps[:-1]))
        return self._known[key]


@dataclass(frozen=True, eq=False)
class Space:
    """The blocks of a model's members, side by side. A row of them is a *point*."""

    blocks: tuple[Block, ...]

    @cached_property
    def runs(self) -> list[slice]:
        return runs([len(block.encoded) for block in self.blocks])

    @cached_property
    def lineage(self) -> Lineage:
        return Lineage.concatenate([block.lineage for block in self.blocks])

    @property
    def width(self) -> int:
        return self.runs[-1].stop

    @property
    def is_sparse(self) -> bool:
        return all(block.encoding.schema.is_sparse for block in self.blocks)

    def categories(self, n_inputs: int) -> Mask:
        """The input columns that some member takes as categories."""
        encoded = np.concatenate([block.encoded for block in self.blocks])
        return self.lineage.categories(encoded, n_inputs)

    def sentinels(self, X: Any) -> Sentinels:
        """The numbers in an input that some member reads as missing."""
        return Sentinels.union(
            sentinels_before(block.steps, X, block.sentinels) for block in self.blocks
        )

    def layout(self, discrete: Mask) -> Layout:
        """Each input column is a feature; ``discrete`` marks those declared so."""
        flips = np.concatenate([block.flips(discrete) for block in self.blocks])
        levels = {
            run.start + j: values
            for block, run in zip(self.blocks, self.runs)
            for j, values in block.encoding.levels.items()
        }
        sentinels = Sentinels.concatenate([b.sentinels for b in self.blocks], self.runs)
        return Layout(self.lineage.owners, len(discrete), flips, levels, (), sentinels)

    def points(
        self, inputs: StepCache, known: Levels, read: Any = None
    ) -> tuple[Matrix, Levels]:
        """The points for an input, and the ``known`` levels extended by theirs.

        ``read`` is a table that needs no second validation, if it reaches a member.
        """
        levels: dict[int, Any] = {}
        parts = []
        for block, run in zip(self.blocks, self.runs):
            table, schema = inputs.after(block.steps), block.encoding.schema
            if table is not read:
                table = schema.read(table)
            if issparse(table) != schema.is_sparse:
                table = schema.conform(table)
            own = {
                j: known.get(run.start + j, v) for j, v in block.encoding.levels.items()
            }
            points, encoding = Encoding(schema, own).encode(table)
            parts.append(points)
            levels |= {run.start + j: values for j, values in encoding.levels.items()}
        if len(parts) == 1:
            return parts[0], levels
        if self.is_sparse:
            return sparse.hstack(parts, format="csr"), levels
        return np.hstack([dense(part) for part in parts]), levels
