"""Virtual metrology: estimate every wafer's measurement from tool sensors.

`vm.Step("vm.toml")` is the way in. Each name is imported on first use, so that `vm --help` is instant.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from vm.errors import VmError

if TYPE_CHECKING:
    from vm.config import load_config
    from vm.learn import VirtualMetrologyRegressor
    from vm.step import Step

__all__ = ["Step", "VirtualMetrologyRegressor", "VmError", "load_config"]

_MODULES = {"Step": "vm.step", "VirtualMetrologyRegressor": "vm.learn", "load_config": "vm.config"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'vm' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
