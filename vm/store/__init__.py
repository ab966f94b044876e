"""The fab's record: Parquet files that are written once, and a manifest whose replacement commits them."""

from vm.store.manifest import FORMAT_VERSION
from vm.store.store import Store
from vm.store.writing import writing

__all__ = ["FORMAT_VERSION", "Store", "writing"]
