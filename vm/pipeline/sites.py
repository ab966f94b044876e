"""The export with a row for each site."""

from datetime import datetime

import pandas as pd

from vm.config import Config
from vm.errors import VmError
from vm.history.production import in_force
from vm.pipeline.export import with_run_ids
from vm.results.estimates import open_store, read_estimates
from vm.results.maps import VALUES, site_estimates
from vm.schemas.names import SEPARATOR
from vm.store import Store

__all__ = ["sites"]

_OF_WAFER = ["target", "processed_at", "trust"]


def sites(config: Config, *, first: bool = False, since: datetime | str | None = None) -> pd.DataFrame:
    """Return one row per run, target and site. The options are those of `export.estimates`."""
    config = in_force(config, Store(config.store))
    if not config.metrology.site:
        raise VmError("This step has no sites. Name the columns that tell them apart in metrology.site.")
    store = open_store(config)
    told = with_run_ids(config, store, first=first, since=since)
    wafers = pd.DataFrame({"run_id": told.index, "target": told["target"].array})
    found = site_estimates(config, store, wafers.merge(read_estimates(store, first=first), how="left"))
    labels = told[[*told.columns[: told.columns.get_loc("target")], *_OF_WAFER]]
    labels = labels.iloc[found["row"]].reset_index(drop=True)
    places, names = pd.factorize(found["site"])
    cells = pd.Series(names, dtype="str").str.split(SEPARATOR)
    columns = {name: cells.str[place].astype("str") for place, name in enumerate(config.metrology.site)}
    where = {
        f"{name}_" if name in {*labels, *VALUES} else name: _as_numbers(cells).array.take(places)
        for name, cells in columns.items()
    }
    return pd.concat(
        [labels.drop(columns=_OF_WAFER), pd.DataFrame(where), labels[_OF_WAFER], found[VALUES]], axis=1
    )


def _as_numbers(cells: pd.Series) -> pd.Series:
    """Convert coordinates to numbers, for plotting. A label such as 007 stays text."""
    is_number = cells.str.fullmatch(r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][+-]?\d+)?")
    numbers = pd.to_numeric(cells) if is_number.all() else cells
    return numbers if numbers.nunique() == cells.nunique() else cells
