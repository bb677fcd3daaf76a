"""A Hugging Face text-classification pipeline, as a function of a text's words."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit

from .._model.readouts import Margins, Readout, Regression
from .._types import Array, Indices
from .torch.modules import evaluating, placement, to_numpy

# The kind of problem that each of a pipeline's `function_to_apply` stands for.
_KINDS = {
    "NONE": "regression",
    "SIGMOID": "multi_label_classification",
    "SOFTMAX": "single_label_classification",
}


def is_text_pipeline(model: Any) -> bool:
    """Whether ``model`` is a pipeline of transformers. It never imports them."""
    pipelines = sys.modules.get("transformers.pipelines.base")
    return pipelines is not None and isinstance(model, pipelines.Pipeline)


@dataclass(frozen=True, eq=False)
class Text:
    """One text, as the model takes it.

    Attributes
    ----------
    inputs : dict of str to tensor
        A batch of this text alone.
    spans : ndarray of shape (n_words, 2)
        Where each word starts and ends in the text, even one that is cut off.
    owners : tensor of shape (n_tokens,)
        The word that each token is a piece of; -1 for a special token.
    is_cut : bool
    """

    inputs: dict[str, Any]
    spans: Indices
    owners: Any
    is_cut: bool


@dataclass(frozen=True, eq=False)
class TextModel:
    """Calls the tokenizer and the module of a pipeline, and changes neither."""

    pipeline: Any

    def __post_init__(self) -> None:
        import transformers

        if not isinstance(self.pipeline, transformers.TextClassificationPipeline):
            raise TypeError(
                f"A {type(self.pipeline).__name__} cannot be explained. Pass "
                "pipeline('text-classification', ...), or a torch module and tensors."
            )
        if not self.pipeline.tokenizer.is_fast:
            raise ValueError(
                "This tokenizer cannot tell which word a token belongs to. Make the "
                "pipeline with use_fast=True."
            )
        if self.mask is None:
            raise ValueError(
                "The tokenizer has no mask, unknown or padding token to put in place "
                "of a word. Set tokenizer.mask_token to one that means nothing."
            )

    @property
    def module(self) -> Any:
        return self.pipeline.model

    @property
    def classes(self) -> NDArray[np.object_]:
        labels = self.module.config.id2label
        return np.array([labels[i] for i in range(len(labels))], dtype=object)

    @property
    def mask(self) -> int | None:
        """The token that stands for an absent one."""
        kinds = "mask_token_id", "unk_token_id", "pad_token_id"
        ids = (getattr(self.pipeline.tokenizer, kind) for kind in kinds)
        return next((i for i in ids if i is not None), None)

    @cached_property
    def limit(self) -> int:
        """The most tokens that the model reads."""
        limits = [
            self.pipeline.tokenizer.model_max_length,
            self._options.get("max_length"),
            getattr(self.module.config, "max_position_embeddings", None),
            2**31,  # a tokenizer with no limit gives one too large for its own code
        ]
        for name, part in self.module.named_modules():
            # RoBERTa and its kin count positions from their padding token.
            if name.endswith("position_embeddings") and vars(part).get("padding_idx"):
                limits.append(part.num_embeddings - part.padding_idx - 1)
        return min(limit for limit in limits if limit and limit > 0)

    def readout(self, output: str) -> Readout:
        """What the pipeline makes of the logits: a softmax, sigmoids, or nothing."""
        kind, n = self.module.config.problem_type, len(self.classes)
        common: dict[str, Any] = {"function": self.logits, "n_scores": n}
        options = getattr(self.pipeline, "_postprocess_params", {})
        if told := options.get("function_to_apply"):
            kind = _KINDS[told.name]
        if kind == "regression":
            if output == "probability":
                raise ValueError("output='probability' needs a classifier.")
            return Regression(method="predict", output=output, **common)
        common["method"] = "decision_function"
        if n > 1 and kind != "multi_label_classification":
            return Margins(output=output, **common)
        output = "margin" if output == "auto" else output
        return Regression(output=output, to_value=expit, to_score=logit, **common)

    def read(self, document: str) -> Text:
        import torch

        tokenizer, device = self.pipeline.tokenizer, placement(self.module)[0]
        whole = kept = tokenizer(document, truncation=False, verbose=False)
        if is_cut := len(whole["input_ids"]) > self.limit:
            kept = tokenizer(document, truncation=True, max_length=self.limit)
        if not kept["input_ids"]:
            raise ValueError(f"The text {document!r} has no token. Leave it out of X.")
        spans = {}
        for word in dict.fromkeys(w for w in whole.word_ids() if w is not None):
            start, end = whole.word_to_chars(word)
            # Some tokenizers count the space before a word as a part of it.
            spans[word] = end - len(document[start:end].lstrip() or " "), end
        places = {word: i for i, word in enumerate(spans)}
        owners = [places.get(word, -1) for word in kept.word_ids()]
        with torch.inference_mode(False):  # autograd keeps these for the way back
            tensor = partial(torch.tensor, device=device)
            inputs = {name: tensor([ids]) for name, ids in kept.items()}
            edges = np.array(list(spans.values()), dtype=np.intp).reshape(-1, 2)
            return Text(inputs, edges, tensor(owners), is_cut)

    def logits(self, text: Text) -> Array:
        """The model's own logits, of shape (1, K)."""
        import torch

        with evaluating(self.module), torch.no_grad():
            return to_numpy(self.module(**text.inputs).logits).astype(np.float64)

    def forward(self, text: Text, clocks: Any) -> Any:
        """The logits with each word's vectors so far from the mask's (0) to their own.

        ``clocks`` has shape (n, n_words). The module is given the real tokens, so that
        positions and the attention mask are those of the text.
        """
        import torch

        from .torch.hooks import Lookups

        words = self.module.get_input_embeddings().weight
        # Special tokens, whose owner is -1, take this last column, and so stay.
        shares = torch.cat([clocks, clocks.new_ones(len(clocks), 1)], dim=1)
        shares = shares[:, text.owners, None]
        uses = count()

        def blend(codes: Any, table: Any, look_up: Callable[[Any], Any]) -> Any:
            if table is not words or codes.shape != shares.shape[:2]:
                return look_up(codes)
            own = shares.to(table.dtype)
            if next(uses) and self.module.config.is_encoder_decoder:
                # The decoder reads the text one place later, after a token of its own.
                own = torch.cat([torch.ones_like(own[:, :1]), own[:, :-1]], dim=1)
            absent = look_up(codes.new_full((1, 1), self.mask))
            return torch.lerp(absent, look_up(codes[:1]), own)

        inputs = {name: ids.repeat(len(clocks), 1) for name, ids in text.inputs.items()}
        with Lookups(blend):
            return self.module(**inputs).logits

    def batch_size(self, text: Text) -> int:
        """Copies of a text in one call. A decoder with no padding token takes one."""
        if getattr(self.module.config, "pad_token_id", None) is None:
            return 1
        scale = 1 if placement(self.module)[0].type == "cpu" else 8
        return max(1, scale * 1024 // len(text.owners))

    @property
    def _options(self) -> dict[str, Any]:
        """What the pipeline was told to pass to its tokenizer."""
        return getattr(self.pipeline, "_preprocess_params", {})
