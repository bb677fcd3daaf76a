import numpy as np
import pytest

from skcig._engines.base import Engine
from skcig._engines.composed.beside import Linked
from skcig._engines.linear import LinearEngine
from skcig._engines.links import Elementwise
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
