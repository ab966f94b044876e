"""Frozen dataclasses as one `.npz` file. Loading runs no code from the file, unlike pickle."""

import io
import json
from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from math import prod
from typing import Any

import numpy as np
from xgboost import Booster

import vm.learn.model  # noqa: F401  # which defines every class that a model holds
from vm.learn.saved import Saved

LAYOUT = 7  # raise it when a field of a saved class changes, or its meaning does


def dumps(model: object) -> bytes:
    contents = bytearray()  # of all arrays, since each entry of an archive is slow to open

    def pack(value: Any) -> Any:
        if isinstance(value, Booster):
            return {"booster": pack(np.frombuffer(value.save_raw(), np.uint8))}
        if isinstance(value, np.ndarray):
            order: Any = "F" if np.isfortran(value) else "C"  # it decides the order of later sums
            start = len(contents)
            contents.extend(value.tobytes(order))
            return {"array": [start, value.dtype.str, value.shape, order]}
        if is_dataclass(value):
            return {type(value).__name__: {f.name: pack(getattr(value, f.name)) for f in fields(value)}}
        if isinstance(value, dict):
            return {"dict": [[key, pack(item)] for key, item in value.items()]}
        if isinstance(value, tuple):
            return {"tuple": [pack(item) for item in value]}
        return [pack(item) for item in value] if isinstance(value, list) else value

    outline = np.frombuffer(json.dumps(pack(model)).encode(), np.uint8)
    file = io.BytesIO()
    np.savez(file, outline=outline, contents=np.frombuffer(contents, np.uint8), allow_pickle=False)
    return file.getvalue()


def loads(data: bytes, *, also: Sequence[type] = ()) -> Any:
    """Rebuild what `dumps` wrote, from the model's own classes and those in `also`."""
    classes = Saved.classes | {cls.__name__: cls for cls in also}
    archive = np.load(io.BytesIO(data), allow_pickle=False)
    contents = archive["contents"]

    def unpack(value: Any) -> Any:
        if not isinstance(value, dict):
            return [unpack(item) for item in value] if isinstance(value, list) else value
        ((kind, content),) = value.items()
        if kind == "booster":
            return Booster({"nthread": 1}, model_file=bytearray(unpack(content)))
        if kind == "array":
            start, dtype, shape, order = content
            return np.frombuffer(contents, dtype, prod(shape), start).copy().reshape(shape, order=order)
        if kind == "dict":
            return {key: unpack(item) for key, item in content}
        if kind == "tuple":
            return tuple(unpack(content))
        return classes[kind](**{name: unpack(item) for name, item in content.items()})

    return unpack(json.loads(archive["outline"].tobytes()))
