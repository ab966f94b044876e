"""Shows a job's progress in the UI, and to whoever started the flow."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import cast
from uuid import UUID

from prefect.artifacts import create_progress_artifact, update_progress_artifact

from vm.pipeline.cutoff import Progress

_UPDATE_EVERY_S = 2
# A flow's parameters are stored on the server, so a function cannot be one of them.
_watcher: ContextVar[Progress | None] = ContextVar("watcher", default=None)


@contextmanager
def watched_by(watcher: Progress) -> Iterator[None]:
    """Tell `watcher` the progress of the flows that are called within."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


class ProgressBar:
    """One progress artifact, which follows a job through its stages."""

    def __init__(self) -> None:
        self._watcher = _watcher.get()
        self._artifact: UUID | None = None
        self._starts: dict[str, tuple[float, int]] = {}
        self._updated_at = float("-inf")

    def __call__(self, stage: str, done: int, total: int) -> None:
        if self._watcher:
            self._watcher(stage, done, total)
        now = time.monotonic()
        started_at, done_at_start = self._starts.setdefault(stage, (now, done))
        if not total or (done < total and now - self._updated_at < _UPDATE_EVERY_S):
            return
        self._updated_at, text = now, f"{stage}: {done:,} of {total:,}"
        if done_at_start < done < total:
            text += f", about {(now - started_at) * (total - done) / (done - done_at_start):,.0f} s left"
        if self._artifact:
            update_progress_artifact(self._artifact, 100 * done / total, text)
        else:
            self._artifact = cast(UUID, create_progress_artifact(100 * done / total, description=text))
