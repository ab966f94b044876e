"""What is kept on disk: plain Parquet, committed by renaming a manifest."""

from vm.store.store import FORMAT_VERSION, Store, writing

__all__ = ["FORMAT_VERSION", "Store", "writing"]
