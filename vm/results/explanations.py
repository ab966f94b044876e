"""The sensors that drive each target."""

import json

import pandas as pd

from vm.config import Config
from vm.results.comparison import newest_models
from vm.results.estimates import current_series, open_store

__all__ = ["target_drivers"]


def target_drivers(config: Config) -> pd.DataFrame:
    """Return each sensor's share of the variation that sensors cause in the estimates, largest first."""
    store = open_store(config)
    drivers = newest_models(store, current_series(store))["drivers"]
    rows = [(target, *driver) for target, text in drivers.items() for driver in json.loads(text).items()]
    return pd.DataFrame(rows, columns=["target", "sensor", "share"])
