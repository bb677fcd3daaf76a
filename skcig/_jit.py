"""The one way in which skcig compiles a hot loop.

Numba's cache, as it comes, would not do. It writes beside the sources, where pip leaves
it behind to shadow the next install; and it watches only a function's own file, though
a kernel holds copies of helpers and constants from others. So it is pointed at a folder
that is named after all those files.

The few names used here that Numba does not document are optional: without them, kernels
are compiled in every process, or run a little slower.
"""

import hashlib
import shutil
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from threading import Lock
from typing import Any

import numba
import numpy as np

_PACKAGE = Path(__file__).resolve().parent
# All that a kernel can hold a copy of. An edit anywhere else leaves the cache alone.
_KERNEL_SOURCES = "_jit.py", "_density/**/*.py", "_engines/**/*.py"
_CONFIG_LOCK = Lock()


def jit(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Compile on first call, release the GIL, and cache on disk where possible."""
    options = {"nogil": True, "error_model": "numpy", **_known(options)}

    def decorate(function: Callable[..., Any]) -> Any:
        if numba.config.DISABLE_JIT:
            # Kernels let integers wrap around, of which NumPy's scalars would warn.
            return np.errstate(all="ignore")(function)
        with suppress(Exception):  # no folder to write to, or a Numba that has changed
            return _cached(function, options)
        return numba.njit(**options)(function)

    return decorate


def _known(options: dict[str, Any]) -> dict[str, Any]:
    """Leave out any undocumented option that this Numba lacks. They only add speed."""
    optional = {"_nrt", "forceinline", "no_cpython_wrapper"}
    with suppress(ImportError):
        from numba.core.cpu import CPUTargetOptions

        optional -= set(dir(CPUTargetOptions))
    return {name: value for name, value in options.items() if name not in optional}


def _cached(function: Callable[..., Any], options: dict[str, Any]) -> Any:
    # Numba reads this setting as it decorates, so other libraries keep their own.
    with _CONFIG_LOCK:
        folder, users = _cache_folder(), numba.config.CACHE_DIR
        numba.config.CACHE_DIR = str(folder)
        try:
            compiled = numba.njit(cache=True, **options)(function)
        finally:
            numba.config.CACHE_DIR = users
    if not Path(compiled.stats.cache_path).is_relative_to(folder):
        raise OSError("Numba chose another folder, where the code could go stale.")
    return compiled


@cache
def _cache_folder() -> Path:
    """The folder for these very sources; those for earlier ones here are removed."""
    if not (root := numba.config.CACHE_DIR):
        from numba.misc.appdirs import user_cache_dir

        root = user_cache_dir("numba", appauthor=False)
    install = Path(root, "skcig", _digest(bytes(_PACKAGE))).absolute()
    files = sorted(file for files in _KERNEL_SOURCES for file in _PACKAGE.glob(files))
    folder = install / _digest(b"".join(file.read_bytes() for file in files))
    for stale in set(install.glob("*")) - {folder}:
        shutil.rmtree(stale, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]  # Windows limits a path's length
