"""Frozen dataclasses as one `.npz` file. Loading runs no code from the file, unlike pickle."""

import io
import json
from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
from xgboost import Booster

from vm.learn.committee import Committee
from vm.learn.drivers import Drivers
from vm.learn.excursions import Excursions
from vm.learn.gauge import Gauge
from vm.learn.gaussian import GaussianProcess
from vm.learn.kernels import Scaling
from vm.learn.levels import Levels
from vm.learn.member import Member, Trees
from vm.learn.model import Model
from vm.learn.scores import Curve, NormalScores
from vm.learn.signals import Preparation
from vm.learn.wear import Counters

LAYOUT = 2  # raise it when a field of a saved class changes, or its meaning does
_PARTS = (
    Committee,
    Counters,
    Curve,
    GaussianProcess,
    Levels,
    Member,
    Model,
    NormalScores,
    Preparation,
    Scaling,
    Drivers,
    Excursions,
    Gauge,
    Trees,
)


def dumps(model: object) -> bytes:
    arrays: list[np.ndarray] = []

    def pack(value: Any) -> Any:
        if isinstance(value, Booster):
            return {"booster": pack(np.frombuffer(value.save_raw(), np.uint8))}
        if isinstance(value, np.ndarray):
            arrays.append(value)
            return {"array": len(arrays) - 1}
        if is_dataclass(value):
            return {
                type(value).__name__: {
                    field.name: pack(getattr(value, field.name)) for field in fields(value)
                }
            }
        if isinstance(value, dict):
            return {"dict": [[key, pack(item)] for key, item in value.items()]}
        return [pack(item) for item in value] if isinstance(value, list) else value

    outline = np.frombuffer(json.dumps(pack(model)).encode(), np.uint8)
    np.savez(file := io.BytesIO(), *arrays, outline=outline, allow_pickle=False)
    return file.getvalue()


def loads(data: bytes, *, also: Sequence[type] = ()) -> Any:
    """Rebuild what `dumps` wrote, from the model's own classes and those in `also`."""
    classes = {cls.__name__: cls for cls in (*_PARTS, *also)}
    arrays = np.load(io.BytesIO(data), allow_pickle=False)

    def unpack(value: Any) -> Any:
        if not isinstance(value, dict):
            return [unpack(item) for item in value] if isinstance(value, list) else value
        ((kind, content),) = value.items()
        if kind == "booster":
            return Booster({"nthread": 1}, model_file=bytearray(unpack(content)))
        if kind == "array":
            return arrays[f"arr_{content}"]
        if kind == "dict":
            return {key: unpack(item) for key, item in content}
        return classes[kind](**{name: unpack(item) for name, item in content.items()})

    return unpack(json.loads(arrays["outline"].tobytes()))
