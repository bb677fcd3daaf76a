"""Whether an object is what its library made it, so that reading it is no guess."""

from collections.abc import Collection
from typing import Any

# imbalanced-learn's Pipeline differs only in skipping its resamplers.
_LIBRARIES = ("sklearn", "imblearn", "xgboost", "lightgbm", "catboost")
_HARMLESS = ("__", "fit", "partial_fit", "get_params", "set_", "score", "_abc")


def library_of(cls: type) -> str:
    return cls.__module__.partition(".")[0]


def is_altered(model: Any, among: Collection[str] | None = None) -> bool:
    """Whether a subclass or a patch replaces a library's method, or one ``among``."""
    classes = type(model).__mro__
    known = [cls for cls in classes if library_of(cls) in _LIBRARIES]
    own = [vars(cls) for cls in classes[:-1] if cls not in known]
    patches = {k: v for k, v in getattr(model, "__dict__", {}).items() if callable(v)}
    replaced = {name for names in (*own, patches) for name in names}
    return any(
        hasattr(cls, name)
        for name in replaced
        if (name in among if among else not name.startswith(_HARMLESS))
        for cls in known
    )


def is_plain(model: Any, base: Any) -> bool:
    """Whether ``model`` is a ``base`` that predicts and transforms as one."""
    return isinstance(model, base) and not is_altered(model)


def is_library_model(model: Any) -> bool:
    """Whether all that ``model`` does is a library's, and none of it the user's."""
    return library_of(type(model)) in _LIBRARIES and not is_altered(model)


def has_sklearn_predict(model: Any) -> bool:
    """Whether one of scikit-learn's classes gives it a ``predict``, replaced or not."""
    bases = (cls for cls in type(model).__mro__ if library_of(cls) == "sklearn")
    return any(hasattr(cls, "predict") for cls in bases)
