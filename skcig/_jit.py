"""The one way in which skcig compiles a hot loop.

Numba's own cache would not do. It writes beside the sources, where pip leaves it behind
to shadow the next install; and it watches only a function's own file, though a kernel
holds copies of helpers and constants from others.
"""

import hashlib
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core import caching
from numba.misc.appdirs import user_cache_dir

_PACKAGE = Path(__file__).resolve().parent
# All that a kernel can hold a copy of. An edit anywhere else leaves the cache alone.
_KERNEL_SOURCES = "_jit.py", "_density/**/*.py", "_engines/**/*.py"


def jit(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Compile on first call, release the GIL, and cache on disk where possible."""
    options = {"nogil": True, "error_model": "numpy", **options}

    def decorate(function: Callable[..., Any]) -> Any:
        compiled = numba.njit(**options)(function)
        with suppress(OSError, RuntimeError):  # there is no folder to write to
            compiled._cache = _Cache(function)  # as `cache=True` sets Numba's own
        return compiled

    return decorate


@cache
def _cache_folder() -> Path:
    """The folder for these very sources; those for earlier ones here are removed."""
    root = numba.config.CACHE_DIR or user_cache_dir("numba", appauthor=False)
    install = Path(root, "skcig", _digest(bytes(_PACKAGE))).absolute()
    files = sorted(file for files in _KERNEL_SOURCES for file in _PACKAGE.glob(files))
    folder = install / _digest(b"".join(file.read_bytes() for file in files))
    for stale in set(install.glob("*")) - {folder}:
        shutil.rmtree(stale, ignore_errors=True)
    return folder


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]  # Windows limits a path's length


class _Locator(caching._SourceFileBackedLocatorMixin, caching._CacheLocator):
    def __init__(self, function: Any, file: str) -> None:
        self._py_file, self._lineno = file, function.__code__.co_firstlineno
        self._path = _cache_folder() / function.__module__

    def get_cache_path(self) -> str:
        return str(self._path)


class _Storage(caching.CompileResultCacheImpl):
    _locator_classes = (_Locator,)


class _Cache(caching.FunctionCache):
    _impl_class = _Storage
