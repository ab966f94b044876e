"""A request's rows, read as a job will read them, so that what it would set aside is refused at once."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import pyarrow as pa

from vm.api.arrivals import name_of
from vm.api.rows import RefusedError, parse_rows
from vm.config import Config
from vm.ingest.faults import Diagnostics, Entry, UnfitError
from vm.ingest.formats.columns import fold
from vm.ingest.metrology.joins import join_keys
from vm.ingest.metrology.readings import MeasuredFormat, read_readings
from vm.ingest.posts import as_file, for_posts, metrology_format
from vm.ingest.sources import File
from vm.ingest.traces.merging import new_ids
from vm.ingest.traces.samples import SensorFormat
from vm.ingest.traces.scanning import read_finished
from vm.pipeline.moments import moment
from vm.schemas.inputs import RUNS
from vm.schemas.names import Feature, shown
from vm.store.inbox import Post
from vm.store.parquet import as_bytes

_MOST_FAULTS = 10  # in one message


@dataclass(frozen=True)
class Checked:
    """A post that is yet to be answered and stored."""

    post: Post
    rows: pa.Table
    runs: pd.DataFrame  # the last version of each, as rows of the runs table
    has_only_known_sensors: bool  # and no measurement, so that ingest would add nothing but the runs


class Checker:
    """Reads and checks a step's requests. It keeps no state, so they use it side by side."""

    def __init__(self, config: Config) -> None:
        inputs = for_posts(config)
        self._config = config
        self._sensors = SensorFormat(inputs)
        self._metrology = metrology_format(inputs)
        self._joined = [MeasuredFormat(inputs, "metrology", inputs.metrology)]
        self._joined += [MeasuredFormat(inputs, "upstream", source) for source in inputs.upstream]

    def check(self, section: str, body: bytes, ingested: Mapping[str, Any], *, is_strict: bool) -> Checked:
        """Read a body, given ingest's state. Unless `is_strict`, bad cells are left for the quarantine."""
        source = self._config.sensors if section == "sensors" else self._metrology.settings
        rows = parse_rows(body, self._config.capacity.columns, source.decimal)
        post = Post(
            name_of(section, body), lambda: pa.BufferReader(as_bytes(rows)), moment("now", self._config)
        )
        file = as_file(post, rows)
        diagnostics = Diagnostics()
        try:
            if section == "sensors":
                runs = self._runs(file, post.posted_at, ingested, diagnostics)
                wafers = set(runs["key"].tolist())
                keys = wafers.union(*(join_keys(runs, format) for format in self._joined))
                has_readings = self._joined[0].is_embedded and bool(
                    self._keys(file, self._joined[0], diagnostics)
                )
            else:
                runs = RUNS.empty()
                keys = wafers = self._keys(file, self._metrology, diagnostics)
                has_readings = True
        except UnfitError as error:
            raise RefusedError(f"The rows cannot be read: {error}.") from error
        if diagnostics.entries and (is_strict or not keys):
            faults = map(_in_words, sorted(diagnostics.entries)[:_MOST_FAULTS])
            raise RefusedError(f"{'. '.join(faults)}. Nothing was stored.")
        if not keys and has_readings:
            names = ", ".join(self._config.metrology.names)
            raise RefusedError(f"No row that the config selects has a value for {names}.")
        post = replace(post, keys=sorted(keys), wafers=sorted(wafers))
        known = {"", *ingested.get("spelling", {})}
        sensors = {Feature.parse(name).sensor for name in runs.columns.tolist() if name not in RUNS.columns}
        return Checked(post, rows, runs, not has_readings and known.issuperset(map(fold, sensors)))

    def _runs(
        self, file: File, now: pd.Timestamp, ingested: Mapping[str, Any], diagnostics: Diagnostics
    ) -> pd.DataFrame:
        spelling = ingested.get("spelling", {})
        runs = read_finished(file, self._sensors, spelling, diagnostics, now)
        if len(runs) > 1:
            runs = runs.drop_duplicates(["key", "started_at"], keep="last", ignore_index=True)
        kinds = {(fold(sensor), kind) for sensor, kind in ingested.get("sensors", [])}
        for name in (name for name in runs.columns.tolist() if name.endswith("|category")):
            sensor = Feature.parse(name).sensor
            if (fold(sensor), "number") in kinds and (fold(sensor), "text") not in kinds:
                reason = (
                    f"column {sensor!r} holds text such as {runs[name].dropna().iloc[0][:30]!r}, not numbers"
                )
                diagnostics.set_aside(Entry("reading", file.source, reason))
        return runs.assign(run_id=pd.array(new_ids(runs), dtype="str"), ingested_at=now)

    def _keys(self, file: File, format: MeasuredFormat, diagnostics: Diagnostics) -> set[str]:
        """Return the keys of the wafers that have a reading."""
        refused: dict[str, UnfitError] = {}
        readings = read_readings([format.open(file)], refused, diagnostics, set())
        for error in refused.values():
            raise error
        return set(readings["key"])


def _in_words(entry: Entry) -> str:
    about = [
        f"wafer {shown(entry.key)}" if entry.key else "",
        f"column {entry.target!r}" if entry.target else "",
    ]
    text = ": ".join(filter(None, [", ".join(filter(None, about)), entry.reason]))
    return text[0].upper() + text[1:]
