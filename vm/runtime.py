"""The release, and tuning for vm's own processes. A program that imports vm is left as it is."""

import atexit
import ctypes
import gc
import os
import sys
from importlib import import_module

RELEASE = "0.5.2"  # as in pyproject.toml; the metadata of an editable install goes stale

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from malloc.h


def tune_process() -> None:
    """Set up the garbage collector, the memory allocator and polars for vm's kind of work."""
    gc.set_threshold(100_000)  # the libraries create many objects on import, and none of them is garbage
    atexit.register(gc.freeze)  # or the interpreter searches them all again as it exits
    _reuse_freed_memory()
    # Rows are read in batches already, and the streaming engine takes longer to start than a run to check.
    os.environ.setdefault("POLARS_ENGINE_AFFINITY", "in-memory")


def _reuse_freed_memory() -> None:
    """Make glibc keep freed memory. By default it returns each large array, and a job waits for new pages.

    All threads share one heap, and so do Arrow and NumPy. With one for each, a service would grow for hours.
    """
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 128 << 20)
        mallopt(_M_ARENA_MAX, 1)
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")


def import_quickly(*modules: str) -> None:
    """Import modules with the garbage collector off, which would take a third of the time to find nothing."""
    gc.disable()
    try:
        for module in modules:
            import_module(module)
    finally:
        gc.freeze()
        gc.enable()
