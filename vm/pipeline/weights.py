"""Each target's current model, kept so that not every cut-off has to learn one."""

import hashlib

from vm.estimate.fitting import Fitted
from vm.learn import saving
from vm.store import Store


class Weights:
    """Those that another release wrote in another layout are not read, so the model is learned afresh."""

    def __init__(self, store: Store, series: str) -> None:
        self._store, self._series = store, series
        self._loaded: dict[str, Fitted | None] = {}

    def load(self, target: str) -> Fitted | None:
        if target not in self._loaded:
            data = self._store.read_blob(self._name(target))
            self._loaded[target] = saving.loads(data, also=[Fitted]) if data else None
        return self._loaded[target]

    def save(self, target: str, fitted: Fitted) -> None:
        self._loaded[target] = fitted
        self._store.remove_blobs(self._stem(target))
        self._store.write_blob(self._name(target), saving.dumps(fitted))

    def _stem(self, target: str) -> str:
        return f"data/series/{self._series}/weights/{hashlib.sha256(target.encode()).hexdigest()[:12]}"

    def _name(self, target: str) -> str:
        return f"{self._stem(target)}-{saving.LAYOUT}.npz"
