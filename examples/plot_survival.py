"""
Survival: hazard ratios, and a forest's risk
============================================

A Cox model predicts the logarithm of a hazard ratio, so its attributions are factors
of the hazard. The data are 686 patients of the German Breast Cancer Study Group 2
(Schumacher and others, 1994), which ship with scikit-survival. The event is a
recurrence or death.
"""

import matplotlib.pyplot as plt
from sklearn.pipeline import make_pipeline
from sksurv.datasets import load_gbsg2
from sksurv.ensemble import RandomSurvivalForest
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.preprocessing import OneHotEncoder

from skcig import CIGExplainer, plot

X, y = load_gbsg2()

# %%
# One patient's hazard
# --------------------
# The factors multiply to this patient's hazard over that of a patient at average risk.
# ``pnodes`` counts the positive lymph nodes, and ``progrec`` is the level of
# progesterone receptors.

cox = make_pipeline(OneHotEncoder(), CoxPHSurvivalAnalysis()).fit(X, y)
explanation = CIGExplainer(cox).fit(X).explain(X)
patient = explanation[int(explanation.outputs.argsort()[-30])]  # at high risk
print(f"{patient.factors().prod():.2f} times the hazard")

fig, ax = plt.subplots(figsize=(7, 4), layout="constrained")
plot.waterfall(patient, factors=True, ax=ax)

# %%
# What a forest adds
# ------------------
# To the Cox model, each further node multiplies the hazard alike. The forest finds that
# the risk rises over the first fifteen nodes, and then levels off.

forest = RandomSurvivalForest(min_samples_leaf=15, random_state=0)
forest = make_pipeline(OneHotEncoder(), forest).fit(X, y)
explanation = CIGExplainer(forest).fit(X).explain(X)

fig, ax = plt.subplots(figsize=(7, 4), layout="constrained")
plot.dependence(explanation, "pnodes", ax=ax)
plt.show()
