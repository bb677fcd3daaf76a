import copy
import pickle

import numpy as np
import pytest

from skcig._engines.links import Softmax, series
from skcig._engines.objective import Objective


@pytest.mark.parametrize(
    "copied", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))]
)
def test_a_copy_is_as_linear_as_its_original(copied):
    linear = Objective(np.ones((1, 2)))
    assert copied(linear).is_linear
    twice = Objective(np.ones((1, 2)), series(Softmax(1.0), Softmax(2.0)))
    assert not copied(twice).is_linear
    assert copied(twice).link.links == twice.link.links
