"""Sets aside measurements that nothing bears out: gross outliers, and those in another unit."""

from collections.abc import Callable
from functools import cache

import numpy as np
import pandas as pd

from vm.estimate.screening.gauges import gauge_changes
from vm.estimate.screening.outliers import gross_outliers
from vm.estimate.screening.sample import Sample
from vm.history.window import Window
from vm.learn.arrays import Floats

__all__ = ["screen", "usable_values"]


def screen(window: Window, target: str, with_sensors: Callable[[], Window] | None = None) -> pd.DataFrame:
    """The target's measurements in the window, each with a `reason` that is empty unless it is set aside.

    A bare window can leave loading its sensors to `with_sensors`, since they are seldom needed as witnesses.
    """
    measurements = window.measurements[window.measurements["target"] == target]
    rows, is_released = measurements["row"].to_numpy(), (measurements["decision"] == "release").to_numpy()
    sample = Sample(rows, measurements["value"].to_numpy(), window.regime[rows], is_released)
    sensors = cache(with_sensors or (lambda: window))
    reasons = gauge_changes(sample, sensors)
    reasons |= gross_outliers(sample[~np.isin(rows, list(reasons))], sensors)
    return measurements.assign(reason=pd.array([reasons.get(row, "") for row in rows], dtype="str"))


def usable_values(screened: pd.DataFrame, runs: int) -> Floats:
    """The target as the models take it: NaN where unmeasured or set aside."""
    y, usable = np.full(runs, np.nan), screened[screened["reason"] == ""]
    y[usable["row"]] = usable["value"]
    return y
