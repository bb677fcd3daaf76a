"""A Hugging Face text-classification pipeline, as a function of a text's words."""

import copy
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from .._engines.objective import Objective
from .._engines.quadrature import integrate_smooth
from .._model.library import Library, Words
from .._model.predictor import Predictor
from .._types import Array, Indices
from .batches import gist
from .torch.autograd import AutogradEngine
from .torch.hooks import Lookups
from .torch.modules import batch_size, placement, predicting, run

_tokenizer_lock = threading.Lock()  # it keeps its truncation as state
_TOKEN_SIZE = 128  # the cells of a table that take as much room as a token


class Transformers(Library):
    takes_texts = True

    def opened(self, X: Any) -> Library:
        pipeline = self.model
        if not isinstance(pipeline, transformers.TextClassificationPipeline):
            raise TypeError(
                f"A {type(pipeline).__name__} cannot be explained. Pass "
                "pipeline('text-classification', ...), or a torch module and tensors."
            )
        if not pipeline.tokenizer.is_fast:
            raise ValueError(
                "This tokenizer cannot tell which word a token belongs to. Make the "
                "pipeline with use_fast=True."
            )
        if self._mask is None:
            raise ValueError(
                "The tokenizer has no mask, unknown or padding token to put in place "
                "of a word. Set tokenizer.mask_token to one that means nothing."
            )
        return self

    def predictor(self, X: Any) -> Predictor:
        """The pipeline may take a softmax of the logits, sigmoids, or nothing."""
        outputs, classes = self._outputs(X), self._classes
        dtype = placement(self.model.model)[1]
        common: dict[str, Any] = {
            "label": lambda texts: classes[self._outputs(texts).argmax(axis=1)],
            "precision": max(torch.finfo(dtype).eps, torch.finfo(torch.float32).eps),
        }
        if np.allclose(outputs, self._logits(X)):
            return Predictor(
                classes, value=self._outputs, margin=self._logits, **common
            )
        return Predictor(
            classes,
            probability=self._outputs,
            margin=self._logits,
            exclusive=len(classes) > 1 and np.allclose(outputs.sum(axis=1), 1),
            **common,
        )

    def words(self, text: str) -> Words:
        tokens, outputs, whole = self._run(text)
        spans = {}
        for word in dict.fromkeys(w for w in whole.word_ids() if w is not None):
            start, end = whole.word_to_chars(word)
            # Some tokenizers count the space before a word as a part of it.
            spans[word] = end - len(text[start:end].lstrip() or " "), end
        places = {word: i for i, word in enumerate(spans)}
        owners = np.array([places.get(word, -1) for word in tokens.word_ids()])
        n_pieces = sum(word is not None for word in whole.word_ids())
        engine = _WordEngine(
            self.model.model, self._on_device(tokens), owners, self._mask
        )
        return Words(
            spans=np.array(list(spans.values()), dtype=np.intp).reshape(-1, 2),
            engine=engine,
            scores=engine.real_scores,
            outputs=outputs,
            cut_at=len(owners) if (owners >= 0).sum() < n_pieces else None,
        )

    def _run(self, text: str) -> tuple[Any, Array, Any]:
        """Call the pipeline: the tokens it made, its scores, and all the tokens."""
        # The copy keeps the user's own count of calls as it was.
        twin, seen = copy.copy(self.model), []

        def preprocess(*args: Any, **kwargs: Any) -> Any:
            seen.append(self.model.preprocess(*args, **kwargs))
            if not seen[0]["input_ids"].numel():
                raise ValueError(f"The text {text!r} has no token. Leave it out of X.")
            return seen[0]

        twin.preprocess = preprocess
        with _tokenizer_lock, predicting(twin.model):
            whole = twin.tokenizer(text, truncation=False, verbose=False)
            is_long = len(whole["input_ids"]) > self._limit
            options = {"truncation": True, "max_length": self._limit} if is_long else {}
            scores = {s["label"]: s["score"] for s in twin(text, top_k=None, **options)}
        if not _are_among(seen[0], whole):
            raise ValueError(
                f"The pipeline does not give its model the words of {text[:60]!r} as "
                "they are. Change the texts yourself, and explain a plain pipeline."
            )
        return seen[0], np.array([[scores[label] for label in self._classes]]), whole

    def _outputs(self, texts: Sequence[str]) -> Array:
        return np.vstack([self._run(text)[1] for text in texts])

    def _logits(self, texts: Sequence[str]) -> Array:
        return np.vstack([self.words(text).scores()[1:] for text in texts])

    def _on_device(self, tokens: Any) -> dict[str, Tensor]:
        device = placement(self.model.model)[0]
        with torch.inference_mode(False):  # autograd keeps these for the way back
            return {name: ids.to(device, copy=True) for name, ids in tokens.items()}

    @cached_property
    def _classes(self) -> Any:
        labels = self.model.model.config.id2label
        return np.array([labels[i] for i in range(len(labels))], dtype=object)

    @cached_property
    def _mask(self) -> Any:
        """The token that stands for an absent one, or None."""
        kinds = "mask_token_id", "unk_token_id", "pad_token_id"
        ids = (getattr(self.model.tokenizer, kind) for kind in kinds)
        return next((i for i in ids if i is not None), None)

    @cached_property
    def _limit(self) -> int:
        """The most tokens that the model reads."""
        module = self.model.model
        limits = [
            self.model.tokenizer.model_max_length,
            getattr(self.model, "_preprocess_params", {}).get("max_length"),
            getattr(module.config, "max_position_embeddings", None),
            2**31,  # a tokenizer with no limit gives one too large for its own code
        ]
        for name, part in module.named_modules():
            # RoBERTa and its kin count positions from their padding token.
            if name.endswith("position_embeddings") and vars(part).get("padding_idx"):
                limits.append(part.num_embeddings - part.padding_idx - 1)
        return min(limit for limit in limits if limit and limit > 0)


