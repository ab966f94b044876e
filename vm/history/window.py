"""A bounded stretch of runs, laid out as one table of numbers."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np
import pandas as pd

from vm.history.known import Features, History, Known
from vm.history.routes import usual_routes
from vm.schemas.names import SEPARATOR, Feature
from vm.store.lookup import is_in

_MOST_MEASURED = 2500  # the graph solve grows with the cube of this
_MOST_CATEGORIES = 20  # values of a text column, for each to become a column of X
_OVERLAP = 8  # neighbouring windows share one part in this many, so that no run is estimated at an edge


@dataclass(frozen=True)
class Window:
    """Runs in process order. A column of `X` means the same on every tool."""

    runs: pd.DataFrame  # with `tool`
    columns: list[str]
    X: np.ndarray
    measurements: pd.DataFrame  # of targets; `row` is the run's position
    categories: pd.DataFrame = field(default_factory=pd.DataFrame)  # the text columns, however many values

    @cached_property
    def regime(self) -> np.ndarray:
        return np.asarray(self.runs.groupby(["tool", "context"]).ngroup())

    def matrix(self, columns: list[str]) -> np.ndarray:
        """`X` in other columns; NaN for one that no run here has."""
        if columns == self.columns:
            return self.X
        places = pd.Index(self.columns).get_indexer(columns)
        X: np.ndarray = self.X.take(places, axis=1)
        X[:, places < 0] = np.nan
        return X


def spans(known: Known, due: np.ndarray, size: int) -> Iterator[tuple[slice, np.ndarray]]:
    """Cover the positions `due` with windows, newest first. Each comes with the positions it answers for."""
    targets = known.measurements[known.measurements["role"] == "target"]
    measured = np.concatenate([[0], np.cumsum(is_in(known.runs["run_id"], targets["run_id"]))])

    def start_for(end: int) -> int:
        return max(0, end - size, int(np.searchsorted(measured, measured[end] - _MOST_MEASURED)))

    def end_for(start: int) -> int:
        return min(
            start + size, int(np.searchsorted(measured, measured[start] + _MOST_MEASURED, "right")) - 1
        )

    end = len(known.runs)
    while len(due):
        start = start_for(end)
        margin = (end - start) // _OVERLAP if start else 0
        answered, due = due[due >= start + margin], due[due < start + margin]
        if len(answered):
            yield slice(start, end), answered - start
        if len(due):
            end = max(min(due[-1] + 1 + margin, end - 1), end_for(0))


def latest_window(history: History, known: Known) -> Window:
    span, _ = next(spans(known, np.array([len(known.runs) - 1]), history.config.model.window))
    return load_window(history, known, span)


def bare_window(known: Known, span: slice) -> Window:
    """The runs and their targets' measurements, without any feature."""
    runs = known.runs.iloc[span].reset_index(drop=True)
    runs["tool"] = runs["route"].map(usual_routes(runs["route"]))
    return Window(runs, [], np.zeros((len(runs), 0)), _within(runs, known, "target"))


def load_window(history: History, known: Known, span: slice) -> Window:
    bare, features = bare_window(known, span), history.features(known.runs.iloc[span])
    runs, rows = bare.runs, known.runs.index[span].to_numpy() - features.first
    sensors = history.config.sensors
    everyone = np.arange(len(runs))
    is_by_position = sensors.step is not None and sensors.step == sensors.tool
    routes = runs.groupby("tool").indices if is_by_position else {"": everyone}
    blocks = [
        (on_route, *_by_position(features, rows[on_route], route)) for route, on_route in routes.items()
    ]
    categories = features.categories.iloc[rows].reset_index(drop=True)
    for name, values in categories.items():
        if values.nunique() <= _MOST_CATEGORIES:
            flags = pd.get_dummies(values, dtype=float).mask(values.isna(), axis=0)
            names = [Feature.parse(name)._replace(statistic=f"is {v}".replace("|", "/")).name for v in flags]
            blocks.append((everyone, names, flags.to_numpy()))
    for name, inputs in _within(runs, known, "input").groupby("target"):
        blocks.append(
            (inputs["row"].to_numpy(), [Feature(name, "", "value").name], inputs[["value"]].to_numpy())
        )

    columns = pd.Index(sorted({name for _, names, _ in blocks for name in names}))
    X = np.full((len(runs), len(columns)), np.nan)
    for places, names, values in blocks:
        X[np.ix_(places, columns.get_indexer(names))] = values
    return Window(runs, list(columns), X, bare.measurements, categories)


def _within(runs: pd.DataFrame, known: Known, role: str) -> pd.DataFrame:
    found = known.measurements[known.measurements["role"] == role]
    found = found.assign(row=pd.Index(runs["run_id"]).get_indexer(found["run_id"]))
    return found[found["row"] >= 0].sort_values("row", kind="stable")


def _by_position(features: Features, rows: np.ndarray, route: str) -> tuple[list[str], np.ndarray]:
    """The columns that these runs have, with the chambers of `route` renamed to their positions."""
    values = features.numbers[rows]
    present = np.flatnonzero(~np.isnan(values).all(axis=0))
    names = {column: name for column in present if (name := _renamed(features.names[column], route))}
    return list(names.values()), values if len(names) == values.shape[1] else values[:, list(names)]


@cache
def _renamed(name: str, route: str) -> str | None:
    feature, chambers = Feature.parse(name), route.replace("|", "/").split(SEPARATOR)
    if not route or not feature.step:
        return name
    return (
        feature._replace(step=f"#{chambers.index(feature.step) + 1}").name
        if feature.step in chambers
        else None
    )
