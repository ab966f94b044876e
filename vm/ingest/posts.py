"""Posts as input. They are taken in apart from the files, and each holds the whole of its runs.

So the samples of a post and of a file are never mixed. The fuller of the two stands, or else the later.
"""

from collections.abc import Iterator, Sequence

import pandas as pd
import pyarrow as pa

from vm.config.sources import InputConfig, Source
from vm.ingest.faults import Entry
from vm.ingest.ledger import Ledger
from vm.ingest.listing import Listing
from vm.ingest.metrology.readings import MeasuredFormat
from vm.ingest.sources import File
from vm.schemas.inputs import FILES
from vm.store import Store
from vm.store.inbox import Post, stage_posts


def as_file(post: Post, rows: pa.Table | None = None) -> File:
    """Return a post as ingest reads it. Its `rows`, if they are given, are not read from its file."""
    return File(post.name, post.open, size=1, mtime_ns=post.posted_at.value, rows=rows)


def for_posts(config: InputConfig) -> InputConfig:
    """Return the config without `filename`: a post has none, so its rows bring those columns."""
    sections = {"sensors": config.sensors, "metrology": config.metrology}
    named = {name: source.model_copy(update={"filename": None}) for name, source in sections.items()}
    return config.model_copy(update=named)


def metrology_format(config: InputConfig) -> MeasuredFormat:
    """Return the format of posted measurements, which come without samples even where files have both."""
    return MeasuredFormat(config, "metrology", MeasuredFormat(config, "metrology", config.metrology).settings)


def rounds(posts: Sequence[Post]) -> Iterator[list[Post]]:
    """Yield as few groups as can be, such that a post finds in the store those that it may bear on.

    Within a group the runs go first, so only a measurement can share one with an earlier post of its wafer.
    """
    group: list[Post] = []
    keys: set[str] = set()
    measured: set[str] = set()
    for post in posts:
        if not (keys if post.section == "sensors" else measured).isdisjoint(post.keys):
            yield group
            group = []
            keys = set()
            measured = set()
        group.append(post)
        keys.update(post.keys)
        measured.update(post.keys if post.section == "metrology" else ())
    if group:
        yield group


class PostLedger(Ledger):
    """A ledger that lists some posts and no file."""

    is_of_posts = True

    def __init__(self, config: InputConfig, store: Store, now: pd.Timestamp, posts: Sequence[Post]) -> None:
        super().__init__(for_posts(config), store, now)
        self._posts = posts

    def list_files(self, section: str, source: Source) -> Listing:
        # Values that stand in the sensor files are read from the posted runs.
        holder = section if source.path else "sensors"
        files = {post.name: as_file(post) for post in self._posts if post.section == holder}
        self.listings.append(Listing(section, files, dict(files), FILES.empty().set_index("source")))
        return self.listings[-1]

    def formats(self) -> list[MeasuredFormat]:
        formats = super().formats()
        return [*formats, metrology_format(self.config)] if formats[0].is_embedded else formats

    def measured_sections(self) -> list[tuple[str, Source]]:
        return [(format.section, format.source) for format in self.formats()]

    def record(self) -> None:
        """Mark the posts as taken in. One that new settings refuse stays, and each job tries it again."""
        refused = {name: error for listing in self.listings for name, error in listing.refused.items()}
        for name, error in refused.items():
            self.diagnostics.set_aside(Entry("file", name, str(error)))
        stage_posts(self.store, [post for post in self._posts if post.name not in refused])
