"""An image-classification pipeline, with a tiny model that is built here."""

import copy
import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from captum.attr import IntegratedGradients
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from skcig import CIGExplainer, IGExplainer
from tests.networks import fixed

MEAN, STD = np.array([0.4, 0.5, 0.6]), np.array([0.2, 0.3, 0.4])
RNG = np.random.default_rng(0)
IMAGES = [
    Image.fromarray(RNG.integers(256, size=(9 + i, 12, 3), dtype=np.uint8))
    for i in range(8)
]


def image_pipeline(cls=transformers.ImageClassificationPipeline, **options):
    config = transformers.ViTConfig(
        image_size=4,
        patch_size=2,
        hidden_size=8,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=8,
        id2label=dict(enumerate(["crane", "cat", "crane"])),
    )
    processor = transformers.ViTImageProcessorPil(
        size={"height": 4, "width": 4}, image_mean=list(MEAN), image_std=list(STD)
    )
    model = fixed(transformers.ViTForImageClassification(config), 0.7)
    return cls(model=model, image_processor=processor, device="cpu", **options)


@pytest.fixture(scope="module")
def pipeline():
    return image_pipeline()


@pytest.fixture(scope="module")
def explainer(pipeline):
    return IGExplainer(pipeline, baseline="zeros").fit(IMAGES[:2])


def test_each_pixel_gets_captums_credit(pipeline, explainer):
    row = explainer.explain(IMAGES[3], target="crane (2)")
    pixels = pipeline.preprocess(IMAGES[3])["pixel_values"]
    black = torch.tensor(-MEAN / STD).float()[None, :, None, None].expand_as(pixels)

    def centred(pixels):
        logits = pipeline.model(pixels).logits
        return logits[:, 2] - logits.mean(dim=1)

    exact = IntegratedGradients(centred).attribute(pixels, black, n_steps=200)[0]
    assert explainer.classes_.tolist() == ["crane", "cat", "crane (2)"]
    assert explainer.engine_ == "torch"
    assert np.linalg.norm(row.values - exact.numpy()) <= 0.01 * exact.norm()


def test_the_data_is_the_picture_that_the_model_saw(explainer):
    row = explainer.explain(IMAGES[3])
    seen = np.asarray(IMAGES[3].resize((4, 4), Image.Resampling.BILINEAR)) / 255
    assert_allclose(row.data, seen.transpose(2, 0, 1), atol=1e-6)
    twin = pickle.loads(pickle.dumps(explainer))
    for X in (row.data, np.asarray(IMAGES[3]), IMAGES[3].convert("RGBA")):
        assert_array_equal(twin.explain(X).values, row.values)
    assert_allclose(explainer.transform(IMAGES[2:4])[1], row.values.ravel(), atol=1e-6)


@pytest.mark.parametrize("function", ["softmax", "sigmoid"])
def test_outputs_and_labels_are_the_pipelines_own(function):
    own = image_pipeline(function_to_apply=function)
    own.model.train()
    explainer = IGExplainer(own, baseline=IMAGES[0], output="probability").fit(IMAGES)
    explanation = explainer.explain(IMAGES[1:4])
    assert own.model.training
    assert own.model.config.id2label[2] == "crane"
    best = [answers[0] for answers in own(IMAGES[1:4])]
    assert_allclose(explanation.outputs, [b["score"] for b in best], atol=1e-5)
    assert [t.split()[0] for t in explanation.targets] == [b["label"] for b in best]


def test_options_can_be_bound_to_the_pipeline(pipeline):
    own = partial(pipeline, function_to_apply="sigmoid", top_k=1)
    explainer = IGExplainer(own, baseline="zeros", output="probability").fit(IMAGES[:2])
    (best,) = own(IMAGES[3])
    assert_allclose(explainer.explain(IMAGES[3]).outputs, best["score"], atol=1e-5)


