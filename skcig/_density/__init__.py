"""The kernel means behind DFAX. Nothing here sees a model."""

from .gaussian import Gaussian
from .profile import Profile, mean_prediction
from .sinne import Sinne

__all__ = ["Gaussian", "Profile", "Sinne", "mean_prediction"]
