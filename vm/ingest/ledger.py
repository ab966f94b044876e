"""One call's account of the input files: which are new, which were read, and which were refused."""

import copy
import hashlib
from collections.abc import Callable
from typing import TYPE_CHECKING

import pandas as pd

from vm.config.sources import InputConfig, Measured, Source
from vm.errors import ConfigError
from vm.ingest.faults import DamagedError, Diagnostics, Entry, UnfinishedError, some
from vm.ingest.listing import DUE, Listing, completed
from vm.ingest.sources import find_files
from vm.ingest.sources.downloads import fetch_ahead
from vm.ingest.sources.patterns import may_fill
from vm.schemas.inputs import FILES
from vm.schemas.retired import as_entries
from vm.schemas.table import Table
from vm.store import Store
from vm.store.inbox import Inbox

if TYPE_CHECKING:
    from vm.ingest.metrology.readings import MeasuredFormat

# These settings choose among stored rows, or join them. They do not change how a file is read.
_NOT_OF_READING = {
    "path",
    "ignore",
    "targets",
    "inputs",
    "spread",
    "range",
    "nonuniformity",
    "zones",
    "radius",
    "min_sites",
    "delay",
    "max_delay",
}


class Ledger:
    """What all sections share while they are taken in."""

    has_whole_runs = False  # whether each run is known to be finished, and to lie in one file

    def __init__(
        self,
        config: InputConfig,
        store: Store,
        now: pd.Timestamp,
        progress: Callable[[int, int], None] | None,
        *,
        is_preview: bool,
    ) -> None:
        self.config, self.store, self.now, self._progress = config, store, now, progress
        self.is_preview = is_preview
        self.diagnostics = Diagnostics()
        self.notes: list[str] = []
        self.taken_away: set[str] = set()  # refused files that are gone
        self.retired: list[pd.DataFrame] = []
        self.listings: list[Listing] = []
        self.state = copy.deepcopy(store.state.get("ingest", {}))
        self._seen = store.read(FILES)
        self._done = 0

        key, settings = list(config.sensors.key), _fingerprint(config)
        if self.state.get("key", key) != key:
            raise ConfigError(
                f"sensors.key: the store's runs are identified by {self.state['key']}, not {key}. "
                "Change it back, or point `store` at a new folder."
            )
        self.has_history = bool(self.state)
        self.state.setdefault("next_row_id", 0)
        self.has_new_settings = self.state.get("settings") != settings
        if self.has_new_settings:
            self.state |= {"key": key, "settings": settings, "fitted": []}
        self.must_rejoin_all = bool(self.state.pop("must_rejoin_all", False)) or self.has_new_settings
        self.former_settings: dict[str, str] = self.state.get("sections", {})
        self.state["sections"] = {}
        self.pruned_before = pd.Timestamp(self.state.get("pruned_before"))  # NaT if the store never was

    def list_files(self, section: str, source: Source) -> Listing:
        present = find_files(
            source.path, self.config.store, self.now.value, split_by=self._dividing_column(source)
        )
        seen = self._seen[self._seen["section"] == section].set_index("source")
        stamps = {row[0]: row[1:] for row in seen[["size", "mtime_ns", "version"]].itertuples(name=None)}
        same = {
            name for name, file in present.items() if name in stamps and file.is_as_stamped(*stamps[name])
        }
        due = {name: file for name, file in present.items() if self.has_new_settings or name not in same}
        fetch_ahead(due.values())
        unchanged = same.intersection(seen.index[seen["is_usable"]]) if self.has_new_settings else set()
        reading = source.model_dump_json(exclude=_NOT_OF_READING, exclude_defaults=True)
        self.state["sections"][section] = _digest([self.config.timezone, reading])[:12]
        if (
            not present
            and not len(seen)
            and section not in self.state["fitted"]
            and not self._is_fed(section)
        ):
            paths = some(map(str, source.path))
            # The first measurements come after the first runs, but their folder must be there.
            if section == "sensors" or not all(map(may_fill, source.path)):
                raise ConfigError(f"{section}.path: no file matches {paths}")
            self.notes.append(f"{section}.path: no file matches {paths} yet.")
        self.listings.append(Listing(section, present, due, seen, unchanged))
        return self.listings[-1]

    @property
    def has_work(self) -> bool:
        """Whether anything differs from what was taken in, once all sections are listed."""
        return self.must_rejoin_all or any(
            listing.due or listing.deleted or len(listing.refused_and_gone) for listing in self.listings
        )

    def measured_sections(self) -> list[tuple[str, Source]]:
        """The metrology's, and then each upstream source's, as its files are listed."""
        return [(section, completed(self.config, source)) for section, source in self._measured().items()]

    def formats(self) -> "list[MeasuredFormat]":
        """One for each of the `measured_sections`."""
        from vm.ingest.metrology.readings import MeasuredFormat

        return [MeasuredFormat(self.config, section, source) for section, source in self._measured().items()]

    def _measured(self) -> dict[str, Measured]:
        upstream = {f"upstream.{number}": source for number, source in enumerate(self.config.upstream)}
        return {"metrology": self.config.metrology, **upstream}

    def retire(self, table: Table, rows: pd.DataFrame, section: str, cause: str | pd.Series) -> None:
        """Stage facts as out of use. They stay in the store, with the time and the cause."""
        if len(rows):
            marks = {
                "retired_at": self.now,
                "cause": cause,
                "settings": self.former_settings.get(section, ""),
            }
            rows = pd.concat([rows, pd.DataFrame(marks, rows.index)], axis=1)
            self.store.retire(table, rows)
            self.retired.append(as_entries(table, rows))

    def new_row_ids(self, count: int) -> range:
        first = self.state.get("next_row_id", 0)
        self.state["next_row_id"] = first + count
        return range(first, first + count)

    def advance(self, files: int) -> None:
        self._done += files
        if self._progress and files:
            total = sum(len(listing.due) for listing in self.listings)
            self._progress(min(self._done, total), total)

    def is_unproven(self, listing: Listing) -> bool:
        """Whether no file of the section has yet been read under these settings."""
        return listing.section not in self.state["fitted"]

    def check_fit(self, listing: Listing) -> None:
        """An odd file among good ones is the file's fault. With no good one, it is the config's."""
        listing.read_deleted()
        if not self.is_unproven(listing):
            return
        if any(first is not None for first, _ in listing.read.values()):
            self.state["fitted"] = [*self.state["fitted"], listing.section]
            return
        for source, error in listing.refused.items():
            is_only_input = listing.section == "sensors" and not self._is_pending(listing, source)
            if is_only_input or not isinstance(error, DamagedError):
                others = len(listing.refused) - 1
                rest = f" ({others:,} more files were refused, and none was read.)" if others else ""
                raise ConfigError(f"{source}: {error}.{rest}") from error

    def record(self) -> None:
        """Stage the files table and the state, and put refused files in the diagnostics."""
        rows, pending, refused = [], [], set()
        for listing in self.listings:
            for source, file in listing.due.items():
                row = {"section": listing.section, "source": source, "size": file.size}
                row |= {
                    "mtime_ns": file.mtime_ns,
                    "version": file.version,
                    "is_usable": source in listing.read,
                }
                if self._is_pending(listing, source):
                    pending.append(source)
                    if not self.has_new_settings:
                        continue
                    row["size"] = DUE  # whatever was recorded under the old settings
                elif source in listing.refused and source not in refused:  # two sections may share a file
                    refused.add(source)
                    self.diagnostics.set_aside(Entry("file", source, str(listing.refused[source])))
                first, last = listing.read.get(source) or listing.stored_span([source])
                rows.append(row | {"first_at": first, "last_at": last})
            # A refused file that is taken away leaves the quarantine, and is due if it comes back.
            for row in listing.refused_and_gone.to_dict("records"):
                self.taken_away.add(str(row["source"]))
                rows.append(row | {"size": DUE})
        if pending:
            self.notes.append(f"Still being copied, and left for a later run: {some(sorted(set(pending)))}.")
        files = pd.DataFrame(rows, columns=list(FILES.columns))
        times = {end: pd.to_datetime(files[end], utc=True) for end in ("first_at", "last_at")}
        self.store.upsert(FILES, files.assign(**times))
        gone = [
            (listing.section, source)
            for listing in self.listings
            for source in listing.read.keys() - listing.due.keys()
        ]
        self.store.delete(FILES, pd.DataFrame(gone, columns=list(FILES.key)))
        self.store.state["ingest"] = self.state

    def _is_fed(self, section: str) -> bool:
        """Whether the service may bring all of the section's rows."""
        return section in ("sensors", "metrology") and Inbox(self.store).is_set_up

    def _dividing_column(self, source: Source) -> str:
        """By which a query's rows are divided into parts: their time, or else their wafer."""
        key = source.key.values() if isinstance(source, Measured) else ()
        return next(iter([*source.time_columns, *key, *self.config.sensors.key]))

    def _is_pending(self, listing: Listing, source: str) -> bool:
        return isinstance(listing.refused.get(source), UnfinishedError) and listing.due[source].is_recent


def _fingerprint(config: InputConfig) -> str:
    """Changes with whatever decides how a file is read, but not with where the files are."""
    sections = (config.sensors, config.metrology, *config.upstream, config.maintenance, config.capacity)
    settings = [s.model_dump_json(exclude={"path"}, exclude_defaults=True) for s in sections if s]
    return _digest([config.timezone, bool(config.metrology.path), settings])


def _digest(settings: list[object]) -> str:
    return hashlib.sha256(repr(settings).encode()).hexdigest()
