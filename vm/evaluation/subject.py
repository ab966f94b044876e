"""What is evaluated or planned for: all that the store and the files hold now."""

import logging
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

import pandas as pd

from vm.config import Config
from vm.errors import VmError
from vm.estimate.screening import screen
from vm.evaluation.replay import Replay
from vm.history.known import History, Known
from vm.history.window import Window, latest_window
from vm.pipeline.chain import ChainedHistory
from vm.pipeline.hooks import Progress
from vm.pipeline.jobs import ingest
from vm.pipeline.moments import EVERY, moment
from vm.store import Store

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Subject:
    """A step's history, as of now."""

    history: History
    known: Known
    window: Window  # the newest

    @classmethod
    def load(cls, config: Config, progress: Progress | None, *, is_offline: bool = False) -> Self:
        """Read the store and whatever is new in the files, unless it `is_offline`. Nothing is committed."""
        store = Store(config.store)
        ingest(config, store, progress=progress, is_offline=is_offline)
        history = ChainedHistory(config, store)
        known = history.at(moment("now", config), has_all_files=True)
        if known.runs.empty:
            raise VmError("There is no run to work on. `vm validate` shows what the files hold.")
        for note in history.notes(known.runs["ready_at"].max()):
            log.warning(note)
        return cls(history, known, latest_window(history, known))

    def truth(self, target: str) -> pd.DataFrame:
        """Return the measurements that are not set aside."""
        return screen(self.window, target).query("reason == ''")

    def replay(self, target: str, every: timedelta | None) -> Replay:
        """Prepare the replays of a target, for a job that runs `every` so often."""
        if every is not None and every < timedelta(minutes=1):
            raise VmError("--every must be at least 1min.")
        return Replay(
            self.history.config,
            self.history,
            target,
            self.window,
            self.truth(target),
            self.known.maintenance,
            every or EVERY,
        )
