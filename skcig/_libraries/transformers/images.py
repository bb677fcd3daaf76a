"""An image-classification pipeline, as a torch module of a table of pixels."""

import copy
from functools import cached_property
from typing import Any

import numpy as np
import transformers
from PIL import Image
from torch import Tensor, nn

from ..._model.changes import stale_error
from ..._model.library import Library
from ..._model.pieces import Description
from ..._model.predictor import Predictor
from ..._types import Array
from ..torch.library import Torch
from ..torch.modules import on_device, placement, predicting, to_numpy
from .outputs import check_labels, labels_in, predictor_of_labels


class OfPixels(nn.Module):
    """The network behind its normalisation, so that a row is a picture to look at."""

    def __init__(self, pipeline: Any) -> None:
        super().__init__()
        # Processors scale and order colours in ways of their own, so try three.
        black, white, orange = (
            _plain_colour(pipeline, name) for name in ("black", "white", "orange")
        )
        self.network, self.settings = pipeline.model, pipeline.image_processor.to_dict()
        self.std = 1 / np.where(white != black, white - black, 1)
        self.mean = -black * self.std
        #: The network's channels for red, green and blue: orange has less of each.
        levels = (orange * self.std + self.mean).round(2).ravel()
        self.channels = np.argsort(-levels, kind="stable")
        # The mode is the network's own: restoring this one's must not change it.
        self.training = self.network.training

    def normalised(self, pixels: Tensor) -> Tensor:
        pixels = pixels[:, np.argsort(self.channels).tolist()]
        return (pixels - pixels.new_tensor(self.mean)) / pixels.new_tensor(self.std)

    def forward(self, pixels: Tensor) -> Tensor:
        return self.network(pixel_values=self.normalised(pixels)).logits


class Images(Library):
    takes_options = True

    def as_numbers(self, X: Any) -> Any:
        """Images go through the pipeline's preprocessing. Floats have been."""
        if _is_floats(X):
            return self._checked(X)
        is_one = not isinstance(X, list | tuple) and np.ndim(X) not in (1, 4)
        rows = [self._pixels(image) for image in ([X] if is_one else X)]
        if len(shapes := {row.shape for row in rows}) > 1:
            raise ValueError(
                f"The pipeline gives the images different shapes, {sorted(shapes)[:2]}."
                " Resize them to one, or fit an explainer for each."
            )
        return rows[0] if is_one else np.array(rows)

    def opened(self, X: Any) -> Library:
        own = transformers.ImageClassificationPipeline.__call__
        if type(self.model).__call__ is not own:
            raise ValueError(
                f"A {type(self.model).__name__} has a __call__ of its own, which "
                "cannot be given pixels. Explain a plain pipeline of the same model."
            )
        if np.ndim(X) != 4:
            raise ValueError("fit takes a list of images. For one, pass [image].")
        return super().opened(X)

    def predictor(self, X: Any) -> Predictor:
        logits, module = self._torch.network(X), self.model.model
        return predictor_of_labels(self._labels, self._outputs, logits, X, module)

    def read(self, X: Any, engine: str) -> Description | None:
        return self._torch.read(X, engine)

    def is_smooth(self) -> bool:
        return True

    @cached_property
    def input_digest(self) -> str:
        """Which part of a wide picture it keeps, from the ends of two ramps."""
        ramps = np.indices((256, 384)) * np.reshape([1, 2 / 3], (2, 1, 1))
        pixels = self._pixels(Image.fromarray(np.dstack(ramps[[0, 1, 1]]).astype("u1")))
        return str(np.round(16 * pixels[:, [0, -1], [0, -1]]).astype(int))

    def _pixels(self, image: Any) -> Array:
        if _is_floats(image):
            return np.asarray(self._checked(image))
        (seen,) = to_numpy(self.model.preprocess(image)["pixel_values"])
        pixels = (seen * self._module.std + self._module.mean)[self._module.channels]
        # Without the rounding of that round trip, any model's table is the same.
        levels = np.round(255 * pixels) / 255
        return np.where(abs(pixels - levels) < 1e-6, levels, pixels).astype(np.float32)

    def _checked(self, X: Any) -> Any:
        """Pixels that were normalised already would be so twice, in silence."""
        has_channels = X.shape[-3:-2] == (len(self._module.channels),)
        if len(X) and not (has_channels and -0.02 <= X.min() <= X.max() <= 1.02):
            raise ValueError(
                "Floats are taken for images as the model sees them, with channels "
                "first and from 0 to 1, as in an explanation's data. Pass those, or "
                "PIL images."
            )
        return X

    @cached_property
    def _labels(self) -> Any:
        return labels_in(self.model.model)

    def _outputs(self, X: Any) -> Array:
        """The pipeline's own call, from where its preprocessing ends."""
        twin, labels = copy.copy(self.model), self._labels
        check_labels(labels, self.model.model)
        if self.model.image_processor.to_dict() != self._module.settings:
            raise stale_error()
        twin.preprocess = lambda pixels, **_: {"pixel_values": pixels}
        # It reports its scores by name, so no two may share one.
        twin.model = copy.copy(twin.model)
        twin.model.config = copy.copy(twin.model.config)
        twin.model.config.id2label = dict(enumerate(labels))
        rows, options = [], {**self.options, "top_k": len(labels)}
        with predicting(self.model.model):
            for row in np.asarray(X):
                pixels = on_device(row[None], *placement(self.model.model))
                result = twin(self._module.normalised(pixels), **options)
                scores = {own["label"]: own["score"] for own in result}
                rows.append([scores[label] for label in labels])
        return np.array(rows)

    @cached_property
    def _module(self) -> OfPixels:
        return OfPixels(self.model)

    @cached_property
    def _torch(self) -> Torch:
        return Torch(self._module)


def _plain_colour(pipeline: Any, colour: str) -> Array:
    """What the network is given for an image of one colour, in each channel."""
    image = Image.new("RGB", (1024, 1024), colour)  # a small one may be padded
    (seen,) = to_numpy(pipeline.preprocess(image)["pixel_values"])
    return np.median(seen, axis=(1, 2), keepdims=True).astype(np.float64)


def _is_floats(X: Any) -> bool:
    """Whether it is an array or a tensor of them."""
    return "float" in str(getattr(X, "dtype", ""))
