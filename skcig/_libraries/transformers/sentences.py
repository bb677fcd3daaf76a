"""The models of sentence-transformers: a CrossEncoder, or an encoder before a head."""

import copy
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..._model.anatomy import Anatomy, run_steps
from ..._model.library import Library, package_of
from ..._model.outputs import as_scores
from ..._model.predictor import Call, Predictor
from ..._model.readouts import Readout
from ..._model.texts import Text, Words
from ..._types import Array
from ..threads import for_this_thread
from .outputs import eps_of, labels_in, predictor_of_labels
from .texts import TextModel

_PROBE = np.array(["so it is"], dtype=object)
# Texts that are nobody's data, whose vectors show the size of each entry.
_SAMPLES = np.array(
    ["good", "a bad film", "not it", "12", "who is she?", "rain"], dtype=object
)
_N_STEPS = 128


class _Sentences(TextModel):
    """A model of sentence-transformers, whose modules take and return one dict."""

    @property
    def transformer(self) -> Any:
        return self.module.transformers_model

    @property
    def tokenizer(self) -> Any:
        return self.module.tokenizer

    def forward(self, features: dict[str, Any]) -> Any:
        return self.module(features)

    def _watched(self, function: Call, X: Any) -> tuple[list[Any], Any]:
        """The module's inputs during a call, before it adds to them; and the result."""
        seen = []
        note = for_this_thread(lambda _, args: seen.append(copy.copy(args[0])))
        with self.module.register_forward_pre_hook(note):
            return seen, as_scores(function(X), 1)


class CrossEncoder(_Sentences):
    n_sides = (2,)

    @property
    def module(self) -> Any:
        return self.model

    def is_fitted(self) -> bool:
        return True

    def scoring_method(self) -> str:
        return "predict"

    def predictor(self, X: Any) -> Predictor:
        labels = labels_in(self.transformer)
        own = predictor_of_labels(labels, self.outputs, self.scores, X, self.module)
        if self.model.num_labels > 1:
            return own
        # A reranker's one column is a score, or the probability of a match.
        classes = None if own.value else np.arange(2)
        return replace(own, classes=classes, label=None, exclusive=True, noun="score")

    def call(self, text: Text, n_tokens: int) -> tuple[list[Any], Array]:
        options = {**self.options, "show_progress_bar": False}
        return self._watched(partial(self.model.predict, **options), [text])

    def pick(self, output: Any) -> Tensor:
        return output["scores"].reshape(len(output["input_ids"]), -1)


