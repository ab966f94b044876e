"""The newest window, with new runs put in their place. Laying it out afresh would take far longer."""

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from vm.history.known import Features, History, Known
from vm.history.routes import by_counts
from vm.history.window import (
    MOST_CATEGORIES,
    Window,
    by_position,
    first_position,
    flag_name,
    load_window,
    newest_span,
    within,
)
from vm.schemas.inputs import RUNS

_SPARE_ROWS = 512


class GrowingWindow:
    """`window` is always what `load_window` would give. Adding to it spoils the one that it gave before."""

    def __init__(self, history: History, known: Known) -> None:
        self._config, self._span = history.config, newest_span(known, history.config.model.window)
        self._window = window = load_window(history, known, self._span)
        self._X = window.X
        self._places = {name: place for place, name in enumerate(window.columns)}
        self._routes = Counter(window.runs["route"].tolist())
        self._flags = {  # of each text column that has any, the places in `X`
            name: [self._places[flag_name(name, value)] for value in values.dropna().unique()]
            for name, values in window.categories.items()
            if values.nunique() <= MOST_CATEGORIES
        }
        self._new: list[tuple[dict[str, Any], np.ndarray, dict[str, Any]]] = []  # not yet in `_window`
        self.follow(known)

    @property
    def window(self) -> Window:
        if self._new:
            self._window, self._new = self._with_new(), []
        return self._window

    def follow(self, known: Known) -> bool:
        """Take over the measurements of targets, unless the runs are no longer the same."""
        runs, span = self.window.runs, newest_span(known, self._config.model.window)
        if (
            span != self._span
            or known.runs["ended_at"].iloc[span].array.equals(runs["ended_at"].array) is False
        ):
            return False
        self._window = replace(self.window, measurements=within(runs, known, "target"))
        # No run may come before a measured one, nor so early that an older window would answer for it.
        self._floor = runs["started_at"].iloc[
            max([len(runs) // 2 if span.start else 0, *self._window.measurements["row"].tail(1)])
        ]
        return True

    def add(self, runs: pd.DataFrame) -> bool:
        """Add unmeasured runs, given as rows of the runs table, unless they would change the others' rows."""
        stop = self._span.stop + len(runs)
        if first_position(stop, self._config.model.window) > self._span.start:
            return False
        fixed = [name for name in RUNS.columns if name in runs]
        records = [
            dict(zip(fixed, row, strict=True)) for row in zip(*(runs[n].tolist() for n in fixed), strict=True)
        ]
        routes = self._routes + Counter(record["route"] for record in records)
        tools, features = by_counts(routes), Features.of(runs)
        if not by_counts(self._routes).items() <= tools.items():
            return False
        new = []
        for row, record in enumerate(records):
            record["tool"] = tools[record["route"]]
            texts = features.categories.iloc[row].dropna().to_dict() if features.categories.size else {}
            values = self._laid_out(features, row, record["tool"], texts)
            if values is None or record["started_at"] <= self._floor:
                return False
            new.append((record, values, texts))
        self._new += new
        self._routes, self._span = routes, slice(self._span.start, stop)
        return True

    def _laid_out(self, features: Features, row: int, tool: str, texts: dict[str, Any]) -> np.ndarray | None:
        """The run's row of `X`; None if it needs a further column."""
        sensors, values = self._config.sensors, np.full(len(self._places), np.nan)
        names, numbers = by_position(features, np.array([row]), tool if sensors.step == sensors.tool else "")
        raised = [flag_name(name, value) for name, value in texts.items() if name in self._flags]
        places = [self._places.get(name, -1) for name in (*names, *raised)]
        if -1 in places or texts.keys() - set(self._window.categories):
            return None
        values[[place for name in texts for place in self._flags.get(name, ())]] = 0
        values[places] = np.append(numbers[0], np.ones(len(raised)))
        return values

    def _with_new(self) -> Window:
        old, (records, values, texts) = self._window, zip(*self._new, strict=True)
        count, total = len(old.runs), len(old.runs) + len(records)
        new = {
            name: pd.array([record.get(name) for record in records], dtype=dtype)
            for name, dtype in old.runs.dtypes.items()
        }
        runs = pd.concat([old.runs, pd.DataFrame(new)], ignore_index=True)
        # A run that took longer than one on another tool comes after it, and belongs before it.
        first = int(old.runs["started_at"].searchsorted(min(record["started_at"] for record in records)))
        ranks = list(zip(*(runs[name].iloc[first:].tolist() for name in ("started_at", "key")), strict=True))
        order = np.append(
            np.arange(first), first + np.array(sorted(range(len(ranks)), key=ranks.__getitem__))
        )

        if total > len(self._X):
            self._X = np.vstack([self._X[:count], np.empty((len(records) + _SPARE_ROWS, len(old.columns)))])
        self._X[count:total] = values
        self._X[first:total] = self._X[order[first:]]
        categories = pd.DataFrame(index=range(total))
        if old.categories.size:
            added = pd.DataFrame(list(texts), columns=old.categories.columns).astype(old.categories.dtypes)
            categories = pd.concat([old.categories, added]).take(order).reset_index(drop=True)
        runs = runs.take(order).reset_index(drop=True)
        return Window(runs, old.columns, self._X[:total], old.measurements, categories)
