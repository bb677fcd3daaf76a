"""The mean gradient of a sum of Gaussians along a straight path, in closed form.

Measure distance u along the path from the point nearest to a centre. There the kernel
is exp(-h² - u²), for a constant h, and its integral is an error function.
"""

import numpy as np
from scipy.special import erfcx

from ..._types import Array
from .functions import SquaredDistance


def mean_gradients(
    distance: SquaredDistance, starts: Array, ends: Array, coefficients: Array
) -> Array:
    """For path i, the mean gradient of ``coefficients[i] · exp(-distance)``.

    The rounding error is in inverse proportion to the path's length.
    """
    origins = distance.scaled(starts)
    steps = distance.gain * (ends - starts)
    length = np.linalg.norm(steps, axis=1, keepdims=True)
    direction = steps / length

    first, last = distance.linearise(starts)[0], distance.linearise(ends)[0]
    u0 = (last - first) / (2 * length) - length / 2
    u1 = u0 + length
    k0, k1 = np.exp(-first), np.exp(-last)

    # exp(-h²) erfc(|u|) = k erfcx(|u|), which neither cancels nor overflows in a tail.
    area = np.copysign(k0 * erfcx(np.abs(u0)), u0)
    area -= np.copysign(k1 * erfcx(np.abs(u1)), u1)
    passes_peak = np.signbit(u0) != np.signbit(u1)
    area += 2 * passes_peak * np.exp(np.minimum(u0 * u0 - first, 0))
    area *= coefficients

    # Along the path the gradient integrates to the change in value. Across it, each
    # centre pulls in a constant direction, in proportion to the kernel.
    along = np.vecdot(coefficients, k1 - k0)[:, None] * direction
    pull = area @ distance.centres - area.sum(axis=1, keepdims=True) * origins
    across = pull - np.vecdot(pull, direction)[:, None] * direction
    return distance.gain * (along + np.sqrt(np.pi) * across) / length
