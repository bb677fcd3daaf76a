"""
The CIG paper: synthetic regression
===================================

Section 4.1 of Hentschel (2026) explains :math:`f(x) = (x_1 - 1)^2 + x_2` on standard
normal features. The neutral prediction is :math:`E[f(X)] = 2`, but the mean input
predicts 1. This example reruns Table 1, Figures 1 and 2 and equations 29 to 32;
:doc:`/cig_paper` sets the results beside the paper's.
"""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from skcig import CIGExplainer, IGExplainer


def f(X):
    return (X[:, 0] - 1) ** 2 + X[:, 1]


X, targets = np.random.default_rng(0).normal(size=(2, 1_000_000, 2))

# One step along the path is exact for a sum of functions of one feature each.
cig = CIGExplainer(f, bandwidth_quantile=0.05, neutral=2.0, n_steps=1).fit(X)
eg = IGExplainer(f, baseline="data", n_steps=1).fit(X)
mean_input = IGExplainer(f, baseline="mean", n_steps=1).fit(X)

# %%
# Table 1
# -------
# A million targets with a million baselines each would be :math:`10^{12}` paths. But
# this model is additive, so a change of reference shifts every target's attribution by
# the same vector (eq. 28), and one target measures that shift.

origin = np.zeros((1, 2))
from_mean = mean_input.transform(targets)
methods = {"mean input": mean_input, "EG": eg, "CIG": cig}
at_origin = {name: method.transform(origin)[0] for name, method in methods.items()}


def shift(name):
    """What to add to the mean input's attributions to get those of ``name``."""
    return at_origin[name] - at_origin["mean input"]


np.testing.assert_allclose(
    cig.transform(targets[:1000]), from_mean[:1000] + shift("CIG"), atol=1e-9
)

table = pd.DataFrame(
    [
        [*values.mean(axis=0), *np.abs(values).mean(axis=0)]
        for values in (from_mean + shift(name) for name in methods)
    ],
    index=list(methods),
    columns=["signed x1", "signed x2", "absolute x1", "absolute x2"],
)
table["effective size"] = [1, len(X), round(cig.effective_size_)]
print(table.round(3).to_string())

# %%
# Bias and variance
# -----------------
# As estimators of CIG, Expected Gradients (EG) divides the right total wrongly
# (eq. 31), and the mean input explains a total that is too large by 1 (eq. 32). The
# variance over baselines (eq. 29) is the same for every target.

for name in ["EG", "mean input"]:
    print(f"bias of {name}: {(at_origin[name] - at_origin['CIG']).round(3)}")

# A path walked backward has the opposite attribution, so one call gives the path from
# every training row to a single target.
paths = -mean_input.transform(X)
variance_eg = np.cov(paths.T, bias=True).trace()
variance_cig = np.cov(paths.T, bias=True, aweights=cig.weights_).trace()
variance_ratio = variance_eg / variance_cig
print(f"variance: EG {variance_eg:.3f}, CIG {variance_cig:.3f}")
print(f"variance ratio: {variance_ratio:.3f}")

# %%
# With no bandwidth, the reference is the normal density on the curve
# :math:`x_2 = 2 - (x_1 - 1)^2`, and a quadrature gives the limits of these figures.

x1 = np.linspace(-6, 6, 10_001)
x2 = 2 - (x1 - 1) ** 2
density = np.exp(-(x1**2 + x2**2) / 2)
limit = np.average(x2, weights=density)
limit_variance = 2 * np.average((x2 - limit) ** 2, weights=density)
print(f"limit: mean attribution {limit:.3f}, variance ratio {7 / limit_variance:.3f}")

# %%
# Figure 1: the neutral manifold
# ------------------------------
# The band is one bandwidth wide in the prediction, so it narrows where the model is
# steep. The default support stands for the whole band with a few rows.

axis = np.linspace(-3, 3, 300)
grid = np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)
gaps = (f(grid) - 2).reshape(300, 300)


def draw_manifold(ax, color):
    ax.plot(x1, x2, color=color, label="neutral manifold")
    ax.plot(0, 0, "kx", markersize=9, markeredgewidth=2, label="mean input")
    ax.set(xlim=(-3, 3), ylim=(-3, 3), xlabel="$x_1$", ylabel="$x_2$", aspect="equal")


fig, ax = plt.subplots(figsize=(6, 6), layout="constrained")
ax.scatter(*X[:2000].T, s=5, alpha=0.3, label="inputs")
ax.contourf(axis, axis, np.abs(gaps), [0, cig.bandwidth_], colors="C3", alpha=0.25)
draw_manifold(ax, "C3")
ax.scatter(
    *np.asarray(cig.baselines_).T,
    s=1200 * cig.baseline_weights_,
    facecolor="none",
    edgecolor="k",
    label="support, by weight",
    zorder=3,
)
ax.legend(loc="upper left")

# %%
# Figure 2: relative precision
# ----------------------------
# Panel A is eq. 30: how much more EG varies with the baseline than CIG, per unit of
# squared attribution. Panel B compares the attributions' sizes.

on_grid = mean_input.transform(grid)
size_cig, size_eg = (np.linalg.norm(on_grid + shift(m), axis=1) for m in ["CIG", "EG"])
magnitude = np.log10(size_cig / size_eg).reshape(300, 300)
panels = {
    "A. Stability of CIG over EG": np.log10(variance_ratio) + 2 * magnitude,
    "B. Magnitude of CIG over EG": magnitude,
}

fig, axes = plt.subplots(1, 2, figsize=(10, 4.4), layout="constrained")
for ax, (title, values) in zip(axes, panels.items()):
    mesh = ax.pcolormesh(axis, axis, values, cmap="coolwarm", vmin=-1, vmax=1)
    ax.contour(axis, axis, values, [0], colors="k", linewidths=0.8)
    draw_manifold(ax, "purple")
    ax.set_title(title)
fig.colorbar(mesh, ax=axes, label=r"$\log_{10}$ of the ratio", extend="both")
plt.show()
