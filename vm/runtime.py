"""Tuning for the processes that are vm's own. A program that imports vm is left as it is."""

import ctypes
import gc
import os
import sys
from importlib import import_module

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # from malloc.h


def reuse_freed_memory() -> None:
    """By default glibc hands each large array back to the system, and a job then waits for fresh pages.

    All threads share one heap, and so do Arrow and NumPy. With one for each, a service would grow for hours.
    """
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 128 << 20)
        mallopt(_M_ARENA_MAX, 1)
        os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")


def import_quickly(*modules: str) -> None:
    """Without the garbage collector, which would take a third of the time and find nothing."""
    gc.disable()
    try:
        for module in modules:
            import_module(module)
    finally:
        gc.freeze()
        gc.enable()
