"""Readings into results: the mean, spread and range over the sites of one measuring."""

from datetime import timedelta

import pandas as pd

from vm.config.sources import Measured

# Sites read further apart than this belong to separate measurings.
SITTING = timedelta(minutes=30)
_WAFER = ["key", "target"]
_TIMES = ["sampled_at", "measured_at"]


def combine_sites(readings: pd.DataFrame, source: Measured, pass_gap: timedelta) -> pd.DataFrame:
    """Return a row per wafer, name and measuring, from the earliest to the latest.

    Results without a time are in the order in which their files were written, then in row order.
    """
    rows = readings.sort_values([*_WAFER, *_TIMES, "modified_at", "source", "row"], na_position="first")
    is_next = (rows[_WAFER] != rows[_WAFER].shift()).any(axis=1) | (rows["sampled_at"].diff() > pass_gap)
    rows["visit"] = is_next.cumsum()
    rows["sampled_at"] = rows.groupby("visit")["sampled_at"].transform("min")
    is_timed = rows["measured_at"].notna()
    is_later = (rows["measured_at"].diff() > SITTING) | (is_timed != is_timed.shift())
    rows["sitting"] = (is_next | is_later).cumsum()

    # A file sent twice must not make an old result the latest.
    same = ["sitting", "site", "value", "measured_at"]
    rows = rows.drop_duplicates([*same, "source"], keep="last").drop_duplicates(same)
    rows["turn"] = rows.groupby(["sitting", "site"]).cumcount()
    # A site that was not read again keeps its reading.
    turns = rows.groupby("sitting")["turn"].transform("max")
    is_last = ~rows.duplicated(["sitting", "site"], keep="last")
    rows = rows.loc[rows.index.repeat(1 + (turns - rows["turn"]) * is_last)]
    rows["turn"] += rows.groupby(level=0).cumcount()

    measurings = rows.groupby(["sitting", "turn"])
    results = measurings.agg(
        key=("key", "first"), target=("target", "first"), sites=("site", "size"), source=("source", "last"),
        measured_at=("measured_at", "max"), sampled_at=("sampled_at", "min"),
    )  # fmt: skip
    values = rows.sort_values("site").groupby(["sitting", "turn"])["value"]  # sums depend on their order
    results = results.assign(value=values.mean(), order=range(len(results)))
    parts = [results]
    for kind, names in (("spread", source.spread), ("range", source.range)):
        if names:
            value = values.std() if kind == "spread" else values.max() - values.min()
            derived = results.assign(target=results["target"] + f"_{kind}", value=value)
            parts.append(derived[results["target"].isin(names) & (results["sites"] > 1)])
    return pd.concat(parts, ignore_index=True)
