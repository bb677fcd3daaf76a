"""The Hugging Face pipelines that classify texts."""

import copy
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from ..._model.library import Library
from ..._model.predictor import Predictor
from ..._model.texts import SIDES, Text
from ..._types import Array
from .outputs import check_labels, labels_in, predictor_of_labels
from .texts import TextModel


class OtherPipeline(Library):
    takes_texts = True  # so that it is refused before X is read

    def opened(self, X: Any) -> Library:
        raise TypeError(
            f"A {type(self.model).__name__} cannot be explained. Pass a pipeline for "
            "'text-classification', 'zero-shot-classification' or "
            "'image-classification', or a torch module and tensors."
        )


class _TextPipeline(TextModel):
    @property
    def module(self) -> Any:
        return self.model.model

    @cached_property
    def classes(self) -> Any:
        return labels_in(self.module)

    def predictor(self, X: Any) -> Predictor:
        return predictor_of_labels(
            self.classes, self.outputs, self.scores, X, self.module
        )

    def _watched(self, method: str, text: Any, **options: Any) -> tuple[list[Any], Any]:
        """What a method of the pipeline returns during its call, and the result."""
        # The copy keeps the user's own count of calls as it was.
        twin, seen = copy.copy(self.model), []

        def tokenize(*args: Any, **kwargs: Any) -> Any:
            seen.append(getattr(self.model, method)(*args, **kwargs))
            if not seen[-1]["input_ids"].numel():
                raise ValueError(f"The text {text!r} has no token. Leave it out of X.")
            return seen[-1]

        setattr(twin, method, tokenize)
        options |= {"batch_size": 1, "num_workers": 0}
        return seen, twin(text, **{**self.options, **options})

    def _setting(self, name: str) -> Any:
        """An option of the user's call, or one that the pipeline was made with."""
        before, after = (
            getattr(self.model, f"_{stage}process_params", {})
            for stage in ("pre", "post")
        )
        return {**before, **after, **self.options}.get(name)


class ZeroShot(_TextPipeline):
    """Each label is a hypothesis, which the network reads beside the text."""

    @cached_property
    def classes(self) -> Any:
        labels = self._setting("candidate_labels") or []
        if isinstance(labels, str):
            labels = [label.strip() for label in labels.split(",") if label.strip()]
        if not 0 < len(labels) == len(set(labels)):
            raise ValueError(
                "A zero-shot pipeline needs distinct labels to explain. Make it with "
                "candidate_labels=[...], or pass functools.partial(pipeline, "
                "candidate_labels=[...])."
            )
        return np.array(labels, dtype=object)

    def call(self, text: Text, n_tokens: int) -> tuple[list[Any], Array]:
        if not text:
            raise ValueError("A zero-shot pipeline takes no empty text. Leave it out.")
        inputs, result = self._watched("_parse_and_tokenize", text)
        scores = dict(zip(result["labels"], result["scores"]))
        return inputs, np.array([[scores[label] for label in self.classes]])

    def pick(self, output: Any) -> Tensor:
        """The logit of entailment; against contradiction, if labels stand alone."""
        logits, entails = output["logits"], self.model.entailment_id
        if self._setting("multi_label") or len(self.classes) == 1:
            return logits[:, [entails]] - logits[:, [-1 if entails == 0 else 0]]
        return logits[:, [entails]]


class Texts(_TextPipeline):
    n_sides = (1, 2)

    def call(self, text: Text, n_tokens: int) -> tuple[list[Any], Array]:
        check_labels(self.classes, self.module)
        given = text if isinstance(text, str) else dict(zip(SIDES, text))
        options = self._truncation(n_tokens)
        inputs, result = self._watched("preprocess", given, top_k=None, **options)
        scores = {own["label"]: own["score"] for own in result}
        return inputs, np.array([[scores[label] for label in self.classes]])

    def _truncation(self, n_tokens: int) -> dict[str, Any]:
        """The options that cut a text, if the model cannot read all of it."""
        if n_tokens <= self._n_positions:
            return {}
        asked = self._setting("max_length")
        limits = self._n_positions, self.tokenizer.model_max_length, asked
        return {"truncation": True, "max_length": min(filter(None, limits))}

    @cached_property
    def _n_positions(self) -> float:
        """The length of the model's table of absolute positions, if it has one.

        Relative and rotary positions have no end. To try a long text would be simpler,
        but on CUDA an index out of range breaks the whole process.
        """
        module = self.module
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
