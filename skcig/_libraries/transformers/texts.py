"""Any text model as a function of a text's words.

The user's own call is made, and watched: it gives the tokens, what the network makes of
them, and the outputs. Nothing of its preprocessing or postprocessing is written again.
"""

import hashlib
import json
import re
import threading
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch

from ..._model.library import Library
from ..._model.texts import Text, Words, sides_of
from ..._types import Array
from ..batches import gist
from ..threads import for_this_thread
from ..torch.modules import predicting, recording, to_numpy
from .engine import TokenEngine
from .network import Blend, TextNetwork, Tokens
from .outputs import eps_of

_tokenizer_lock = threading.Lock()  # it keeps its truncation as state


class _Run(NamedTuple):
    """What came of the user's call for one text."""

    whole: Any  # the tokenizer's result for the text as it is, uncut
    inputs: list[Any]  # those of its results that the network was given
    scores: Array
    outputs: Array


class TextModel(TextNetwork):
    """A subclass says how the user calls the model."""

    takes_texts = True

    def call(self, text: Text, n_tokens: int) -> tuple[list[Any], Array]:
        """The user's call: the tokenizer's result for each input, and the outputs."""
        raise NotImplementedError

    def opened(self, X: Any) -> Library:
        if not getattr(self.tokenizer, "is_fast", False):
            raise ValueError(
                f"The tokenizer of this {type(self.model).__name__} cannot tell which "
                "word a token belongs to. Use a transformer, with use_fast=True."
            )
        if self.masks[0] is None:
            raise ValueError(
                "The tokenizer has no mask, unknown or padding token to put in place "
                "of a word. Set tokenizer.mask_token to one that means nothing."
            )
        return self

    def words(self, text: Text) -> Words:
        sides, run = sides_of(text), self._run(text)
        spans, places = _split_words(sides, run.whole)
        inputs = [
            self._tokens(own, self._owners(sides, own, spans, places))
            for own in run.inputs
        ]
        first = int(self._prompt_length > 0)  # whose pieces a prompt cannot change
        n_pieces = sum(places.get(piece, -1) >= first for piece in _pieces(run.whole))
        is_cut = any((own.owners >= first).sum() < n_pieces for own in inputs)
        rounding = max(2 * eps_of(self.module), 1e-5)
        return Words(
            spans=np.array(spans, dtype=np.intp).reshape(-1, 3),
            engine=TokenEngine(self, self._blend, inputs, rounding),
            scores=run.scores,
            outputs=run.outputs,
            cut_at=inputs[0].ids.shape[1] if is_cut else None,
        )

    def outputs(self, texts: Sequence[Text]) -> Array:
        return np.vstack([self._run(text).outputs for text in texts])

    def scores(self, texts: Sequence[Text]) -> Array:
        return np.vstack([self._run(text).scores for text in texts])

    @cached_property
    def input_digest(self) -> str:
        parts = json.loads(self.tokenizer.backend_tokenizer.to_str())
        del parts["truncation"], parts["padding"]  # those of its latest call
        settings = json.dumps([self.masks, parts], sort_keys=True)
        return hashlib.sha256(settings.encode()).hexdigest()[:16]

    def _run(self, text: Text) -> _Run:
        picked = []

        @for_this_thread
        def note(module: Any, args: Any, output: Any) -> None:
            picked.append(to_numpy(self.pick(output)).copy())

        with _tokenizer_lock, predicting(self.module):
            whole = self.tokenizer(*sides_of(text), truncation=False, verbose=False)
            with self.module.register_forward_hook(note):
                inputs, outputs = self.call(text, len(whole["input_ids"]))
        if not (inputs and all(getattr(own, "is_fast", False) for own in inputs)):
            raise self._hides_words(sides_of(text))
        return _Run(whole, inputs, np.hstack(picked), outputs)

    def _owners(
        self,
        sides: tuple[str, ...],
        tokens: Any,
        spans: list[list[int]],
        places: dict[Any, int],
    ) -> list[int]:
        """The word behind each token that the network gets."""
        owners = []
        for side, end, code in _pieces(tokens):
            shift = self._prompt_length * (side == 0)
            if side not in range(len(sides)) or 0 < end <= shift:
                owners.append(-1)  # it is special, or a hypothesis's, or the prompt's
            elif (side, end - shift, code) in places:
                owners.append(places[side, end - shift, code])
            elif shift and spans and end - shift <= spans[0][2]:
                owners.append(0)  # after a space, the first word may have other tokens
            else:
                raise self._hides_words(sides)
        return owners

    def _tokens(self, features: Any, owners: list[int]) -> Tokens:
        kinds = "sep", "cls", "bos", "eos"  # which stay even where the user wrote them
        marks = {getattr(self.tokenizer, f"{kind}_token_id") for kind in kinds}
        marks |= {code for side, _, code in _pieces(self._probe) if side is None}
        masked = [
            code if owner < 0 or code in marks else self.masks[side]
            for owner, (side, _, code) in zip(owners, _pieces(features))
        ]
        return Tokens(features, torch.tensor([owners]), torch.tensor([masked]))

    def _hides_words(self, sides: tuple[str, ...]) -> ValueError:
        return ValueError(
            f"This {type(self.model).__name__} does not give its network the words of "
            f"{sides[0][:60]!r} as its tokenizer returns them. Change the texts "
            "yourself, and explain a plain pipeline or model, of a recent release."
        )

    @cached_property
    def _probe(self) -> Any:
        """The network's input for a text of one letter."""
        return self._run("a" if 1 in self.n_sides else ("a", "a")).inputs[0]

    @cached_property
    def _prompt_length(self) -> int:
        """How many characters the user's call puts before a text."""
        ends = [end for side, end, _ in _pieces(self._probe) if side == 0]
        return max(ends, default=1) - 1

    @cached_property
    def _blend(self) -> Blend:
        """By the embedding block, if the mask's vectors do not give the masked text."""
        owners = [-1 if side is None else 0 for side, *_ in _pieces(self._probe)]
        engine = TokenEngine(self, self.by_lookups, [self._tokens(self._probe, owners)])
        engine, start = engine.joined([engine]), np.zeros((1, 2))
        try:  # a quantised layer fails only on the way back
            with recording(self.module):
                scores, pullback = engine.linearise(start)
                slopes = pullback(np.random.default_rng(0).normal(size=scores.shape))
            fault = "" if slopes.any() else "it is 0"
        except RuntimeError as error:
            fault = gist(error)
        real = engine.real_scores(start)
        is_masked = np.allclose(engine.scores(start), real, 1e-4, 1e-5)
        if not is_masked and hasattr(self.transformer.base_model, "embeddings"):
            return self.by_block
        if fault:
            raise ValueError(
                f"The model's gradient in its words cannot be taken: {fault}. Pass an "
                "ordinary torch model, not a quantised one."
            )
        return self.by_lookups


