"""Neural networks on Ames housing, against unifiedig, captum and shap.

skcig is timed on the raw frame, through the Pipeline and its checks. The rivals get
the encoded matrix and the bare network. Their errors are against skcig's answer, and
skcig's own is against a midpoint rule with 4,000 steps, on two rows.
"""

import warnings
from dataclasses import replace
from functools import partial

import numpy as np
import shap
import torch
import unifiedig
from captum.attr import IntegratedGradients
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.neural_network import MLPRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from skcig import IGExplainer
from tests.datasets import ames

from .harness import measure, relative_error

N_ROWS, N_BASELINES, N_RIVAL_ROWS = 1000, 123, 10


def run():
    X, price = ames()
    y = (price - price.mean()) / price.std()
    order = np.random.default_rng(0).permutation(len(X))
    rows, baselines = X.iloc[order[:N_ROWS]], X.iloc[order[-N_BASELINES:]]

    model = train(X, y, (128, 64), "relu")
    explainer = IGExplainer(model, baseline=baselines).fit(X)
    yield from against_rivals(explainer, model, rows, baselines)

    for shape, activation in (
        ((100,), "relu"),
        ((128, 64, 32), "relu"),
        ((128, 64), "tanh"),
    ):
        model = train(X, y, shape, activation)
        explainer = IGExplainer(model, baseline=baselines).fit(X)
        yield from against_unifiedig(explainer, model, rows.iloc[:200], baselines)


def train(X, y, shape, activation):
    numbers = X.select_dtypes("number").columns
    encode = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), numbers),
        (
            OneHotEncoder(handle_unknown="ignore", sparse_output=False),
            X.columns.drop(numbers),
        ),
    )
    network = MLPRegressor(
        hidden_layer_sizes=shape, activation=activation, max_iter=40, random_state=0
    )
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return make_pipeline(encode, network).fit(X, y)


def membership(model):
    """The matrix that sums encoded columns into input columns."""
    (_, _, numbers), (_, encoder, words) = model[0].transformers_
    names = list(model.feature_names_in_)
    owners = [*numbers, *np.repeat(words, [len(c) for c in encoder.categories_])]
    return np.eye(len(names))[[names.index(owner) for owner in owners]]


def against_unifiedig(explainer, model, rows, baselines):
    network = model[-1]
    workload = (
        f"Ames, {network.activation} {network.hidden_layer_sizes}: "
        f"{len(rows):,} rows, {len(baselines)} baselines"
    )
    ends, fold = model[0].transform(rows.iloc[:N_RIVAL_ROWS]), membership(model)
    starts, exact = model[0].transform(baselines), explainer.transform(rows)
    fine = np.array([by_midpoints(network, end, starts) for end in ends[:2]]) @ fold
    ours = measure(workload, "skcig", partial(explainer.transform, rows), repeat=5)
    yield replace(ours, error=relative_error(exact[:2], fine))

    rival = unifiedig.Explainer(network, starts)

    def explain():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # that its own result is incomplete
            return rival(ends).values @ fold

    times = len(rows) / N_RIVAL_ROWS
    yield measure(workload, "unifiedig", explain, exact=exact, times=times, repeat=2)


def against_rivals(explainer, model, rows, baselines):
    ours, theirs = against_unifiedig(explainer, model, rows, baselines)
    exact, fold = explainer.transform(rows), membership(model)
    ends, starts = model[0].transform(rows), model[0].transform(baselines)
    yield ours
    yield theirs

    for dtype in torch.float64, torch.float32:
        rival = IntegratedGradients(as_module(model[-1], dtype))
        tensors = (torch.tensor(a, dtype=dtype) for a in (ends[:N_RIVAL_ROWS], starts))
        yield measure(
            ours.workload,
            f"captum, 50 steps, {str(dtype).removeprefix('torch.')}",
            partial(by_captum, rival, *tensors, fold),
            exact=exact,
            times=len(rows) / N_RIVAL_ROWS,
            repeat=2,
        )

    ends, starts = (torch.tensor(a, dtype=torch.float32) for a in (ends, starts))
    deep = shap.DeepExplainer(as_module(model[-1], torch.float32), starts)
    yield measure(
        ours.workload,
        "shap, DeepExplainer",
        partial(deep.shap_values, ends[:100], check_additivity=False),
        times=len(rows) / 100,
        note="DeepLIFT, another quantity",
    )


def by_captum(rival, ends, starts, fold):
    means = [rival.attribute(end.expand_as(starts), starts).mean(0) for end in ends]
    return torch.stack(means).detach().numpy() @ fold


def by_midpoints(network, end, starts, n_steps=4000):
    (first, *later), (offset, *offsets) = network.coefs_, network.intercepts_
    is_relu = network.activation == "relu"
    t, total = (np.arange(n_steps)[:, None] + 0.5) / n_steps, 0
    for start in starts:
        levels, slopes = (start @ first + offset) + t * ((end - start) @ first), []
        for matrix, bias in zip(later, offsets):
            outputs = np.maximum(levels, 0) if is_relu else np.tanh(levels)
            slopes.append(levels > 0 if is_relu else 1 - outputs**2)
            levels = outputs @ matrix + bias
        gradient = np.ones_like(levels)
        for matrix, slope in zip(later[::-1], slopes[::-1]):
            gradient = gradient @ matrix.T * slope
        total += (end - start) * (first @ gradient.mean(axis=0))
    return total / len(starts)


def as_module(network, dtype):
    parts = []
    for matrix, offset in zip(network.coefs_, network.intercepts_):
        layer = torch.nn.Linear(*matrix.shape, dtype=dtype)
        layer.load_state_dict(
            {"weight": torch.tensor(matrix.T), "bias": torch.tensor(offset)}
        )
        parts += [layer, torch.nn.ReLU()]
    return torch.nn.Sequential(*parts[:-1]).requires_grad_(False)
