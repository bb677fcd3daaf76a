"""The settings of each kernel, and how it turns a sample into a density."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from joblib import Parallel, delayed

from .._parameters import draw_seed
from .._types import Array, Mask
from .bandwidth import pairwise_quantile
from .gaussian import GaussianDensity
from .points import Sample
from .sinne import SinneDensity


@dataclass(frozen=True)
class Gaussian:
    """``bandwidth`` for each feature, or else this quantile of its distances."""

    quantile: float = 0.5
    bandwidth: Any = None
    n_jobs: int | None = None

    def fit(
        self, sample: Sample, discrete: Mask, earlier: GaussianDensity | None = None
    ) -> GaussianDensity:
        """The sums over ``sample`` and, at their bandwidths, the ``earlier`` ones."""
        if earlier is None:
            bandwidths = np.where(discrete, 0.0, self._given(len(discrete)))
            earlier = GaussianDensity.empty(bandwidths, sample.n_classes)
        quantiles = np.where(discrete | (self.bandwidth is not None), 0, self.quantile)
        return earlier.add(sample, quantiles, self.n_jobs)

    def settled(self, sample: Sample, discrete: Mask) -> "Gaussian":
        """The kernel with the bandwidths of ``sample``, for use on other weights."""
        if self.bandwidth is not None:
            return self
        tasks = (
            delayed(pairwise_quantile)(column, self.quantile)
            for column, is_discrete in zip(sample.columns(), discrete)
            if not is_discrete
        )
        bandwidths = np.zeros(len(discrete))
        bandwidths[~discrete] = Parallel(self.n_jobs, require="sharedmem")(tasks)
        return replace(self, bandwidth=bandwidths)

    def _given(self, n_features: int) -> Array:
        given = np.asarray(0 if self.bandwidth is None else self.bandwidth)
        if not (
            given.dtype.kind in "iuf"
            and given.shape in ((), (n_features,))
            and np.all(np.isfinite(given) & (given >= 0))
        ):
            raise ValueError(
                "bandwidth must be None, a non-negative number, or one for each of the "
                f"{n_features} features, got {self.bandwidth!r}."
            )
        return given.astype(np.float64)


@dataclass(frozen=True)
class Sinne:
    """``n_estimators`` draws of ``max_samples`` rows."""

    n_estimators: int = 200
    max_samples: int = 4
    random_state: Any = 0

    def fit(self, sample: Sample, discrete: Mask) -> SinneDensity:
        """Draw from ``sample``, and tabulate what the draws cover."""
        seed = draw_seed(self.random_state)
        shape, rng = (self.n_estimators, self.max_samples), np.random.default_rng(seed)
        density = SinneDensity.draw(sample, discrete, shape, rng)
        density.prepare()
        return density
