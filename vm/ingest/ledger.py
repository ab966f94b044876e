"""One intake's account of the input files: which are new, which were read, and which were refused."""

import hashlib
from collections.abc import Callable
from typing import TYPE_CHECKING

import pandas as pd

from vm.config import Query
from vm.config.sources import InputConfig, Measured, Source
from vm.errors import ConfigError
from vm.ingest.faults import DamagedError, Diagnostics, Entry, UnfinishedError
from vm.ingest.listing import DUE, Listing, completed
from vm.ingest.paths import list_paths
from vm.ingest.sources.downloads import fetch_ahead
from vm.ingest.sources.patterns import may_fill
from vm.ingest.state import IngestState
from vm.schemas.inputs import FILES
from vm.schemas.names import some
from vm.schemas.retired import as_entries
from vm.schemas.shapes import SHAPES
from vm.schemas.table import Table
from vm.store import Store
from vm.store.inbox import Inbox
from vm.store.lookup import is_in

if TYPE_CHECKING:
    from vm.ingest.metrology.readings import MeasuredFormat

# These settings choose among stored rows, or join them. They do not change how a file is read.
_NOT_OF_READING = {
    "path",
    "ignore",
    "controls",
    "nominal",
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

    is_of_posts = False  # a post holds the whole of its runs, and is never an old copy

    def __init__(
        self,
        config: InputConfig,
        store: Store,
        now: pd.Timestamp,
        progress: Callable[[int, int], None] | None = None,
        *,
        is_preview: bool = False,
        is_offline: bool = False,
    ) -> None:
        self.config = config
        self.store = store
        self.now = now
        self.is_preview = is_preview
        self._is_offline = is_offline
        self.state = IngestState.load(store)
        self.intake = self.state.intake + 1  # orders what is stored, whatever the clock says
        self.diagnostics = Diagnostics()
        self.notes: list[str] = []
        self.listings: list[Listing] = []
        self.retired: list[pd.DataFrame] = []
        self.taken_away: set[str] = set()  # refused files that are gone
        self.to_reread: set[str] = set()  # sensor files with a run that has turned out to be two
        self.has_missing_rows = bool(self.state.missing)
        self.has_history = self.state.key is not None
        self.has_new_settings = False
        self.must_rejoin_all = False
        self._former_settings = self.state.sections
        self._progress = progress
        self._done = 0

        key = list(config.sensors.key)
        if self.state.key not in (None, key):
            raise ConfigError(
                f"sensors.key: the store's runs are identified by {self.state.key}, not {key}. "
                "Change it back, or point `store` at a new folder."
            )
        self.state.key = key
        if not self.is_of_posts:  # new settings need the files
            self._adopt_settings()

    def list_files(self, section: str, source: Source) -> Listing:
        """List a section's files, and start fetching those that are due."""
        seen = self.store.read(FILES).query("section == @section").set_index("source")
        paths = self.state.paths.setdefault(section, {})
        present = {}
        if not self._is_offline:
            present = list_paths(
                self.config, section, source, paths, self.now.value, has_files=not seen.empty
            )
        if not present and seen.empty:
            self._check_may_be_empty(section, source)
        stamps = {row[0]: row[1:] for row in seen[["size", "mtime_ns", "version"]].itertuples(name=None)}
        same = {
            name for name, file in present.items() if name in stamps and file.is_as_stamped(*stamps[name])
        }
        due = {name: file for name, file in present.items() if self.has_new_settings or name not in same}
        fetch_ahead(due.values())
        unchanged = same.intersection(seen.index[seen["is_usable"]]) if self.has_new_settings else set()
        reading = source.model_dump_json(exclude=_NOT_OF_READING, exclude_defaults=True)
        self.state.sections[section] = _digest([self.config.timezone, reading])[:12]
        is_query = any(isinstance(path, Query) for path in source.path)
        self.listings.append(Listing(section, present, due, seen, unchanged, is_query))
        return self.listings[-1]

    @property
    def has_work(self) -> bool:
        """Whether anything differs from what was taken in, once all sections are listed."""
        return self.must_rejoin_all or any(
            listing.due or listing.deleted or len(listing.refused_and_gone) for listing in self.listings
        )

    def measured_sections(self) -> list[tuple[str, Source]]:
        """Return the name and settings of the metrology's section, and then of each upstream one."""
        return [(section, completed(self.config, source)) for section, source in self._measured().items()]

    def formats(self) -> "list[MeasuredFormat]":
        """Return a format for each of the `measured_sections`."""
        from vm.ingest.metrology.readings import MeasuredFormat

        return [MeasuredFormat(self.config, section, source) for section, source in self._measured().items()]

    def is_reread(self, listing: Listing) -> bool:
        """Return whether the settings by which the section's files are read have changed."""
        settings = self.state.sections.get(listing.section)
        return self.has_new_settings and settings != self._former_settings.get(listing.section, settings)

    def retire(self, table: Table, rows: pd.DataFrame, section: str, *, turn: int = 0) -> None:
        """Stage rows as out of use, each for its `cause`. `turn` orders one fact's versions in an intake."""
        if len(rows):
            marks = {
                "retired_at": self.now + pd.Timedelta(microseconds=turn),
                "retired_in": self.intake,
                "settings": self._former_settings.get(section, ""),
            }
            rows = pd.concat([rows, pd.DataFrame(marks, rows.index)], axis=1)
            self.store.retire(table, rows)
            self.retired.append(as_entries(table, rows))

    def new_row_ids(self, count: int) -> range:
        first = self.state.next_row_id
        self.state.next_row_id += count
        return range(first, first + count)

    def advance(self, files: int) -> None:
        """Report that some more files are done."""
        self._done += files
        if self._progress and files:
            total = sum(len(listing.due) for listing in self.listings)
            self._progress(min(self._done, total), total)

    def is_unproven(self, listing: Listing) -> bool:
        """Return whether no file of the section has yet been read under these settings."""
        return not self.is_of_posts and listing.section not in self.state.fitted

    def check_fit(self, listing: Listing) -> None:
        """Raise if no file has ever fitted the settings. An odd file among good ones is the file's fault."""
        listing.read_deleted()
        if not self.is_unproven(listing):
            return
        if any(first is not None for first, _ in listing.read.values()):
            self.state.fitted.append(listing.section)
            return
        for source, error in listing.refused.items():
            is_only_input = listing.section == "sensors" and not self._is_pending(listing, source)
            if is_only_input or not isinstance(error, DamagedError):
                others = len(listing.refused) - 1
                rest = f" ({others:,} more files were refused, and none was read.)" if others else ""
                raise ConfigError(f"{source}: {error}.{rest}") from error

    def record(self) -> None:
        """Stage the files table, and put refused files in the diagnostics."""
        rows = []
        pending = []
        refused = set()
        for listing in self.listings:
            for source, file in listing.due.items():
                row = {
                    "section": listing.section,
                    "source": source,
                    "size": file.size,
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
            self.notes.append(f"Still being copied, and left for a later job: {some(sorted(set(pending)))}.")
        files = pd.DataFrame(rows, columns=list(FILES.columns))
        times = {end: pd.to_datetime(files[end], utc=True) for end in ("first_at", "last_at")}
        self.store.upsert(FILES, files.assign(**times))
        gone = [
            (listing.section, source)
            for listing in self.listings
            for source in listing.read.keys() - listing.due.keys()
        ]
        self.store.delete(FILES, pd.DataFrame(gone, columns=list(FILES.key)))

    def save(self) -> None:
        """Stage the state, and mark the files that have to be read again."""
        if self.to_reread:
            files = self.store.read(FILES).query("section == 'sensors' and is_usable")
            self.store.upsert(FILES, files[is_in(files["source"], self.to_reread)].assign(size=DUE))
        self.state.save(self.store)

    def _adopt_settings(self) -> None:
        state = self.state
        settings = _fingerprint(self.config)
        self.has_new_settings = state.settings != settings
        self.must_rejoin_all = state.must_rejoin_all or self.has_new_settings
        if self.has_new_settings:
            state.settings = settings
            state.fitted = []
        state.must_rejoin_all = False
        state.sections = {}

    def _check_may_be_empty(self, section: str, source: Source) -> None:
        """Raise unless a section that has never had a file can do without, or may yet get its first."""
        is_served = section in ("sensors", "metrology") and Inbox(self.store).is_set_up
        if is_served or section in self.state.fitted:
            return
        paths = some(map(str, source.path))
        # The first measurements come after the first runs, but their folder must be there.
        if section == "sensors" or not all(map(may_fill, source.path)):
            raise ConfigError(f"{section}.path: no file matches {paths}")
        self.notes.append(f"{section}.path: no file matches {paths} yet.")

    def _measured(self) -> dict[str, Measured]:
        upstream = {f"upstream.{number}": source for number, source in enumerate(self.config.upstream)}
        return {"metrology": self.config.metrology, **upstream}

    def _is_pending(self, listing: Listing, source: str) -> bool:
        return isinstance(listing.refused.get(source), UnfinishedError) and listing.due[source].is_recent


def _fingerprint(config: InputConfig) -> str:
    """Return a digest of whatever decides how a file is read, but not of where the files are."""
    sections = (config.sensors, config.metrology, *config.upstream, config.maintenance, config.capacity)
    settings = [s.model_dump_json(exclude={"path"}, exclude_defaults=True) for s in sections if s]
    settings += [name for step in config.upstream_steps for name in step.key]  # runs keep these columns
    if config.sensors.layout == "trace":  # so that files which are still there give their runs' shapes
        settings.append(SHAPES)
    return _digest([config.timezone, bool(config.metrology.path), settings])


def _digest(settings: list[object]) -> str:
    return hashlib.sha256(repr(settings).encode()).hexdigest()
