import numpy as np
import pytest

from skcig._engines.base import Engine
from skcig._engines.composed.beside import Linked
from skcig._engines.linear import LinearEngine
from skcig._engines.links import Elementwise, Normalised
from tests.engines.smooth import paths_between


def test_an_engine_has_at_most_24_public_members():
    members = {*dir(Engine), *Engine.__annotations__}
    assert len([name for name in members if not name.startswith("_")]) <= 24


@pytest.mark.parametrize("size", [0, 1, 3, 10, 1000])
def test_batches_hold_every_path_once(size):
    paths, counts = paths_between(np.eye(7), np.ones((5, 7))), np.zeros((7, 5))
    for rows, baselines, batch in paths.batches(size):
        assert len(batch.row) == counts[rows, baselines].size <= max(size, 1)
        np.add.at(counts, (batch.row, batch.baseline), 1)
    assert (counts == 1).all()


def test_a_models_own_link_keeps_its_engines_name():
    engine, link = LinearEngine(np.ones((2, 1)), np.zeros(1)), Elementwise(np.exp)
    assert Linked(engine, link).name == "composed"
    assert Linked(engine, link, keeps_name=True).name == "linear"


def test_the_mean_slope_of_normalising():
    start, end, contrast = np.random.default_rng(0).random((3, 5, 4))
    end[0], end[1], end[2] = start[0], start[1, ::-1], start[2] + 1e-5
    t = (np.arange(4000)[:, None, None] + 0.5) / 4000
    points = start + t * (end - start)
    total = points.sum(axis=2, keepdims=True)
    gradients = contrast / total - (contrast * points).sum(2, keepdims=True) / total**2
    slopes = Normalised().mean_slope(start, end, contrast)
    np.testing.assert_allclose(slopes, gradients.mean(axis=0), atol=1e-7)

    slope = Normalised().mean_slope(0 * start, end, contrast)
    change = contrast * (end / end.sum(axis=1, keepdims=True) - 1 / 4)
    np.testing.assert_allclose((slope * end).sum(axis=1), change.sum(axis=1))
