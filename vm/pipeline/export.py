"""Tables as users get them: their own key columns back, in Parquet or CSV."""

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from vm.config import Config
from vm.errors import VmError
from vm.history.production import in_force
from vm.pipeline.destinations import Place, check_destination, write_file
from vm.pipeline.moments import moment
from vm.results.estimates import open_store, read_estimates
from vm.schemas.inputs import RUNS
from vm.schemas.names import SEPARATOR, all_shown
from vm.schemas.results import MOVED
from vm.store import Store

__all__ = ["estimates", "write_table"]

PICK_COLUMNS = ["rank", "target", "processed_at", "why"]  # they follow a wafer's labels
_COLUMNS = [
    *("target", "processed_at", "measured", "estimate", "baseline", "lower", "upper", "out_of_spec"),
    *("trust", "reason", "drivers", "known_at", "origin", "model"),
]
OWN_COLUMNS = {"pass", *_COLUMNS, "site_out_of_spec"}  # all others are the user's


def estimates(config: Config, *, first: bool = False, since: datetime | str | None = None) -> pd.DataFrame:
    """Return a row per run and target: the latest or the first estimate, if it changed after `since`."""
    store = open_store(config, with_inbox=True)
    return with_run_ids(config, store, first=first, since=since).reset_index(drop=True)


def with_run_ids(config: Config, store: Store, *, first: bool, since: datetime | str | None) -> pd.DataFrame:
    """Return the export, indexed by the runs' ids, which no correction changes."""
    config = in_force(config, store)
    changed_after = None if since is None else moment(since, config)
    rows = read_estimates(store, first=first, with_inbox=True, changed_after=changed_after)
    return _with_passes(config, store, rows)


def of_wafers(
    config: Config, store: Store, is_wanted: Callable[[pd.Series], pd.Series], *, first: bool
) -> pd.DataFrame:
    """Return the export's rows for the wafers whose key `is_wanted`, indexed by the runs' ids."""
    runs = store.read(RUNS, columns=["key", "started_at"])
    since = runs.loc[is_wanted(runs["key"]), "started_at"].min()
    rows = read_estimates(
        store, first=first, since=None if pd.isna(since) else since - MOVED, with_inbox=True
    )
    return _with_passes(config, store, rows[is_wanted(rows["key"])])


def _with_passes(config: Config, store: Store, rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows[rows["target"].isin(config.metrology.all_targets)].reset_index(drop=True)
    identity = ["run_id", "key", "started_at", "lot"]  # an answer that no job has stored yet brings its lot
    runs = pd.concat([store.read(RUNS, columns=identity), rows.filter(identity)]).drop_duplicates("run_id")
    rows["lot"] = rows["run_id"].map(runs.set_index("run_id")["lot"])
    passes = runs.sort_values("started_at").set_index("run_id").groupby("key").cumcount() + 1
    rows = rows.assign(**{"pass": rows["run_id"].map(passes)})
    return with_user_columns(config, rows, columns_of(config)).set_index(rows["run_id"])


def columns_of(config: Config) -> list[str]:
    """Return the names of the export's columns that follow a run's labels."""
    return _COLUMNS + ["site_out_of_spec"] * bool(config.metrology.site and config.specs)


def with_user_columns(config: Config, rows: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    """Return some `columns` of the rows, between the labels that `user_columns` gives them."""
    return pd.DataFrame(user_columns(config, rows, columns), index=rows.index)


def user_columns(config: Config, rows: Mapping[str, Any], columns: list[str]) -> dict[str, Any]:
    """Put the key, pass, tool and context first and the lot last, under their names in the user's files.

    `rows` and the result have a sequence of cells for each column.
    """
    sensors = config.sensors
    labels = _split(rows["key"], sensors.key) | ({"pass": rows["pass"]} if "pass" in rows else {})
    if sensors.tool:
        labels.setdefault(sensors.tool, all_shown(pd.Series(rows["tool"], dtype="str")))
    for name, values in _split(rows["context"], sensors.context).items() if "context" in rows else ():
        labels.setdefault(name, values)
    lot = {sensors.lot: rows["lot"]} if sensors.lot and sensors.lot not in labels and "lot" in rows else {}

    def renamed(found: dict[str, Any]) -> dict[str, Any]:
        """A user's column that is called like one of the export's gives way."""
        return {f"{name}_" if name in columns else name: values for name, values in found.items()}

    return renamed(labels) | {name: rows[name] for name in columns} | renamed(lot)


def write_table(rows: pd.DataFrame, path: Place, config: Config) -> None:
    """Write Parquet or CSV, as the name says. The file appears whole or not at all."""
    check_table_destination(path, config)
    if str(path).lower().endswith(".csv"):
        is_text = pd.api.types.is_string_dtype
        rows = pd.DataFrame(
            {name: _inert(cells) if is_text(cells) else cells for name, cells in rows.items()}
        )
        data = rows.to_csv(index=False, header=list(_inert(pd.Series(rows.columns)))).encode()
    else:
        data = rows.to_parquet(index=False)
    write_file(data, path, config)


def check_table_destination(path: Place, config: Config) -> None:
    if not str(place := check_destination(path, config)).lower().endswith((".parquet", ".csv")):
        raise VmError(f"{place}: the name must end in .parquet or .csv.")


def _split(joined: Sequence[str], names: Sequence[str]) -> dict[str, Any]:
    """Return the part of each joined label that belongs to each of the `names`, or a blank if it has none."""
    parts = pc.split_pattern(pa.array(joined, pa.large_string()), SEPARATOR)
    padded = pc.list_slice(parts, 0, max(len(names), 1), return_fixed_size_list=True)
    return {name: pd.array(pc.list_element(padded, place), dtype="str") for place, name in enumerate(names)}


def _inert(texts: pd.Series) -> pd.Series:
    """A leading apostrophe keeps a spreadsheet from running text as a formula. Signed ids are harmless."""
    is_formula = texts.str.match(r"\s*[=+\-@]|[\t\r]", na=False) & ~texts.str.fullmatch(
        r"[+-]?\d+(\.\d+)?", na=False
    )
    return texts.mask(is_formula, "'" + texts)
