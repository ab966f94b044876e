"""Work side by side. NumPy's and XGBoost's own threads would make the rounding depend on the machine."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_Method = TypeVar("_Method", bound=Callable[..., Any])

_NAME = "vm-learn"
_MOST = 8

without_library_threads: Callable[[_Method], _Method] = ThreadpoolController().wrap(limits=1)


def in_threads(work: Callable[[_Item], _Result], items: Sequence[_Item]) -> list[_Result]:
    """Like `map`. Work that is itself in such a thread starts no more."""
    if len(items) < 2 or threading.current_thread().name.startswith(_NAME):
        return list(map(work, items))
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST), _NAME) as pool:
        return list(pool.map(work, items))
