"""The tables that the examples share.

A model is trained where the column "unused" is constant, and explained where it is not.
"""

import numpy as np
import pandas as pd

N = 150
rng = np.random.default_rng(0)

# Single precision holds these numbers exactly, so that a change of dtype loses nothing.
ARRAY = rng.normal(size=(N, 4)).astype(np.float32)
X = pd.DataFrame(ARRAY, columns=["a", "b", "c", "unused"], dtype=float)
TRAIN = X.assign(unused=0.0)

_kinds = np.array(["barn", "flat", "house"])[np.arange(N) % 3]
STRINGS = X.assign(b=X["b"].where(np.arange(N) % 5 != 1), kind=_kinds)
TRAIN_STRINGS = STRINGS.assign(unused=0.0)
CATEGORIES = STRINGS.astype({"kind": "category"})
TRAIN_CATEGORIES = CATEGORIES.assign(unused=0.0)

_signal = X["a"] + X["a"] * X["b"] + np.sin(X["c"]) + (_kinds == "flat")
Y = _signal.to_numpy() + rng.normal(size=N) / 2
POSITIVE = np.exp(Y / 3)
TWO = (np.median(Y) < Y).astype(int)
THREE = np.digitize(Y, np.quantile(Y, [1 / 3, 2 / 3]))
# Labels that are not the positions of the classes.
YES_NO = np.array(["no", "yes"])[TWO]
GRADES = np.array(["low", "middle", "high"])[THREE]

# The weights of a network with one hidden layer, which ignores the last column.
W, B, V = (rng.normal(size=s).astype(np.float32) for s in [(4, 6), 6, (6, 3)])
W[-1] = 0
