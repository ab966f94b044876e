"""A maintenance log's rows: which tool was serviced, and when."""

import pandas as pd
import polars as pl

from vm.config.sources import Maintenance
from vm.ingest.faults import Diagnostics
from vm.ingest.formats import cells, contract, validation
from vm.ingest.formats.columns import require
from vm.ingest.formats.conversion import refusing
from vm.ingest.formats.readers import Dialect, open_table
from vm.ingest.formats.times import time_cells
from vm.ingest.sources.files import File
from vm.schemas.inputs import MAINTENANCE

_TIME_RULE = contract.instant(is_planned=True)  # a log may list the services to come


def service_rules(log: Maintenance) -> contract.Contract:
    """The contract that the log's rows are held to."""
    return contract.of_table(log, _labels(log), (), _TIME_RULE)


def read_services(file: File, dialect: Dialect, diagnostics: Diagnostics) -> pd.DataFrame:
    """The `tool`, `done_at` and `source` of each entry."""
    log = dialect.source
    assert isinstance(log, Maintenance)
    required = {name: dialect.key(option) for name, option in _labels(log).items()}
    required |= validation.required_beside(dialect)
    reader = open_table(file, dialect, required)
    found = require(required, reader.columns)
    parts = [MAINTENANCE.empty()[["tool", "done_at", "source"]]]
    with refusing():
        for batch in reader.batches([*set(found.values())], diagnostics):
            ids, text = cells.identifiers(batch, {name: found[name] for name in _labels(log)})
            rows = (
                cells.is_filled(batch, reader.constants)
                .to_frame("is_filled")
                .hstack(ids)
                .with_columns(
                    tool=text[log.tool].fill_null("") if log.tool else pl.lit(""),
                    source=pl.lit(file.source),
                    is_kept=cells.is_selected(log, text) & pl.col("is_filled"),
                )
            )
            batch, rows = batch.filter(rows["is_kept"]), rows.filter("is_kept")
            written, sources = time_cells(batch, found, dialect), rows["source"]
            times = validation.valid_times(written, sources, _TIME_RULE, dialect, diagnostics)
            if times.fault is not None:
                validation.check_some_time_is_read(times, sources)
                validation.set_rows_aside(sources, times.fault, diagnostics)
            parts.append(rows.select("tool", times.at.alias("done_at"), "source").drop_nulls().to_pandas())
    return pd.concat(parts, ignore_index=True)


def _labels(log: Maintenance) -> dict[str, str]:
    named = {"only": log.only, "skip": log.skip, "tool": [log.tool] if log.tool else []}
    return {name: option for option, names in named.items() for name in names}
