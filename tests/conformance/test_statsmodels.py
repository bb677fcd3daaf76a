from functools import partial

import statsmodels.api as sm
import statsmodels.formula.api as smf

from tests.conformance.data import POSITIVE, X, Y
from tests.conformance.example import Example
from tests.conformance.properties import regressor


def state(results):
    """The results fill caches as they are read, so their pickle changes."""
    return results.params.tolist(), results.model.exog.tolist()


@regressor("blackbox")
def glm():
    model = sm.GLM(POSITIVE, X, sm.families.Poisson()).fit()
    margin = partial(model.predict, which="linear")
    return Example(model, margin=margin, state=state, unused=None)


@regressor("blackbox")
def formula():
    model = smf.ols("y ~ a * c", X.assign(y=Y)).fit()
    return Example(model, state=state, settings={"n_steps": 2})