@pytest.mark.filterwarnings("ignore:The neutral:UserWarning")
def test_a_reference_of_images(pipeline):
    explainer = CIGExplainer(pipeline, target="cat").fit(IMAGES)
    row = explainer.explain(IMAGES[0])
    assert explainer.baselines_.shape[1:] == (3, 4, 4)
    assert row.values.sum() == pytest.approx(row.outputs - row.base_values, abs=1e-4)


def test_models_that_normalise_otherwise_share_their_blurred_baselines(pipeline):
    explainer, other = (
        IGExplainer(pipeline, baseline="blur", target="cat"),
        image_pipeline(),
    )
    other.image_processor.image_mean = [0.5] * 3
    images = pd.Series(IMAGES[:2]).to_numpy()
    ours = explainer.fit(images).explain(images)
    theirs = explainer.for_model(other).explain(images)
    assert_allclose((theirs - ours).values, theirs.values - ours.values)


class Flipped(transformers.ImageClassificationPipeline):
    def __call__(self, image, **options):
        return super().__call__(image.rotate(180), **options)


def test_refusals_say_what_to_do(pipeline, explainer):
    with pytest.raises(ValueError, match="from 0 to 1"):
        explainer.explain(pipeline.preprocess(IMAGES[0])["pixel_values"] - 1)
    with pytest.raises(ValueError, match=r"pass \[image\]"):
        IGExplainer(pipeline).fit(IMAGES[0])
    with pytest.raises(ValueError, match="Flipped has a __call__ of its own"):
        IGExplainer(image_pipeline(Flipped)).fit(IMAGES)
    unresized = image_pipeline()
    unresized.image_processor.do_resize = False
    with pytest.raises(ValueError, match="different shapes"):
        IGExplainer(unresized).fit(IMAGES)


def test_black_is_zero_however_the_processor_scales(pipeline):
    own = copy.copy(pipeline)
    size = {"height": 4, "width": 4}
    own.image_processor = transformers.EfficientNetImageProcessorPil(size=size)
    explainer = IGExplainer(own, baseline="zeros").fit(IMAGES[:2])
    black = explainer.explain(Image.new("RGB", (9, 9)))
    assert not black.data.any() and not black.values.any()


def test_red_stays_red_when_the_processor_swaps_the_channels(pipeline):
    own, size = copy.copy(pipeline), {"height": 4, "width": 4}
    own.image_processor = transformers.MobileViTImageProcessorPil(
        size={"shortest_edge": 4}, crop_size=size
    )
    image = IMAGES[0].resize((4, 4))
    row = IGExplainer(own, baseline="zeros").fit([image]).explain(image, target="cat")
    assert_allclose(row.data, np.asarray(image).transpose(2, 0, 1) / 255, atol=1e-6)

    def centred(pixels):
        logits = own.model(pixels).logits
        return logits[:, 1] - logits.mean(dim=1)

    pixels = own.preprocess(image)["pixel_values"]
    exact = IntegratedGradients(centred).attribute(pixels, n_steps=200)[0].flip(0)
    assert np.linalg.norm(row.values - exact.numpy()) <= 0.01 * exact.norm()


def test_floats_with_channels_last_are_refused(pipeline):
    with pytest.raises(ValueError, match="with channels first"):
        IGExplainer(pipeline).fit(np.asarray(IMAGES[0])[None] / 255)


def test_another_crop_is_another_model_and_another_mean_a_changed_one(explainer):
    other = image_pipeline()
    twin = explainer.for_model(other)
    other.image_processor.image_mean = [0.0, 0.0, 0.0]
    with pytest.raises(ValueError, match="stale"):
        twin.explain(IMAGES[0])
    other.image_processor = transformers.BitImageProcessorPil(
        size={"shortest_edge": 8}, crop_size={"height": 4, "width": 4}
    )
    with pytest.raises(ValueError, match="crops or prepares its input otherwise"):
        explainer.for_model(other)
