from functools import partial

import numpy as np
import pandas as pd
import statsmodels.api as sm
import statsmodels.formula.api as smf

from tests.conformance.data import POSITIVE, STRINGS, THREE, TWO, X, Y
from tests.conformance.example import Example
from tests.conformance.properties import classifier, regressor
from tests.conformance.walk import straight_after

KINDS = X.assign(kind=STRINGS["kind"])


def state(results):
    """The results fill caches as they are read, so their pickle changes."""
    return np.ravel(results.params).tolist(), results.model.exog.tolist()


def both_classes(probability):
    return np.column_stack([1 - probability, probability])


def example(model, X=X, **fields):
    margin = partial(model.predict, which="linear")
    return Example(model, X, margin=margin, state=state, **fields)


@regressor("linear")
def glm():
    return example(sm.GLM(POSITIVE, X, sm.families.Poisson()).fit(), unused=None)


@regressor("gradient")
def formula():
    model = smf.ols("y ~ a * c + kind * b", KINDS.assign(y=Y)).fit()

    def of_factors(Z):
        """Between two kinds, the prediction is the mix of theirs."""
        numbers = pd.DataFrame(Z[:, :4], columns=X.columns)
        each = [model.predict(numbers.assign(kind=k)) for k in sorted({*KINDS["kind"]})]
        return np.vecdot(np.transpose(each), Z[:, 4:])

    encode = partial(pd.get_dummies, dtype=float)
    path = straight_after(encode, of_factors, [0, 1, 2, 3, 4, 4, 4])
    return Example(model, KINDS, state=state, path=path)


@classifier("linear")
def logit():
    model = smf.logit("y ~ np.exp(a) + c + kind", KINDS.assign(y=TWO)).fit(disp=False)

    def design(X):
        flags = [X["kind"] == kind for kind in ("flat", "house")]
        return np.column_stack([np.ones(len(X)), *flags, np.exp(X["a"]), X["c"]])

    def of_design(matrix):
        return both_classes(model.predict(matrix, transform=False))

    path = straight_after(design, of_design, [0, 4, 4, 0, 2])
    return example(model, KINDS, call=lambda X: of_design(design(X)), path=path)


@classifier("composed")
def probit():
    model = sm.Probit(TWO, X).fit(disp=False)
    return example(model, call=lambda X: both_classes(model.predict(X)), unused=None)


@classifier("linear")
def multinomial():
    model = sm.MNLogit(THREE, X).fit(disp=False)
    return example(model, call=lambda X: np.asarray(model.predict(X)), unused=None)