class Encoder(_Sentences):
    """A Pipeline in which a step runs a SentenceTransformer. The rest is its head.

    The head's gradient is taken by differences, so it may be any smooth model, behind
    any steps. Beside the transformer's, those cost little.
    """

    #: The call of the Pipeline's last step that is explained.
    readout: Readout

    def __init__(self, model: Any, encoder: Any, n_steps: int, vector: Any) -> None:
        super().__init__(model)
        steps, self._encoder = Anatomy.of(model).steps, encoder
        self._encode = partial(run_steps, steps[:n_steps])
        self._later = partial(run_steps, steps[n_steps:])
        self._anchor = np.asarray(vector, dtype=np.float64)  # that of some text

    @classmethod
    def find(cls, model: Any) -> "Encoder | None":
        """Give the steps of a Pipeline a text, and see whether one encodes it."""
        found: list[Any] = []
        with suppress(Exception), _overhearing(found.append):
            steps, X = Anatomy.of(model).steps, _PROBE
            if steps and hasattr(steps[0], "n_features_in_"):  # it takes a table
                return None
            for n, step in enumerate(steps, start=1):
                X = run_steps([step], X)
                if found and _is_whole_model(found[0]):
                    return cls(model, found[0], n, X)
                if found or getattr(X, "ndim", 1) > 1:
                    break
        return None

    @property
    def module(self) -> Any:
        return self._encoder

    def opened(self, X: Any) -> Library:
        super().opened(X)
        if not self._follows_its_slope():
            raise ValueError(
                f"The {type(Anatomy.of(self.model).final).__name__} after the encoder "
                "has no gradient, or a part that has none, such as a forest. So its "
                "output cannot be traced back to the words. "
                "Use a linear model, an MLP or an SVM; or explain the head alone, on "
                "encoder.encode(texts)."
            )
        return self

    def call(self, text: Text, n_tokens: int) -> tuple[list[Any], Array]:
        return self._watched(self._encode, np.array([text], dtype=object))

    def pick(self, output: Any) -> Tensor:
        """``encode`` may shorten the vector, and then normalise it."""
        vectors = output["sentence_embedding"][:, : self._anchor.shape[1]]
        is_unit = abs(np.linalg.norm(self._anchor) - 1) < 8 * eps_of(self.module)
        return nn.functional.normalize(vectors) if is_unit else vectors

    def words(self, text: Text) -> Words:
        words = super().words(text)
        picked, vectors = words.scores, np.asarray(words.outputs)
        allowed = words.engine.rounding * np.abs(picked).max()
        if picked.shape != vectors.shape or np.abs(picked - vectors).max() > allowed:
            raise ValueError(
                f"The step that runs the {type(self.module).__name__} changes its "
                "vectors. Have it return encoder.encode(texts), unquantised, and do "
                "the rest in a later step."
            )
        own = self.readout.own
        outputs: Any = own and as_scores(own(self._later(vectors)), 1)
        return replace(words, scores=self._scores(vectors), outputs=outputs)

    def head(self, picked: Array) -> Array:
        return self._scores(picked).astype(np.float64)

    def pull_back(self, picked: Array, slopes: Array) -> Array:
        # Most heads are affine, and the one Jacobian then predicts all their scores.
        at_anchor, jacobian = self._tangent
        changes = self.head(picked) - at_anchor
        errors = changes - (picked - self._anchor) @ jacobian
        if (np.abs(errors).max(axis=1) < 1e-6 * np.abs(changes).max(axis=1)).all():
            return slopes @ jacobian.T
        return np.array([self._jacobian(x) @ own for x, own in zip(picked, slopes)])

    def _scores(self, vectors: Array) -> Any:
        return as_scores(self.readout.function(self._later(vectors)), len(vectors))

    def _follows_its_slope(self) -> bool:
        """On the way between some texts, trees and neighbours move only by jumps."""
        missed = travel = 0.0
        knots, h = np.linspace(0, 1, _N_STEPS + 1)[:, None], 1 / _N_STEPS
        for start, end in pairwise(self._samples):
            at_knots, before, after = (
                self.head(start + times * (end - start))
                for times in (knots, knots[1:] - h * 17 / 32, knots[1:] - h * 15 / 32)
            )
            changes = np.diff(at_knots, axis=0)
            missed += np.abs(changes - 16 * (after - before)).sum()
            travel += np.abs(changes).sum()
        # libsvm's probabilities have a few small jumps, which do no harm.
        return bool(missed < 0.15 * travel and self._tangent[1].any())

    def _jacobian(self, vector: Array) -> Array:
        """The head's, with a row for each entry of the vector."""
        steps = self._steps * np.eye(len(vector) + 1, len(vector), -1)
        scores = self.head(vector + steps)
        return (scores[1:] - scores[0]) / self._steps[:, None]

    @cached_property
    def _samples(self) -> Array:
        return np.asarray(self._encode(_SAMPLES), dtype=np.float64)

    @cached_property
    def _steps(self) -> Array:
        """Some entries are all but 0 for any text, and a scaler blows those up."""
        sizes = np.sqrt(np.mean(self._samples**2, axis=0))
        eps = float(np.finfo(self._scores(self._anchor).dtype).eps)
        return np.cbrt(eps) * np.where(sizes > 0, sizes, sizes.mean())

    @cached_property
    def _tangent(self) -> tuple[Array, Array]:
        return self.head(self._anchor), self._jacobian(self._anchor[0])


def refusing_text_networks() -> AbstractContextManager[Any]:
    """A context in which to run a model that must not turn texts into vectors."""

    def refuse(module: Any) -> None:
        raise ValueError(
            f"The model gives its texts to a {type(module).__name__}, whose vectors "
            "have no meaning column by column. For one attribution a word, give "
            "IGExplainer a list of texts and a Hugging Face pipeline, a CrossEncoder, "
            "or a fitted make_pipeline(FunctionTransformer(encoder.encode), head) of a "
            "SentenceTransformer. Or explain the head alone, on the vectors."
        )

    return _overhearing(refuse)


def _overhearing(listen: Callable[[Any], None]) -> AbstractContextManager[Any]:
    """A context in which ``listen`` gets each network of texts that this thread runs.

    That finds one wherever it is kept: in a bound method, a lambda or a user's class.
    """

    @for_this_thread
    def hook(module: Any, args: Any) -> None:
        reads_tokens = getattr(module, "main_input_name", None) == "input_ids"
        if reads_tokens or _is_whole_model(module):
            listen(module)

    return torch.nn.modules.module.register_module_forward_pre_hook(hook)


def _is_whole_model(module: Any) -> bool:
    packages = map(package_of, type(module).__mro__)
    return isinstance(module, nn.Sequential) and "sentence_transformers" in packages
