"""The kernel means behind DFAX. Nothing here sees a model."""

from .kernels import Gaussian, Sinne
from .profile import Profile

__all__ = ["Gaussian", "Profile", "Sinne"]
