"""Stored explainers of torch, Keras, skorch and Hugging Face models."""

import copy
from types import SimpleNamespace

import pytest
import torch
from torch import nn

from tests.stored import files
from tests.stored.checks import check_todays_paths, check_whole, stored_as
from tests.stored.network_samples import SAMPLES, module

pytestmark = pytest.mark.filterwarnings("ignore:__array__ impl:DeprecationWarning")

ROUNDING = 2e-5  # of logits up to 16, in single precision

# These may give other values than they gave, though for the same outputs.
MOVED = {
    (1, "skorch"): "a skorch net was a black box, and now has gradients",
    (2, "skorch"): "a skorch net was a black box, and now has gradients",
}


class SmoothedLogits(nn.Module):
    """Format 1 mixed 1% of the uniform distribution into a network's probabilities."""

    def forward(self, probabilities):
        return torch.log(0.99 * probabilities + 0.01 / 3)


@pytest.mark.parametrize(("version", "name"), stored_as(SAMPLES))
def test_a_sample_opens_whole(version, name):
    sample, given = SAMPLES[name], files.load_answers(version, name)
    but = ["values"] if (version, name) in MOVED else []
    check_whole(files.load(version, name, sample), sample, given, ROUNDING, but)


@pytest.mark.filterwarnings("ignore:The model returns several columns")
@pytest.mark.parametrize(("version", "name"), MOVED)
def test_a_sample_that_moved_follows_todays_paths(version, name):
    sample = SAMPLES[name]
    smoothed = nn.Sequential(module().double(), SmoothedLogits())
    model = smoothed if version == 1 else sample.model
    check_todays_paths(files.load(version, name, sample), sample, model, ROUNDING)


@pytest.mark.parametrize("name", ["torch", "keras", "skorch"])
@pytest.mark.parametrize("version", files.formats())
def test_a_softmax_head_adds_up_after_being_stored_again(version, name):
    """Formats 1 and 2 hold the baselines' scores as probabilities, not as logits.

    To take one for the other puts the base values on another scale than the outputs.
    """
    sample = SAMPLES[name]
    explainer = copy.deepcopy(files.load(version, name, sample))
    given = files.load_answers(version, name)
    check_whole(explainer, sample, given, ROUNDING, but=["values"])
    explanation = explainer.explain(sample.rows)
    gaps = explanation.outputs - explanation.base_values
    assert explanation.values.sum(axis=1) == pytest.approx(gaps, abs=1e-4)


@pytest.mark.parametrize("version", files.formats())
def test_a_module_that_changed_while_it_was_stored_is_noticed(version):
    """Scoring the baselines again must not hide that this is another model."""
    other = copy.copy(SAMPLES["torch"])
    other.model = module()
    other.model[2].bias.data[1] += 1
    with pytest.raises(ValueError, match="changed"):
        files.load(version, "torch", other).explain(other.rows)


@pytest.mark.filterwarnings("ignore:The model returns several columns")
def test_format_3_goes_on_taking_declared_labels_for_a_softmax():
    sample, labels = SAMPLES["torch"], module()[:-1]
    labels.config = SimpleNamespace(problem_type="multi_label_classification")
    stored = files.load(3, "torch", sample)
    outputs = stored.for_model(labels).explain(sample.rows).outputs
    assert outputs == pytest.approx(stored.explain(sample.rows).outputs, abs=1e-4)
