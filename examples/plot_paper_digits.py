"""
The CIG paper: handwritten digits
=================================

Section 4.2 of Hentschel (2026) explains a network's predicted-class logit from four
references: a black image, the mean image, all training images (Expected Gradients,
EG) and the neutral ones (CIG). This example reruns Table 2 and Figures 3 to 5;
:doc:`/cig_paper` sets the results beside the paper's.
"""

from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skcig import CIGExplainer, IGExplainer, metrics, plot

X, y = load_digits(return_X_y=True)
X_train, X_test, y_train, y_test = train_test_split(
    X / 16, y, test_size=0.3, stratify=y, random_state=0
)
model = make_pipeline(
    StandardScaler(), MLPClassifier(hidden_layer_sizes=(128, 64), random_state=0)
).fit(X_train, y_train)
print(f"accuracy {model.score(X_test, y_test):.3f}")
print(f"log loss {log_loss(y_test, model.predict_proba(X_test)):.3f}")

explainers = {
    "black image": IGExplainer(model, baseline="zeros"),
    "mean image": IGExplainer(model, baseline="mean"),
    "EG": IGExplainer(model, baseline="data"),
    "CIG": CIGExplainer(model, bandwidth_quantile=0.05, support="full"),
}
explanations = {
    name: explainer.fit(X_train).explain(X_test)
    for name, explainer in explainers.items()
}

# %%
# The neutral reference
# ---------------------
# The network is sure of every training image, so none is near neutral. The closest 5%
# are almost as far away as the rest, and the kernel is wide: locality is close to 1.

diagnostics = explainers["CIG"].diagnostics_.iloc[0]
print(diagnostics[["bandwidth", "effective_size", "locality"]].to_string())

for name, options in {
    "99% of the squared weight": {"support": "mass"},
    "herded to 23": {"n_baselines": 23},
    "herded, the default": {},
}.items():
    sparse = CIGExplainer(model, bandwidth_quantile=0.05, **options).fit(X_train)
    weights, exact = sparse.baseline_weights_, explanations["CIG"].values[:100]
    error = np.linalg.norm(sparse.transform(X_test[:100]) - exact)
    print(
        f"{name}: {len(weights)} images, effective size {1 / (weights @ weights):.0f}, "
        f"{error / np.linalg.norm(exact):.1%} from the full support"
    )

# %%
# Figure 3: five digits
# ---------------------

fig, axes = plt.subplots(5, 5, figsize=(8, 8), layout="constrained")
for digit, row_axes in zip([0, 2, 3, 5, 8], axes):
    row = int(np.argmax(y_test == digit))
    row_axes[0].imshow(X_test[row].reshape(8, 8), cmap="gray_r")
    for ax, explanation in zip(row_axes[1:], explanations.values()):
        plot.image(explanation[row], colorbar=False, ax=ax)
    for ax, title in zip(row_axes, ["input", *explanations]):
        ax.set(title=title if digit == 0 else "", xticks=[], yticks=[])

# %%
# Table 2: agreement
# ------------------
# The correlations are between the pixels' mean absolute attributions. The other
# columns compare the explanations image by image.

table = {}
for (name_a, a), (name_b, b) in combinations(explanations.items(), 2):
    result = metrics.agreement(a, b, k=5)
    result["same first"] = metrics.agreement(a, b, k=1)["top_k_overlap"]
    table[f"{name_a} vs {name_b}"] = result
print(pd.DataFrame(table).T.round(3).to_string())

# %%
# Figure 4: the five strongest pixels
# -----------------------------------

strongest = {name: e.top(5)[["row", "feature"]] for name, e in explanations.items()}
shared = pd.DataFrame(
    {
        name: strongest[name]
        .merge(strongest["CIG"])["row"]
        .value_counts()
        .reindex(range(len(X_test)), fill_value=0)
        .value_counts(normalize=True)
        for name in ["EG", "mean image", "black image"]
    },
    index=range(6),
)
shared.plot.bar(
    xlabel="top-5 pixels shared with CIG",
    ylabel="share of test images",
    rot=0,
    colormap="viridis",
)

# %%
# Figure 5: efficiency
# --------------------
# The ratio of the variances over baselines (eq. 37) is how many times more baselines
# EG needs for the same precision.

variance_eg, variance_cig = (
    metrics.baseline_variance(explainers[name], X_test) for name in ["EG", "CIG"]
)
ratio = variance_eg / variance_cig
print("variance ratio, quartiles:", np.quantile(ratio, [0.25, 0.5, 0.75]).round(3))

fig, ax = plt.subplots(layout="constrained")
ax.hist(np.log10(ratio), bins=30)
ax.axvline(0, color="k")
ax.set(xlabel=r"$\log_{10} (V_{EG} / V_{CIG})$", ylabel="test images")
plt.show()