def _pieces(tokens: Any) -> list[tuple[Any, int, int]]:
    """Each token's side of a pair, or None if it is special; its end; and its code."""
    own = tokens.encodings[0]
    sides = [None if w is None else s for w, s in zip(own.word_ids, own.sequence_ids)]
    return list(zip(sides, [end for _, end in own.offsets], own.ids))


def _split_words(
    sides: tuple[str, ...], tokens: Any
) -> tuple[list[list[int]], dict[Any, int]]:
    """Each word's side, start and end; and the word of each of :func:`_pieces`.

    Words are the tokenizer's, split at spaces too: Llama's takes a whole text for one.
    """
    spans: list[list[int]] = []
    places, previous, own = {}, None, tokens.encodings[0]
    for piece, word, (start, end) in zip(_pieces(tokens), own.word_ids, own.offsets):
        if (side := piece[0]) is None:
            continue
        if (side, word) != previous or (
            re.search(r"\s", sides[side][spans[-1][2] : start + 1])
            and sides[side][spans[-1][1] : spans[-1][2]].strip()
        ):
            spans.append([side, start, end])
        spans[-1][2], previous, places[piece] = end, (side, word), len(spans) - 1
    # Some tokenizers count the space before a word as a part of it.
    return [
        [side, end - len(sides[side][start:end].lstrip() or " "), end]
        for side, start, end in spans
    ], places
