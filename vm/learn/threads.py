"""NumPy's and XGBoost's own threads would make the rounding depend on the machine."""

from collections.abc import Callable
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

_Function = TypeVar("_Function", bound=Callable[..., Any])

without_library_threads: Callable[[_Function], _Function] = ThreadpoolController().wrap(limits=1)
