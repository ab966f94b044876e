import polars as pl
import pytest

from vm.config.sources import Capacity, Source
from vm.ingest.faults import Diagnostics
from vm.ingest.formats.readers import Dialect, open_table
from vm.ingest.sources import find_files


@pytest.fixture
def read(fab):
    """Write a file, and return its rows by column and how many were set aside."""

    def rows(name, content, *expected, **options):
        (file,) = find_files([fab.write(name, content)], fab.folder / "store").values()
        reader = open_table(
            file, Dialect("sensors", Source(path=".", **options), "UTC", Capacity()), expected
        )
        diagnostics = Diagnostics()
        table = pl.concat(reader.batches(reader.columns, diagnostics))
        return table.to_dict(as_series=False), diagnostics.entries.total()

    return rows
