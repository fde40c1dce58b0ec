"""Loops compiled by Numba, for steps where one sample's time would go to NumPy's call overhead."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from types import FunctionType
from typing import Any

from csilink.import_graph import ModuleSource, collect_sources, digest_sources, read_source

LANES = 16
"""The number of float32 values in a vector of `csilink.simd`."""
_IMPORT_TIME = time.time()


def compiled[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile `function` with Numba, once for each set of types. Compiled code can call it.

    The machine code is cached on disk. Its key covers the source of the function's module and of
    all that this module imports transitively from its own top-level package and from csilink.

    This imports Numba, which takes longer than a short command: keep it to modules that are
    imported when they are needed.
    """
    import numba

    from csilink.jit_compiler import KernelCompiler

    # Sums may be reordered, but NaN and infinity keep their meaning.
    options = {
        "fastmath": {"contract", "reassoc"},
        "error_model": "numpy",
        "nogil": True,
        "pipeline_class": KernelCompiler,
    }
    dispatcher: Callable[P, R]
    sources = collect_sources(function.__module__, __name__)
    if not any(map(_is_modified_since_import, sources)):
        with suppress(RuntimeError):  # No cache directory is writable.
            keyed_function = _copy_with_suffix(function, digest_sources(sources))
            dispatcher = numba.njit(cache=True, **options)(keyed_function)
            return dispatcher
    dispatcher = numba.njit(**options)(function)
    return dispatcher


def kernel[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Compile a function that only Python calls, and defer importing Numba to its first call."""
    get_dispatcher: Any = cache(lambda: compiled(function))

    @wraps(function)
    def call_compiled(*args: P.args, **kwargs: P.kwargs) -> R:
        result: R = get_dispatcher()(*args, **kwargs)
        return result

    return call_compiled


def get_cache_directory() -> Path | None:
    """Return Numba's cache directory for this module, or None if it cannot cache."""
    dispatcher: Any = compiled(get_cache_directory)
    path = dispatcher.stats.cache_path
    return Path(path) if path else None


def digest_all_kernels() -> str:
    """Hash the source that the cache keys of all of the library's compiled functions cover."""
    package_directory = Path(__file__).parent
    kernel_modules = []
    for path in package_directory.rglob("*.py"):
        name = ".".join(path.relative_to(package_directory.parent).with_suffix("").parts)
        source = read_source(name)
        if source is not None and __name__ in source.imported_names:
            kernel_modules.append(name)
    return digest_sources(collect_sources(*kernel_modules))


def _copy_with_suffix(function: Callable[..., Any], suffix: str) -> FunctionType:
    """Copy `function`, with `suffix` on the qualified name from which Numba names cache files.

    Numba's own key covers only the function's file, not its callees or imported constants. Its
    setting for another key, NUMBA_CACHE_LOCATOR_CLASSES, applies to the user's functions too.
    """
    copy = FunctionType(
        function.__code__,
        function.__globals__,
        argdefs=function.__defaults__,
        closure=function.__closure__,
    )
    copy.__qualname__ = f"{function.__qualname__}_{suffix}"
    return copy


def _is_modified_since_import(source: ModuleSource) -> bool:
    """Return whether the file may differ from the loaded module, which then must not be cached."""
    try:
        return _IMPORT_TIME < source.path.stat().st_mtime <= time.time()
    except FileNotFoundError:
        return True
