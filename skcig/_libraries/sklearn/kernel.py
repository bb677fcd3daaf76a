"""Read the centres, coefficients and kernel of scikit-learn's kernel machines."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.optimize import least_squares
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as gp
from sklearn.kernel_ridge import KernelRidge
from sklearn.svm import SVC, SVR, NuSVC, NuSVR, OneClassSVM

from ..._engines.base import UnsupportedModelError
from ..._engines.kernel import functions as f
from ..._engines.kernel.engine import KernelEngine, LinearKernelEngine
from ..._engines.links import Affine
from ..._engines.smooth import SmoothEngine
from ..._inputs import dense
from ..._types import Array, Matrix, issparse


def read(model: Any, X: Any) -> SmoothEngine | None:
    """The engine for a kernel regressor, or an SVM of one or two classes; or None."""
    if isinstance(model, SVR | NuSVR):
        return _read_svm(model, model.predict)
    is_binary = isinstance(model, SVC | NuSVC) and len(model.classes_) == 2
    if is_binary or isinstance(model, OneClassSVM):
        return _read_svm(model, model.decision_function)
    if isinstance(model, KernelRidge):
        return _read_ridge(model)
    if isinstance(model, GaussianProcessRegressor):
        return _read_process(model)
    return None


def _read_svm(model: Any, decision: Callable[[Any], Array]) -> SmoothEngine:
    _check_kernel(model.kernel)
    centres = _matrix(model.support_vectors_)
    readout = Affine(_columns(dense(model.dual_coef_).T), model.intercept_.copy())
    if model.kernel == "linear" or centres.shape[0] == 0:
        return LinearKernelEngine.of(centres, readout)
    gamma = model.gamma
    if gamma == "auto":
        gamma = 1 / centres.shape[1]
    elif gamma == "scale":
        gamma = _recover_gamma(model, decision, centres, readout)
    return _engine(_named_kernel(model, centres, gamma), centres, readout)


def _recover_gamma(
    model: Any, decision: Callable[[Any], Array], centres: Matrix, readout: Affine
) -> float:
    """Solve for the gamma that reproduces the model's scores.

    ``gamma="scale"`` depends on the training data, and no public attribute holds it.
    The same rule, applied to the support vectors, says where to look.
    """
    sample = _sample(centres, 16)
    probes = 0.9 * sample + 0.1 * sample[::-1]
    expected = decision(_as_input(model, probes))
    profile, inner = _named_parts(model, centres, 1.0)
    shift = 0.0 if model.kernel == "rbf" else model.coef0
    unit = inner.linearise(probes)[0] - shift

    def errors(log_gamma: Any) -> Array:
        return readout(profile(np.exp(log_gamma) * unit + shift)[0])[:, 0] - expected

    variance = (centres * centres).mean() - centres.mean() ** 2
    guess = -np.log(centres.shape[1] * variance) if variance > 0 else 0.0
    grid = guess + np.linspace(-2, 2, 81) ** 3  # finest near the guess
    misfit = np.array([np.abs(errors(value)).max() for value in grid])
    fits = [
        least_squares(errors, start, method="lm", xtol=1e-15, ftol=1e-15, gtol=1e-15)
        for start in grid[np.argsort(misfit)[:3]]
    ]
    return float(np.exp(min(fits, key=lambda fit: fit.cost).x[0]))


def _read_ridge(model: Any) -> SmoothEngine:
    _check_kernel(model.kernel)
    centres, matrix = _matrix(model.X_fit_), _columns(model.dual_coef_)
    readout = Affine(matrix, np.zeros(matrix.shape[1]))
    if model.kernel == "linear":
        return LinearKernelEngine.of(centres, readout)
    gamma = 1 / centres.shape[1] if model.gamma is None else model.gamma
    kernel = _named_kernel(model, centres, gamma)
    return _engine(kernel, centres, readout, model.dual_coef_.dtype)


def _check_kernel(name: Any) -> None:
    if name not in ("linear", "poly", "polynomial", "rbf", "sigmoid"):
        raise UnsupportedModelError(f"the kernel {name!r} has no known gradient")


def _named_kernel(model: Any, centres: Matrix, gamma: float) -> f.Kernel:
    return f.Mapped(*_named_parts(model, centres, gamma))


def _named_parts(
    model: Any, centres: Matrix, gamma: float
) -> tuple[f.Profile, f.Kernel]:
    if model.kernel == "rbf":
        return f.gaussian, f.SquaredDistance.to(centres, np.sqrt(gamma))
    profile = f.sigmoid if model.kernel == "sigmoid" else partial(f.power, model.degree)
    return profile, f.Dot(centres, gamma, model.coef0)


def _read_process(model: Any) -> SmoothEngine:
    if not hasattr(model, "X_train_") or not model.kernel_.requires_vector_input:
        raise UnsupportedModelError("the Gaussian process was not fitted to vectors")
    centres, matrix = _matrix(model.X_train_), _columns(model.alpha_)
    core, gain, shift = _without_constants(model.kernel_)
    kernel = _process_kernel(core, centres)
    std, mean = _recover_normalisation(model) if model.normalize_y else (1.0, 0.0)
    readout = Affine(matrix * gain * std, shift * matrix.sum(axis=0) * std + mean)
    return _engine(kernel, centres, readout)


def _recover_normalisation(model: Any) -> tuple[Array, Array]:
    """Each target's scale and mean, which no public attribute holds."""
    targets = _columns(model.y_train_)
    probes = model.X_train_[np.r_[targets.argmin(axis=0), targets.argmax(axis=0)]]
    inner = _columns(model.kernel_(probes, model.X_train_) @ model.alpha_)
    outer = _columns(model.predict(_as_input(model, probes)))
    span = np.ptp(inner, axis=0)
    std = np.divide(np.ptp(outer, axis=0), span, out=np.ones_like(span), where=span > 0)
    return std, (outer - std * inner).mean(axis=0)


