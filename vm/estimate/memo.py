"""What is learned from the same numbers again and again, as for each target or each new run, is kept."""

import hashlib
import threading
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

_Function = TypeVar("_Function", bound=Callable[..., Any])

_KEPT = 64  # results of each function; a service has a few for each of its steps


def remembered(function: _Function) -> _Function:
    """For a pure function of numeric arrays. Only a digest of them is kept."""
    results: dict[bytes, Any] = {}
    lock = threading.Lock()

    @wraps(function)
    def recall(*arrays: np.ndarray) -> Any:
        digest = hashlib.sha1(repr([(array.shape, array.dtype) for array in arrays]).encode())
        for array in arrays:
            digest.update(np.ascontiguousarray(array).ravel().data)
        key = digest.digest()
        with lock:
            result = results.pop(key, None)
        if result is None:
            result = function(*arrays)
        with lock:
            results[key] = result
            if len(results) > _KEPT:
                del results[next(iter(results))]
        return result

    return cast(_Function, recall)
