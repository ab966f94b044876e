"""Digests of pruned rows, so that a file which still shows them does not bring them back."""

import numpy as np
import pandas as pd

from vm.ingest.ledger import Ledger
from vm.ingest.record.feeds import Feed, digests
from vm.store import Store

_NAME = "data/pruned/digests.bin"


def remember_pruned(store: Store, feed: Feed, rows: pd.DataFrame) -> None:
    store.write_blob(_NAME, store.read_blob(_NAME) + _digests(feed.numbered(rows)).tobytes())


def was_pruned(ledger: Ledger, shown: pd.DataFrame) -> np.ndarray:
    if pd.isna(ledger.pruned_before):
        return np.zeros(len(shown), dtype=bool)
    return np.isin(_digests(shown), np.frombuffer(ledger.store.read_blob(_NAME), "<u8"))


def _digests(rows: pd.DataFrame) -> np.ndarray:
    """With its file, since without a time another wafer's row may read the same."""
    return np.asarray(digests(rows, ["origin", "fact"]), "<u8")
