"""Whether a model does what its library's class does, or runs code of the user's."""

from collections.abc import Collection
from typing import Any

from .library import library_of, package_of

# Replacing a method whose name starts so changes no prediction.
_HARMLESS = ("__", "fit", "partial_fit", "get_params", "set_", "score", "_abc")


def is_altered(model: Any, among: Collection[str] | None = None) -> bool:
    """Whether a subclass or a patch replaces a trusted method, or one ``among``."""
    classes, trusted = type(model).__mro__, library_of(model).trusted
    known = [cls for cls in classes if package_of(cls) in trusted]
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


def is_trusted(model: Any) -> bool:
    """Whether all that ``model`` does is a trusted package's, and none the user's."""
    trusted = library_of(model).trusted
    return package_of(type(model)) in trusted and not is_altered(model)