def _are_among(tokens: Any, whole: Any) -> bool:
    """Whether the pieces of words that a model gets are those of the text itself."""
    if not getattr(tokens, "is_fast", False):
        return False
    own = set(zip(tokens.word_ids(), tokens["input_ids"][0].tolist()))
    known = set(zip(whole.word_ids(), whole["input_ids"]))
    return all(word is None for word, _ in own - known)


@dataclass(frozen=True, eq=False)
class _WordEngine(AutogradEngine):
    """For one text. A point holds how far each word's vectors are from the mask's.

    The vectors are linear in these shares, so the path is straight in both.

    Attributes
    ----------
    transformer : module
    tokens : dict of str to tensor
        A batch of this text alone.
    owners : ndarray of shape (n_tokens,)
        The word that each token is a piece of; -1 for a special token.
    mask : int
    """

    tolerance, rounding = 0.02, 1e-5

    transformer: Any
    tokens: dict[str, Tensor]
    owners: Indices
    mask: int

    @property
    def module(self) -> nn.Module:
        return self.transformer

    def real_scores(self) -> Array:
        """The logits of the text with the mask for every word, and of the text."""
        ids = self.tokens["input_ids"]
        masked = ids.masked_fill(ids.new_tensor(self.owners) >= 0, self.mask)
        texts = [self.tokens | {"input_ids": masked}, self.tokens]
        return run(self.module, lambda i: self.module(**texts[i.start]).logits, 2, 1)

    def batch_size(self, p: int) -> int:
        if getattr(self.transformer.config, "pad_token_id", None) is None:
            return 1  # a decoder then refuses more
        return batch_size(self.module, _TOKEN_SIZE * len(self.owners))

    def mean_gradients(
        self,
        starts: Array,
        ends: Array,
        objective: Objective,
        n_steps: int | None = None,
    ) -> Array:
        try:
            if n_steps is not None:
                return super().mean_gradients(starts, ends, objective, n_steps)
            # A step is expensive. On DistilBERT, this stops within about 1%.
            integrand = self._integrand(starts, ends, objective)
            return integrate_smooth(integrand, 0.3, error=0.1, n_nodes=12)
        except RuntimeError as error:
            raise ValueError(
                f"The model's gradient in its words cannot be taken: {gist(error)}. "
                "Pass a pipeline of an ordinary torch model, not a quantised one."
            ) from None

    def forward(self, points: Tensor) -> Tensor:
        """The module is given the real tokens, and so has the text's own positions."""
        words, uses = self.transformer.get_input_embeddings().weight, count()
        # Special tokens, whose owner is -1, take this last column, and so stay.
        shares = torch.cat([points, points.new_ones(len(points), 1)], dim=1)
        shares = shares[:, self.owners, None]

        def blend(codes: Tensor, table: Tensor, look_up: Callable[[Any], Any]) -> Any:
            if table is not words or codes.shape != shares.shape[:2]:
                return look_up(codes)
            own = shares.to(table.dtype)
            if next(uses) and self.transformer.config.is_encoder_decoder:
                # The decoder reads the text one place later, after a token of its own.
                own = torch.cat([torch.ones_like(own[:, :1]), own[:, :-1]], dim=1)
            absent = look_up(codes.new_full((1, 1), self.mask))
            return torch.lerp(absent, look_up(codes[:1]), own)

        inputs = {name: ids.repeat(len(points), 1) for name, ids in self.tokens.items()}
        with Lookups(blend):
            return self.module(**inputs).logits
