"""A bounded stretch of runs, laid out as one table of numbers."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property

import numpy as np
import pandas as pd

from vm.history.known import Features, History, Known
from vm.history.routes import by_counts
from vm.history.sampling import rows_by_tool
from vm.schemas.names import SEPARATOR, Feature
from vm.store.lookup import is_in, places_in

_MOST_MEASURED = 2500  # the graph solve grows with the cube of this
MOST_CATEGORIES = 20  # values of a text column, for each to become a column of X
_STRIDES = 20  # in the length of a window
_OVERLAP = 8  # neighbouring windows share one part in this many, so that no run is estimated at an edge


@dataclass(frozen=True)
class Window:
    """Runs in process order. A column of `X` means the same on every tool."""

    runs: pd.DataFrame  # with `tool`
    columns: list[str]
    X: np.ndarray
    measurements: pd.DataFrame  # of targets; `row` is the run's position
    categories: pd.DataFrame = field(default_factory=pd.DataFrame)  # the text columns, however many values

    def __getitem__(self, rows: slice) -> "Window":
        """Some of the runs, without their measurements."""
        runs, categories = (table.iloc[rows].reset_index(drop=True) for table in (self.runs, self.categories))
        return Window(runs, self.columns, self.X[rows], self.measurements[:0], categories)

    @cached_property
    def regime(self) -> np.ndarray:
        tool, context = (pd.factorize(self.runs[name].array, sort=True)[0] for name in ("tool", "context"))
        return np.asarray(pd.factorize(tool * len(self.runs) + context, sort=True)[0])

    def goes_on_from(self, earlier: "Window") -> bool:
        """Whether it has the same columns, and the same runs up to the last measured one."""
        count = int(earlier.measurements["row"].to_numpy().max(initial=0)) + 1
        return self.columns == earlier.columns and all(
            self.runs[name].array[:count].equals(earlier.runs[name].array[:count])
            for name in ("run_id", "ended_at", "tool")
        )

    def matrix(self, columns: list[str]) -> np.ndarray:
        """`X` in other columns; NaN for one that no run here has."""
        if columns == self.columns:
            return self.X
        place_of = {name: place for place, name in enumerate(self.columns)}
        places = np.array([place_of.get(name, -1) for name in columns], np.intp)
        X: np.ndarray = self.X.take(places, axis=1)
        X[:, places < 0] = np.nan
        return X


def spans(known: Known, due: np.ndarray, size: int) -> Iterator[tuple[slice, np.ndarray]]:
    """Cover the positions `due` with windows, newest first. Each comes with the positions it answers for."""
    targets = known.measurements["run_id"].array[known.measurements["role"].array == "target"]
    measured = np.concatenate([[0], np.cumsum(is_in(known.runs["run_id"], targets))])

    def start_for(end: int) -> int:
        return max(first_position(end, size), int(np.searchsorted(measured, measured[end] - _MOST_MEASURED)))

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


def first_position(end: int, size: int) -> int:
    """Of a window of up to `size` runs. It moves in strides, so that most new runs leave it where it is."""
    stride = size // _STRIDES
    return max(0, -((size - end) // stride) * stride)


def newest_span(known: Known, size: int) -> slice:
    return next(spans(known, np.array([len(known.runs) - 1]), size))[0]


def latest_window(history: History, known: Known) -> Window:
    return load_window(history, known, newest_span(known, history.config.model.window))


def bare_window(known: Known, span: slice) -> Window:
    """The runs and their targets' measurements, without any feature."""
    runs = known.runs.iloc[span].reset_index(drop=True)
    codes, routes = pd.factorize(runs["route"].array)
    tools = by_counts(dict(zip(routes, np.bincount(codes).tolist(), strict=True)))
    runs["tool"] = pd.array([tools[route] for route in routes], dtype="str").take(codes)
    return Window(runs, [], np.zeros((len(runs), 0)), within(runs, known, "target"))


def load_window(history: History, known: Known, span: slice) -> Window:
    bare, features = bare_window(known, span), history.features(known.runs.iloc[span])
    runs, rows = bare.runs, known.runs.index[span].to_numpy() - features.first
    sensors = history.config.sensors
    everyone = np.arange(len(runs))
    is_by_position = sensors.step is not None and sensors.step == sensors.tool
    routes = rows_by_tool(runs) if is_by_position else {"": everyone}
    blocks = [(on_route, *by_position(features, rows[on_route], route)) for route, on_route in routes.items()]
    categories = features.categories.iloc[rows].reset_index(drop=True)
    for name, values in categories.items():
        if values.nunique() <= MOST_CATEGORIES:
            flags = pd.get_dummies(values, dtype=float).mask(values.isna(), axis=0)
            blocks.append((everyone, [flag_name(name, value) for value in flags], flags.to_numpy()))
    has_inputs = (known.measurements["role"] == "input").any()
    for name, inputs in within(runs, known, "input").groupby("target") if has_inputs else ():
        blocks.append(
            (inputs["row"].to_numpy(), [Feature(name, "", "value").name], inputs[["value"]].to_numpy())
        )

    columns = sorted({name for _, names, _ in blocks for name in names})
    place_of = {name: place for place, name in enumerate(columns)}
    X = np.full((len(runs), len(columns)), np.nan)
    for places, names, values in blocks:
        if names == columns:  # whole rows are placed several times as fast
            X[places] = values
        else:
            X[np.ix_(places, np.array([place_of[name] for name in names], np.intp))] = values
    return Window(runs, columns, X, bare.measurements, categories)


def flag_name(column: str, value: str) -> str:
    """The column of `X` that says whether a text column has this value."""
    return Feature.parse(column)._replace(statistic=f"is {value}".replace("|", "/")).name


def within(runs: pd.DataFrame, known: Known, role: str) -> pd.DataFrame:
    rows = places_in(known.measurements["run_id"], runs["run_id"])
    found = np.flatnonzero((rows >= 0) & (known.measurements["role"] == role).to_numpy())
    found = found[np.argsort(rows[found], kind="stable")]
    return known.measurements.take(found).assign(row=rows[found])


def by_position(features: Features, rows: np.ndarray, route: str) -> tuple[list[str], np.ndarray]:
    """The columns that these runs have, sorted. The chambers of `route` are renamed to their positions."""
    given = features.given(rows).tolist()
    places = {name: place for place in given if (name := _renamed(features.names[place], route))}
    names = sorted(places)
    return names, features.numbers.take(rows, axis=0).take([places[name] for name in names], axis=1)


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
