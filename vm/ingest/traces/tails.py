"""The samples of runs that were under way when their file ended.

They are kept in the store for a while, since the next export may overwrite that file and bring the rest.
"""

import io
from collections.abc import Sequence

import pandas as pd
import polars as pl

from vm.config.sources import Sensors
from vm.ingest.traces.ordering import ticks_in
from vm.store import Store

_NAME = "data/tails/samples.arrow"
_MOST_CELLS = 2_000_000


def find_tails(samples: pl.DataFrame, config: Sensors) -> list[pl.DataFrame]:
    """Return the samples of the wafers that were sampled within `quiet` of the end of a recent file."""
    if config.layout == "summary" and not (config.step or config.long):
        return []
    at = pl.col("at")
    recent = samples.select("source", "key", "at").filter(at >= at.max() - ticks_in(config.pass_gap))
    keys = recent.filter(at >= at.max().over("source") - ticks_in(config.quiet))["key"].unique()
    tails = samples.filter(pl.col("key").is_in(keys.implode()))
    return [_newest(tails, config).rechunk()]


class Tails:
    """The stored samples of the runs that may go on."""

    def __init__(self, store: Store, config: Sensors, *, is_valid: bool) -> None:
        """Load the samples if they are valid, which those read under other settings are not."""
        self._store = store
        self._config = config
        data = store.read_blob(_NAME) if is_valid else b""
        self._samples = (
            pl.read_ipc(data) if data else pl.DataFrame(schema={"key": pl.Categorical, "at": pl.Int64})
        )

    @property
    def keys(self) -> pd.Series:
        return pd.Series(self._samples["key"].unique().to_list(), dtype="str")

    def around(self, spans: pd.DataFrame) -> list[pl.DataFrame]:
        """Return each `key`'s samples, except from `started_at` to `ended_at`, which newer ones cover."""
        found = []
        for key, first, last, sensors in spans[["key", "started_at", "ended_at", "sensors"]].itertuples(
            index=False
        ):
            is_replaced = pl.col("at").is_between(
                first.value // 1000, last.value // 1000, "both" if sensors else "none"
            )
            if sensors:  # of a long table, whose other sensors the newer samples do not cover
                is_replaced &= pl.col("name").cast(pl.String).is_in(list(sensors))
            found.append(self._samples.filter(pl.col("key") == key, ~is_replaced))
        return [samples for samples in found if len(samples)]

    def save(self, *rounds: tuple[Sequence[str], list[pl.DataFrame]]) -> None:
        """Stage the tails. Each round gives the keys that it summarised, and their new tails."""
        samples = self._samples
        for keys, tails in rounds:
            kept = samples.filter(
                ~pl.col("key").cast(pl.String).is_in(pl.Series(keys, dtype=pl.String).implode())
            )
            samples = pl.concat([kept, *tails], how="diagonal")
        file = io.BytesIO()
        if len(samples):
            _newest(samples, self._config).write_ipc(file, compression="zstd")
        self._store.write_blob(_NAME, file.getvalue())


def _newest(samples: pl.DataFrame, config: Sensors) -> pl.DataFrame:
    """Return the wafers whose pass may still go on, as many as fit."""
    ends = samples.group_by("key").agg(pl.max("at"), pl.len()).sort("at", descending=True)
    is_recent = pl.col("at") >= pl.col("at").max() - ticks_in(config.pass_gap)
    fits = pl.col("len").cast(pl.Int64).cum_sum() * samples.width <= _MOST_CELLS
    return samples.filter(pl.col("key").is_in(ends.filter(is_recent, fits)["key"].implode()))
