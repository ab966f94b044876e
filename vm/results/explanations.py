"""Why: the sensors that drive a target, and those behind one wafer's estimate."""

import json
from collections.abc import Sequence

import pandas as pd

from vm.config import Config
from vm.errors import VmError
from vm.results.comparison import newest_models
from vm.results.estimates import current_series, open_store, read_estimates
from vm.schemas.names import SEPARATOR

__all__ = ["target_drivers", "wafer_estimates"]


def target_drivers(config: Config) -> pd.DataFrame:
    """Each sensor's share of the variation that sensors cause in the estimates, largest first."""
    store = open_store(config)
    drivers = newest_models(store, current_series(store))["drivers"]
    rows = [(target, *driver) for target, text in drivers.items() for driver in json.loads(text).items()]
    return pd.DataFrame(rows, columns=["target", "sensor", "share"])


def wafer_estimates(config: Config, key: Sequence[str]) -> pd.DataFrame:
    """The latest estimates of one wafer, for every pass and target."""
    rows = read_estimates(open_store(config))
    rows = rows[rows["key"] == SEPARATOR.join(key)]
    if rows.empty:
        raise VmError(
            f"No run has the key {list(key)}. Give one value for each of {list(config.sensors.key)}."
        )
    return rows
