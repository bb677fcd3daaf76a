"""The tokens that a Hugging Face model finds by their codes, and not their vectors.

RoBERTa counts positions, and GPT-2 finds the last token, by looking for the padding.
BART reads its answer at the end token. No gradient leads there, so these stay where the
row's attention mask puts them, all along the path.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from .._storage import record
from .._types import Array, Mask


@record("padding")
@dataclass(frozen=True)
class Padding:
    """Which inputs are the ``ids`` and the ``mask``; and the codes that matter.

    ``plain`` is the commonest code that is neither ``pad`` nor ``end``.
    """

    ids: int
    mask: int
    pad: int
    end: int | None = None
    plain: int = 0

    @classmethod
    def of(
        cls, model: Any, inputs: list[Array], ids: int, mask: int
    ) -> "Padding | None":
        """None, unless the model names its tokens and all the rows are padded so."""
        parts = model.modules() if hasattr(model, "modules") else ()
        config: Any = next((p.config for p in parts if hasattr(p, "config")), None)
        pad, codes = getattr(config, "pad_token_id", None), inputs[ids]
        if pad is None or codes.ndim != 2 or codes.shape != inputs[mask].shape:
            return None
        end = config.eos_token_id if getattr(config, "is_encoder_decoder", 0) else None
        tokens = cls(ids, mask, pad, end)
        plain, counts = np.unique(codes[~tokens.are_marks(codes)], return_counts=True)
        if not len(plain) or (tokens.framed(codes, inputs[mask]) != codes).any():
            return None
        return cls(ids, mask, pad, end, int(plain[counts.argmax()]))

    def are_marks(self, codes: Array) -> Mask:
        return (codes == self.pad) | (codes == self.end)

    def framed(self, codes: Any, mask: Any) -> Any:
        """Arrays or tensors of codes, padded and ended as the mask says."""
        is_read = 1 * (mask != 0)
        codes = is_read * codes + (1 - is_read) * self.pad
        if self.end is None:
            return codes
        is_last = is_read * (is_read.cumsum(1) == is_read.sum(1)[:, None])
        return codes + is_last * (self.end - codes)