def _without_constants(kernel: Any) -> tuple[Any, float, float]:
    """Write a kernel as ``gain * core + shift``, so that an RBF core is recognised."""
    if type(kernel) in (gp.Sum, gp.Product):
        for one, other in (kernel.k1, kernel.k2), (kernel.k2, kernel.k1):
            if (value := _constant_value(one)) is not None:
                core, gain, shift = _without_constants(other)
                if type(kernel) is gp.Sum:
                    return core, gain, shift + value
                return core, gain * value, shift * value
    return kernel, 1.0, 0.0


def _constant_value(kernel: Any) -> float | None:
    if type(kernel) is gp.WhiteKernel:  # noise is independent of any new point
        return 0.0
    return kernel.constant_value if type(kernel) is gp.ConstantKernel else None


def _process_kernel(kernel: Any, centres: Array) -> f.Kernel:
    def radial(profile: f.Profile, gain: Any) -> f.Kernel:
        return f.Mapped(profile, f.SquaredDistance.to(centres, np.squeeze(gain)))

    kind = type(kernel)  # not isinstance: a subclass is another function
    if (value := _constant_value(kernel)) is not None:
        return f.Constant(value, len(centres))
    if kind in (gp.Sum, gp.Product):
        parts = (_process_kernel(part, centres) for part in (kernel.k1, kernel.k2))
        return f.KernelSum(*parts) if kind is gp.Sum else f.KernelProduct(*parts)
    if kind is gp.Exponentiation and kernel.exponent >= 1:
        inner = _process_kernel(kernel.kernel, centres)
        return f.Mapped(partial(f.power, kernel.exponent), inner)
    if kind is gp.DotProduct:
        return f.Dot(centres, 1.0, kernel.sigma_0**2)
    if kind is gp.RBF or (kind is gp.Matern and kernel.nu == np.inf):
        return radial(f.gaussian, np.sqrt(0.5) / kernel.length_scale)
    if kind is gp.Matern and kernel.nu in (0.5, 1.5, 2.5):
        gain = np.sqrt(2 * kernel.nu) / kernel.length_scale
        return radial(partial(f.matern, kernel.nu), gain)
    if kind is gp.RationalQuadratic:
        gain = np.sqrt(0.5 / kernel.alpha) / kernel.length_scale
        return radial(partial(f.rational, kernel.alpha), gain)
    if kind is gp.ExpSineSquared:
        profile = partial(f.periodic, kernel.length_scale)
        return radial(profile, np.pi / kernel.periodicity)
    raise UnsupportedModelError(f"the kernel {kernel!r} has no known gradient")


def _engine(
    kernel: f.Kernel, centres: Matrix, readout: Affine, dtype: Any = np.float64
) -> KernelEngine:
    # With little regularisation the coefficients are huge and cancel, which leaves
    # fewer digits in the scores: in the model's own as much as in ours.
    values, _ = kernel.linearise(_sample(centres, 32))
    rounding = np.finfo(dtype).eps * (np.abs(values) @ np.abs(readout.matrix)).max()
    size = np.abs(readout(values)).mean()
    tolerance = np.clip(10 * rounding / (size or 1.0), KernelEngine.tolerance, 1e-3)
    return KernelEngine(
        kernel, readout, float(tolerance), 10 * rounding / (size or 1.0)
    )


def _sample(centres: Matrix, n: int) -> Array:
    return dense(centres[np.linspace(0, centres.shape[0] - 1, n).astype(int)])


def _as_input(model: Any, points: Array) -> Any:
    if hasattr(model, "feature_names_in_"):
        return pd.DataFrame(points, columns=model.feature_names_in_)
    return points


def _matrix(points: Any) -> Matrix:
    if issparse(points):
        return sparse.csr_array(points, dtype=np.float64, copy=True)
    return np.array(points, np.float64, order="C")


def _columns(values: Any) -> Array:
    values = np.array(values, np.float64)
    return values[:, None] if values.ndim == 1 else values
