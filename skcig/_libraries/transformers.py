"""A Hugging Face text-classification pipeline, as a function of a text's words."""

import copy
import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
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
from .torch.modules import batch_size, placement, predicting, run, to_numpy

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
        common: dict[str, Any] = {
            "label": lambda texts: classes[self._outputs(texts).argmax(axis=1)],
            "precision": self._eps,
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
        spans, places = _split_words(text, whole)
        owners = np.array([places.get(piece, -1) for piece in _pieces(tokens)])
        n_pieces = sum(word is not None for word in whole.word_ids())
        rounding = max(2 * self._eps, 1e-5)
        engine = _WordEngine(
            self.model.model, self._on_device(tokens), owners, self._mask, rounding
        )
        return Words(
            spans=spans,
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
            options = self._truncation(len(whole["input_ids"]))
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
    def _eps(self) -> float:
        dtypes = placement(self.model.model)[1], torch.float32
        return max(torch.finfo(dtype).eps for dtype in dtypes)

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

    def _truncation(self, n_tokens: int) -> dict[str, Any]:
        """The options that cut a text, if the model cannot read all of it."""
        if n_tokens <= self._n_positions:
            return {}
        asked = getattr(self.model, "_preprocess_params", {}).get("max_length")
        limits = self._n_positions, self.model.tokenizer.model_max_length, asked
        return {"truncation": True, "max_length": min(filter(None, limits))}

    @cached_property
    def _n_positions(self) -> float:
        """The length of the model's table of absolute positions, if it has one.

        Relative and rotary positions have no end. To try a long text would be simpler,
        but on CUDA an index out of range breaks the whole process.
        """
        module = self.model.model
        n = getattr(module.config, "max_position_embeddings", None) or -1
        for name, part in module.named_modules():
            if n < 0 or part is module.get_input_embeddings() or ".rel" in name:
                continue  # these can be as long by chance
            # BART's has two more rows. RoBERTa counts from its padding token.
            if n <= (size := getattr(part, "num_embeddings", 0)) <= n + 2:
                first = 0 if part.padding_idx is None else part.padding_idx + 1
                return min(n, size - first)
            if name.endswith("position_embeddings"):
                return n
        for name, table in module.named_buffers():  # of sines, or a causal mask
            if table.ndim > 1 and n in table.shape and "position_ids" not in name:
                return n
        return getattr(module.config, "max_seq_len", np.inf)  # MPT's table of biases


def _pieces(tokens: Any) -> list[tuple[int | None, int, int]]:
    """For each token, the tokenizer's word for it, and where it starts and ends."""
    offsets = tokens.encodings[0].offsets
    return [(word, *span) for word, span in zip(tokens.word_ids(), offsets)]


def _split_words(text: str, tokens: Any) -> tuple[Indices, dict[Any, int]]:
    """Where each word starts and ends, and the word of each of :func:`_pieces`.

    Words are the tokenizer's, split at spaces too: Llama's takes a whole text for one.
    """
    spans: list[list[int]] = []
    places, previous = {}, None
    for word, start, end in _pieces(tokens):
        if word is None:
            continue
        if word != previous or (
            re.search(r"\s", text[spans[-1][1] : start + 1])
            and text[slice(*spans[-1])].strip()
        ):
            spans.append([start, end])
        spans[-1][1], previous, places[word, start, end] = end, word, len(spans) - 1
    # Some tokenizers count the space before a word as a part of it.
    spans = [[end - len(text[start:end].lstrip() or " "), end] for start, end in spans]
    return np.array(spans, dtype=np.intp).reshape(-1, 2), places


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

    The vectors are linear in these shares, so the path is straight in both. They are
    those of the table of tokens; or those that leave the whole embedding block, if it
    treats the mask in a way of its own, as ESM's does.

    Attributes
    ----------
    transformer : module
    tokens : dict of str to tensor
        A batch of this text alone.
    owners : ndarray of shape (n_tokens,)
        The word that each token is a piece of; -1 for a special token.
    mask : int
    rounding : float
    """

    tolerance = 0.02

    transformer: Any
    tokens: dict[str, Tensor]
    owners: Indices
    mask: int
    rounding: float = 0.0

    @property
    def module(self) -> nn.Module:
        return self.transformer

    def real_scores(self) -> Array:
        """The logits of the text with the mask for every word, and of the text."""
        return self._ends[0]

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
        if n_steps is None and self.rounding > 0.01:
            n_steps = 32  # an adaptive rule would chase the noise of bfloat16
        try:
            if n_steps is not None:
                return super().mean_gradients(starts, ends, objective, n_steps)
            # A step is expensive. On DistilBERT, this stops within about 1%.
            integrand = self._integrand(starts, ends, objective)
            scores = self.real_scores().astype(np.float64)
            (gap,) = objective(scores[1:]) - objective(scores[:1])
            for tolerance in (0.3, 0.1, 0.03):
                values = integrate_smooth(integrand, tolerance, error=0.1, n_nodes=12)
                # That is of the sum of their sizes, which can be far more than the gap.
                size = max(abs(gap), np.abs(values).max())
                if abs(values.sum() - gap) <= 0.75 * self.tolerance * size:
                    break
            return values
        except RuntimeError as error:
            raise ValueError(
                f"The model's gradient in its words cannot be taken: {gist(error)}. "
                "Pass a pipeline of an ordinary torch model, not a quantised one."
            ) from None

    def forward(self, points: Tensor) -> Tensor:
        """The module is given the real tokens, and so has the text's own positions."""
        if self._block is None:
            return self._blending_lookups(points)
        return self._blending_block(points, self._block)

    def _blending_lookups(self, points: Tensor) -> Tensor:
        words, lookups = self.transformer.get_input_embeddings(), iter(self._ends[1])
        # Special tokens, whose owner is -1, take this last column, and so stay.
        shares = torch.cat([points, points.new_ones(len(points), 1)], dim=1)

        def blend(codes: Tensor, table: Tensor, look_up: Callable[[Any], Any]) -> Any:
            if table is not words.weight:
                return look_up(codes)
            owners = next(lookups)
            own = shares[:, owners.ravel()].to(table.dtype)
            own = own.T if owners.shape[1:] == (1,) else own  # the texts come second
            absent = look_up(codes.new_full((1,), self.mask))
            return torch.lerp(absent, look_up(codes), own.reshape(*codes.shape, 1))

        with Lookups(blend):
            return self.module(**self._repeated(len(points))).logits

    def _blending_block(self, points: Tensor, block: nn.Module) -> Tensor:
        inputs, thread = self._repeated(len(points)), threading.get_ident()
        # What masking does to the special tokens is shared among all the pieces.
        mean = points[:, self.owners[self.owners >= 0]].mean(dim=1, keepdim=True)
        shares = torch.cat([points, mean], dim=1)[:, self.owners, None]

        def masked(value: Any) -> Any:
            return self._masked(value) if value is inputs["input_ids"] else value

        def blend(block: nn.Module, args: Any, kwargs: Any, present: Any) -> Any:
            shape = getattr(present, "shape", ())[:2]
            if threading.get_ident() != thread or shape != shares.shape[:2]:
                return present
            kwargs = {name: masked(value) for name, value in kwargs.items()}
            absent = block.forward(*map(masked, args), **kwargs)
            return torch.lerp(absent, present, shares.to(present.dtype))

        with block.register_forward_hook(blend, with_kwargs=True):
            return self.module(**inputs).logits

    @cached_property
    def _block(self) -> nn.Module | None:
        """The embedding block, if the mask's vectors do not give the masked text."""
        start = torch.zeros(1, self.owners.max() + 1, device=self.placement[0])
        with predicting(self.module):
            scores = to_numpy(self._blending_lookups(start))
        if np.allclose(scores, self.real_scores()[:1], rtol=1e-5, atol=1e-6):
            return None
        return getattr(self.transformer.base_model, "embeddings", None)

    @cached_property
    def _ends(self) -> tuple[Array, list[Indices]]:
        """The real scores; and for each lookup of tokens, the word behind each code.

        A model may pad the tokens, shift them or transpose them. The codes that change
        when the words are masked show where they went.
        """
        words, ids = self.transformer.get_input_embeddings(), self.tokens["input_ids"]
        texts, seen = [self.tokens | {"input_ids": self._masked(ids)}, self.tokens], []

        def note(codes: Tensor, table: Tensor, look_up: Callable[[Any], Any]) -> Any:
            if table is words.weight:
                seen.append(to_numpy(codes))
            return look_up(codes)

        def logits(text: slice) -> Tensor:
            with Lookups(note):
                return self.module(**texts[text.start]).logits

        scores, lookups = run(self.module, logits, 2, 1), []
        changing = self.owners[to_numpy(self._masked(ids) != ids)[0]]
        for masked, real in zip(seen, seen[len(seen) // 2 :]):
            lookups.append(np.full(real.shape, -1))
            np.place(lookups[-1], masked != real, changing)
        return scores, lookups

    def _masked(self, ids: Tensor) -> Tensor:
        return ids.masked_fill(ids.new_tensor(self.owners) >= 0, self.mask)

    def _repeated(self, n: int) -> dict[str, Tensor]:
        return {name: ids.repeat(n, 1) for name, ids in self.tokens.items()}
