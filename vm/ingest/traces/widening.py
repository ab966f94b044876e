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
    samples = samples.with_columns(row=pl.struct(ids).rank("dense").cast(pl.Int64) - 1)
    # Two readings of a sensor at one instant are two samples. Few are, and ranking them is slow.
    cell = pl.col("row") * 2**32 + pl.col("name").to_physical()
    tied = samples.with_row_index("place").filter(cell.is_duplicated())
    if len(tied):
        turns = tied.select(pl.struct(held).rank("dense").over(cell) - 1).to_series()
        turn = pl.zeros(len(samples), turns.dtype, eager=True).scatter(tied["place"], turns)
        samples = samples.with_columns(row=(pl.col("row") * 2**32 + turn).rank("dense") - 1)
    # A row is kept for each file, as a repeat, so that the run knows all its sources.
    wide = samples.select(*LABELS, "at", "row").unique(["row", "source"])
    columns = []
    for (name,), part in samples.filter(pl.col("name").is_in(names)).group_by("name"):
        for kind in held:
            if kind == NUMBER or part[kind].null_count() < len(part):
                column = part[kind].clear(wide["row"].n_unique()).scatter(part["row"], part[kind])
                columns.append(column.gather(wide["row"]).alias(f"{kind}{name}"))
    return wide.drop("row").hstack(columns)
