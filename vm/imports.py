"""Most of a short command's time goes on imports."""

import gc
from importlib import import_module


def import_quickly(*modules: str) -> None:
    """Without the garbage collector, which would take a third of the time and find nothing."""
    gc.disable()
    try:
        for module in modules:
            import_module(module)
    finally:
        gc.freeze()
        gc.enable()
