"""One call's account of the input files: which are new, which were read, and which were refused."""

import hashlib
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import pandas as pd

from vm.config.sources import Inputs, Source
from vm.errors import ConfigError
from vm.ingest.faults import DamagedError, Diagnostics, Entry, UnfinishedError, UnfitError, some
from vm.ingest.sources.files import File, find_files, fixed_part
from vm.schemas.inputs import FILES
from vm.store import Store
from vm.store.lookup import is_in

Span = tuple[pd.Timestamp | None, pd.Timestamp | None]
_DUE = -1  # a size that no file has


@dataclass
class Listing:
    """A section's files. `seen` is its part of the files table, by source."""

    section: str
    present: dict[str, File]
    due: dict[str, File]
    seen: pd.DataFrame
    read: dict[str, Span] = field(default_factory=dict)
    refused: dict[str, UnfitError] = field(default_factory=dict)

    def stored_span(self, sources: Collection[str]) -> Span:
        """The times between which the store holds what these files gave before."""
        known = self.seen[is_in(self.seen.index, sources)].dropna()
        return (known["first_at"].min(), known["last_at"].max()) if len(known) else (None, None)

    def can_reread(self, source: str) -> bool:
        if source in self.due:
            return source in self.read
        return source in self.present and bool(self.seen["is_usable"].get(source, False))


class Ledger:
    """What all sections share while they are taken in."""

    def __init__(
        self,
        config: Inputs,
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
        self.withdrawn: set[str] = set()
        self.listings: list[Listing] = []
        self.state = dict(store.state.get("ingest", {}))
        self._seen = store.read(FILES)
        self._done = 0

        key, settings = list(config.sensors.key), _fingerprint(config)
        if self.state.get("key", key) != key:
            raise ConfigError(
                f"sensors.key: the store's runs are identified by {self.state['key']}, not {key}. "
                "Change it back, or point `store` at a new folder."
            )
        self.has_new_settings = self.state.get("settings") != settings
        if self.has_new_settings:
            self.state |= {"key": key, "settings": settings, "fitted": []}

    def list_files(self, section: str, source: Source) -> Listing:
        present = find_files(source.path, self.config.store, self.now.value)
        seen = self._seen[self._seen["section"] == section].set_index("source")
        stamps = dict(zip(seen.index.tolist(), zip(seen["size"], seen["mtime_ns"], strict=True), strict=True))
        due = {
            name: file
            for name, file in present.items()
            if self.has_new_settings or stamps.get(name) != (file.size, file.mtime_ns)
        }
        if not present and not len(seen):
            paths = some(map(str, source.path))
            # The first measurements come after the first runs, but their folder must be there.
            if section == "sensors" or not all(fixed_part(path).exists() for path in source.path):
                raise ConfigError(f"{section}.path: no file matches {paths}")
            self.notes.append(f"{section}.path: no file matches {paths} yet.")
        self.listings.append(Listing(section, present, due, seen))
        return self.listings[-1]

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
                row |= {"mtime_ns": file.mtime_ns, "is_usable": source in listing.read}
                if self._is_pending(listing, source):
                    pending.append(source)
                    if not self.has_new_settings:
                        continue
                    row["size"] = _DUE  # whatever was recorded under the old settings
                elif source in listing.refused and source not in refused:  # two sections may share a file
                    refused.add(source)
                    self.diagnostics.set_aside(Entry("file", source, str(listing.refused[source])))
                first, last = listing.read.get(source) or listing.stored_span([source])
                rows.append(row | {"first_at": first, "last_at": last})
            # A refused file that is taken away leaves the quarantine, and is due if it comes back.
            bad = listing.seen[~listing.seen["is_usable"] & (listing.seen["size"] != _DUE)].reset_index()
            for row in bad[~is_in(bad["source"], listing.present)].to_dict("records"):
                self.withdrawn.add(str(row["source"]))
                rows.append(row | {"size": _DUE})
        if pending:
            self.notes.append(f"Still being copied, and left for a later run: {some(sorted(set(pending)))}.")
        files = pd.DataFrame(rows, columns=list(FILES.columns))
        times = {end: pd.to_datetime(files[end], utc=True) for end in ("first_at", "last_at")}
        self.store.upsert(FILES, files.assign(**times))
        self.store.state["ingest"] = self.state

    def _is_pending(self, listing: Listing, source: str) -> bool:
        return isinstance(listing.refused.get(source), UnfinishedError) and listing.due[source].is_recent


def _fingerprint(config: Inputs) -> str:
    """Changes with whatever decides how a file is read, but not with where the files are."""
    sections = (config.sensors, config.metrology, *config.upstream, config.maintenance, config.capacity)
    settings = [s.model_dump_json(exclude={"path"}, exclude_defaults=True) for s in sections if s]
    return hashlib.sha256(repr([config.timezone, bool(config.metrology.path), settings]).encode()).hexdigest()
