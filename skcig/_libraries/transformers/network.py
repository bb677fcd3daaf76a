"""Running a text model's network on words that are only partly there."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import torch
from torch import Tensor

from ..._model.library import Library
from ..._types import Array
from ..threads import for_this_thread
from ..torch.hooks import Lookups

_PLACE = 2**32  # more than any token's code


@dataclass(frozen=True, eq=False)
class Tokens:
    """A network's input for texts of one length.

    ``owners`` has the word that each token is a piece of; -1 for any that is not the
    text's, such as a special token or a prompt's. ``masked`` are the codes with
    every word absent.
    """

    features: Mapping[str, Any]
    owners: Tensor
    masked: Tensor

    @classmethod
    def stacked(cls, parts: Sequence["Tokens"], device: Any) -> "Tokens":
        features = dict(parts[0].features)
        for name in parts[0]._tensors:
            features[name] = torch.cat([p.features[name] for p in parts]).to(device)
        owners = torch.cat([part.owners for part in parts]).to(device)
        return cls(features, owners, torch.cat([p.masked for p in parts]).to(device))

    def take(self, texts: Tensor) -> "Tokens":
        taken = {name: self.features[name][texts] for name in self._tensors}
        return Tokens(
            {**self.features, **taken}, self.owners[texts], self.masked[texts]
        )

    @property
    def _tensors(self) -> list[str]:
        return [name for name, own in self.features.items() if torch.is_tensor(own)]

    @property
    def ids(self) -> Tensor:
        return self.features["input_ids"]


#: Runs the network, given each token's share: 0 for the mask, and 1 for itself.
Blend: TypeAlias = Callable[[Tokens, Tensor], Tensor]


class TextNetwork(Library):
    """The part of a text model that comes between its tokens and its scores."""

    @property
    def module(self) -> Any:
        """The torch module that the user's call runs."""
        raise NotImplementedError

    @property
    def transformer(self) -> Any:
        """The Hugging Face model in it."""
        return self.module

    @property
    def tokenizer(self) -> Any:
        return self.model.tokenizer

    @cached_property
    def masks(self) -> tuple[Any, Any]:
        """The token that stands for an absent one, on each side of a pair; or None.

        The two differ if they can. A reranker takes equal sides for a perfect match.
        """
        kinds = "mask_token_id", "unk_token_id", "pad_token_id"
        ids = [getattr(self.tokenizer, kind) for kind in kinds]
        first = next((i for i in ids if i is not None), None)
        return first, first if ids[1] is None else ids[1]

    def forward(self, features: dict[str, Any]) -> Any:
        """The module's output for a batch of the tokenizer's results."""
        return self.module(**features)

    def pick(self, output: Any) -> Tensor:
        """What counts of the module's output."""
        return output["logits"]

    def head(self, picked: Array) -> Array:
        """From that to the scores, where something outside torch makes them."""
        return picked

    def pull_back(self, picked: Array, slopes: Array) -> Array:
        """From weights on the scores to weights on what was picked."""
        return slopes

    def by_masking(self, tokens: Tokens, shares: Tensor) -> Tensor:
        """The network as it is, for shares that are 0 or 1."""
        if getattr(self.transformer.config, "pad_token_id", None) in self.masks:
            # GPT-2 has one special token. It must not take absent words for padding.
            return self.by_lookups(tokens, shares)
        return self._with_ids(tokens, tokens.ids.where(shares > 0, tokens.masked))

    def by_lookups(self, tokens: Tokens, shares: Tensor) -> Tensor:
        """Blend the vectors that are looked up in the table of tokens.

        A model may first pad its tokens, shift them or transpose them. So each code of
        a word carries its place in the batch, in its high bits, until it is looked up.
        """
        words = self.transformer.get_input_embeddings().weight
        places = 1 + torch.arange(shares.numel(), device=shares.device).view_as(shares)
        # Place 0 is that of any other code, which is wholly present.
        by_place = torch.cat([shares.new_ones(1), shares.ravel()])
        masks = torch.cat([tokens.masked.new_zeros(1), tokens.masked.ravel()])

        def blend(codes: Tensor, table: Tensor, look_up: Callable[[Any], Any]) -> Any:
            present = look_up(codes.long() % _PLACE)
            if table is not words:
                return present
            absent = look_up(masks[codes // _PLACE])
            own = by_place[codes // _PLACE].to(present.dtype)
            return torch.lerp(absent, present, own[..., None])

        marks = _PLACE * places * (tokens.owners >= 0)
        with Lookups(blend):
            return self._with_ids(tokens, tokens.ids + marks)

    def by_block(self, tokens: Tokens, shares: Tensor) -> Tensor:
        """Blend what leaves the embedding block, which in ESM singles out the mask."""
        is_word = tokens.owners >= 0
        # What masking does to the special tokens is shared among all the pieces.
        mean = (shares * is_word).sum(dim=1) / is_word.sum(dim=1).clamp(min=1)
        shares = torch.where(is_word, shares, mean[:, None])

        def masked(value: Any) -> Any:
            return tokens.masked if value is tokens.ids else value

        @for_this_thread
        def blend(block: Any, args: Any, kwargs: Any, present: Any) -> Any:
            if getattr(present, "shape", ())[:2] != shares.shape:
                return present
            kwargs = {name: masked(value) for name, value in kwargs.items()}
            absent = block.forward(*map(masked, args), **kwargs)
            return torch.lerp(absent, present, shares[..., None].to(present.dtype))

        block = self.transformer.base_model.embeddings
        with block.register_forward_hook(blend, with_kwargs=True):
            return self._with_ids(tokens, tokens.ids)

    def _with_ids(self, tokens: Tokens, ids: Tensor) -> Tensor:
        return self.pick(self.forward({**tokens.features, "input_ids": ids}))
