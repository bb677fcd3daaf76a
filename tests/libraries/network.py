"""One small network in NumPy, whose weights each framework's copy is given."""

import pickle

import numpy as np
from scipy.special import logsumexp

from skcig import IGExplainer
from tests.engines.smooth import assert_close, by_differences

rng = np.random.default_rng(0)
X = rng.normal(size=(40, 4)).astype(np.float32)
ROWS, BASELINE = X[:3], X[-1:]
W, B, V = (rng.normal(size=s).astype(np.float32) for s in [(4, 8), 8, (8, 3)])


def logits(X):
    return np.tanh(X @ W + B) @ V


def centred(X):
    return logits(X)[:, 1] - logits(X).mean(axis=1)


def integral(function, rows=ROWS, baseline=BASELINE):
    """Integrated gradients, from the values of a smooth function alone."""
    return by_differences(function, rows.astype(float), baseline.astype(float))


def relu_integral(n_nodes=None):
    """Of the second logit for the rows of X, with a ReLU in place of the tanh.

    A unit counts while it is on: exactly, or as the nodes of a Gauss rule see it.
    """
    start, end = BASELINE @ W + B, X[:-1] @ W + B
    on = (np.maximum(end, 0) - np.maximum(start, 0)) / (end - start)
    if n_nodes is not None:
        nodes, weights = np.polynomial.legendre.leggauss(n_nodes)
        inputs = start[..., None] + (end - start)[..., None] * (nodes + 1) / 2
        on = (inputs > 0) @ weights / 2
    return (X[:-1] - BASELINE) * ((on * V[:, 1]) @ W.T)


def check_kinks(explainer):
    """An explainer of that ReLU network errs less than the customary 50 steps."""
    assert "gradient jumps" in explainer.stages_["reason"].item()
    error = np.linalg.norm(explainer.transform(X[:-1]) - relu_integral())
    assert error < np.linalg.norm(relu_integral(50) - relu_integral())


def explainer_of(model, **parameters):
    return IGExplainer(model, baseline=BASELINE, **parameters).fit(X)


def check_questions(explainer):
    """Every question, to an explainer of the three classes with ``target=1``."""
    assert_close(explainer.transform(ROWS), integral(centred), 1e-4)
    assert_close(explainer.transform(ROWS[2:]), integral(centred)[2:], 1e-4)

    before = X[3:6]
    change = [integral(centred, ROWS[[i]], before[[i]])[0] for i in range(3)]
    assert_close(explainer.explain_change(before, ROWS).values, np.array(change), 1e-4)

    loss = integral(lambda X: logsumexp(logits(X), axis=1) - logits(X)[:, 2])
    assert_close(explainer.explain_loss(ROWS, [2, 2, 2]).values, loss, 1e-4)

    loaded = pickle.loads(pickle.dumps(explainer))
    assert_close(loaded.transform(ROWS), explainer.transform(ROWS), 1e-6)
    assert loaded.stages_.equals(explainer.stages_)
