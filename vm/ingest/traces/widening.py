"""A table with a row per sensor, as one with a column per sensor."""

import polars as pl

from vm.ingest.faults import UnfitError
from vm.ingest.traces.samples import LABELS, NUMBER, TEXT, SensorFormat


def widened(samples: pl.DataFrame, format: SensorFormat) -> pl.DataFrame:
    """A long table's samples with a column per sensor."""
    names = [name for name in samples["name"].unique() if format.is_sensor(name)]
    if len(names) > format.config.capacity.columns:
        raise UnfitError(f"sensors.long names {len(names):,} sensors, more than capacity.columns allows")
    ids = [*LABELS[:-1], "at"]
    held = [column for column in (NUMBER, TEXT) if column in samples]
    # Two readings of a sensor at one instant are two samples.
    turn = pl.struct(held).rank("dense").over([*ids, "name"])
    samples = samples.with_columns(turn=turn).with_columns(row=pl.struct(*ids, "turn").rank("dense") - 1)
    # A row is kept for each file, as a repeat, so that the run knows all its sources.
    wide = samples.select(*LABELS, "at", "row").unique(["row", "source"])
    columns = []
    for (name,), part in samples.filter(pl.col("name").is_in(names)).group_by("name"):
        for kind in held:
            if kind == NUMBER or part[kind].null_count() < len(part):
                column = part[kind].clear(wide["row"].n_unique()).scatter(part["row"], part[kind])
                columns.append(column.gather(wide["row"]).alias(f"{kind}{name}"))
    return wide.drop("row").hstack(columns)
