"""The kernel means behind DFAX. Nothing here sees a model."""

from .kernels import Gaussian, Sinne
from .profile import Profile, mean_prediction

__all__ = ["Gaussian", "Profile", "Sinne", "mean_prediction"]
