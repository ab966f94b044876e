"""A bounded stretch of runs, laid out as one table of numbers."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, lru_cache
from itertools import compress
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from vm.history import tables
from vm.history.features import (
    error_column,
    fill_features,
    fill_nominals,
    nominal_column,
    own_column,
    targets_with_nominals,
)
from vm.history.known import History, Known, places_of_versions
from vm.history.routes import usual_routes
from vm.history.sampling import rows_by_tool
from vm.schemas.names import SEPARATOR, Feature
from vm.schemas.shapes import GAIN, unpack
from vm.store.lookup import as_indexer, factorized, is_in, places_in

_MOST_MEASURED = 2500  # the graph solve grows with the cube of this
_MOST_CATEGORIES = 20  # values of a text column, for each to become a column of X
_STRIDES = 20  # in the length of a window
_OVERLAP = 8  # neighbouring windows share one part in this many, so that no run is estimated at an edge
_LABELS = ("run_id", "started_at", "tool", "context", "lot")  # what a model takes of a run, beside X


@dataclass(frozen=True)
class Window:
    """Runs in process order. A column of `X` means the same on every tool. Nothing changes a window."""

    runs: pd.DataFrame  # with `tool`
    columns: list[str]
    X: np.ndarray
    measurements: pd.DataFrame  # of targets; `row` is the run's position
    categories: pd.DataFrame = field(default_factory=pd.DataFrame)  # the text columns, however many values
    stored_columns: list[str] = field(default_factory=list)  # the `columns` that the runs table has as such
    part_columns: list[str] = field(default_factory=list)
    parts: np.ndarray = field(default_factory=lambda: np.zeros((0, 0), np.float32))  # of the traces' shapes
    controls: tuple[str, ...] = ()  # patterns for the sensors that are set on purpose

    def __getitem__(self, rows: slice) -> Self:
        """Return some of the runs, without their measurements."""
        runs, categories = (table.iloc[rows].reset_index(drop=True) for table in (self.runs, self.categories))
        return replace(
            self,
            runs=runs,
            X=self.X[rows],
            parts=self.parts[rows],
            measurements=self.measurements[:0],
            categories=categories,
        )

    @property
    def has_doubtful_input(self) -> np.ndarray:
        """For each run, whether an upstream step's estimate of it has low trust."""
        return np.asarray(self.runs.get("has_doubtful_input", np.zeros(len(self.runs), bool)))

    @cached_property
    def regime(self) -> np.ndarray:
        """A number for each run's pair of tool and context."""
        tool, context = (factorized(self.runs[name])[0] for name in ("tool", "context"))
        return np.asarray(pd.factorize(tool * len(self.runs) + context, sort=True)[0])

    @cached_property
    def basics(self) -> "Basics":
        """The few columns that every check goes through, side by side in memory."""
        names, places = _basics_among(tuple(self.columns))
        return Basics(names, self.X.take(places, axis=1))

    def begins_like(self, other: "Window", count: int) -> bool:
        """Return whether the first `count` runs of both windows have the same labels and values."""
        return (
            self.columns == other.columns
            and all(self.runs[name].array[:count].equals(other.runs[name].array[:count]) for name in _LABELS)
            and tables.are_same(self.X[:count], other.X[:count])
            and self.part_columns == other.part_columns
            and tables.are_same(self.parts[:count], other.parts[:count])
            and self.categories.columns.equals(other.categories.columns)
            and all(
                texts[:count].equals(other.categories[name][:count])
                for name, texts in self.categories.items()
            )
        )

    def matrix(self, columns: list[str], parts: Sequence[str] = ()) -> np.ndarray:
        """Return `X` in other columns and then some `parts`, with NaN for any that no run here has."""
        X = _in_columns(self.X, self.columns, columns)
        if not parts:
            return X
        given = self.parts if self.part_columns else self.X[:, :0]
        return np.hstack([X, _in_columns(given, self.part_columns, list(parts))])


class Basics(NamedTuple):
    """A window's levels, its recipe steps' durations and the flags of its text columns' values."""

    columns: tuple[str, ...]
    X: np.ndarray


@lru_cache(maxsize=64)
def _basics_among(columns: tuple[str, ...]) -> tuple[tuple[str, ...], np.ndarray]:
    is_basic = [
        feature.is_level or feature.statistic.startswith(("duration", "is "))
        for feature in map(Feature.parse, columns)
    ]
    return tuple(compress(columns, is_basic)), np.flatnonzero(is_basic)


def _in_columns(values: np.ndarray, names: list[str], wanted: list[str]) -> np.ndarray:
    if wanted == names:
        return values
    if not names:
        return np.full((len(values), len(wanted)), np.nan, values.dtype)
    place_of = {name: place for place, name in enumerate(names)}
    places = np.array([place_of.get(name, -1) for name in wanted], np.intp)
    chosen: np.ndarray = values.take(places, axis=1)
    chosen[:, places < 0] = np.nan
    return chosen


class _Block(NamedTuple):
    """Values for some rows and columns of `X`."""

    rows: np.ndarray
    names: list[str]
    values: np.ndarray


def spans(known: Known, due: np.ndarray, size: int) -> Iterator[tuple[slice, np.ndarray]]:
    """Cover the positions `due` with windows, newest first. Each comes with the positions it answers for."""
    targets = known.measurements["run_id"].array[known.measurements["role"].array == "target"]
    measured = np.concatenate([[0], np.cumsum(is_in(known.runs["run_id"], targets))])

    def start_for(end: int) -> int:
        return max(_first_position(end, size), int(np.searchsorted(measured, measured[end] - _MOST_MEASURED)))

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


def _first_position(end: int, size: int) -> int:
    """Return where a window of up to `size` runs starts. It moves in strides, so most new runs leave it."""
    stride = size // _STRIDES
    return max(0, -((size - end) // stride) * stride)


def latest_span(history: History, known: Known) -> slice:
    """Return the positions of the window that ends with the newest run."""
    return next(spans(known, np.array([len(known.runs) - 1]), history.config.model.window))[0]


def latest_window(history: History, known: Known, earlier: Window | None = None) -> Window:
    """Load the window that ends with the newest run."""
    return load_window(history, known, latest_span(history, known), earlier)


def bare_window(known: Known, span: slice) -> Window:
    """Return the runs and their targets' measurements, without any feature."""
    runs = known.runs.iloc[span].reset_index(drop=True)
    tools = usual_routes(runs["route"])
    runs["tool"] = pd.array(list(tools.values()), dtype="str").take(places_in(runs["route"], tools))
    if "is_doubtful" in known.measurements:
        doubtful = known.measurements["run_id"][known.measurements["is_doubtful"].eq(True)]
        runs["has_doubtful_input"] = is_in(runs["run_id"], doubtful)
    return Window(runs, [], np.zeros((len(runs), 0)), _measurements_of(runs, known, "target"))


def load_window(history: History, known: Known, span: slice, earlier: Window | None = None) -> Window:
    """Lay out the known runs at some positions.

    An `earlier` window under the same settings changes nothing in the result. The runs that it has in the
    same version and on the same tool are taken from it, which is far quicker than reading them.
    """
    bare = bare_window(known, span)
    runs = bare.runs
    earlier = earlier if earlier and earlier.columns else bare[:0]
    places = places_of_versions(runs, earlier.runs)
    if len(earlier.runs):
        places[runs["tool"].array != earlier.runs["tool"].array[places]] = -1
    copied, unread = np.flatnonzero(places >= 0), np.flatnonzero(places < 0)

    blocks: list[_Block] = []
    shapes: list[_Block] = []
    texts = [earlier.categories.take(places[copied]).set_axis(copied)] if len(copied) else []
    if len(unread):
        unread_runs = runs.iloc[as_indexer(unread)]
        features = history.features(unread_runs)
        texts.append(features.categories.set_axis(unread))
        sensors = history.config.sensors
        is_by_position = sensors.step is not None and sensors.step == sensors.tool
        routes = rows_by_tool(unread_runs) if is_by_position else {"": np.arange(len(unread))}
        for route, rows in routes.items():
            blocks.append(_by_position(_Block(unread[rows], features.names, features.numbers[rows]), route))
            for own, names, values in unpack(
                [features.shapes[row] for row in rows] if features.shapes else []
            ):
                for kind, wanted in zip(
                    (shapes, blocks), _parts_and_gains(names, frozenset(features.unused)), strict=True
                ):
                    block = _Block(unread[rows[own]], list(wanted), values[:, list(wanted.values())])
                    kind.append(_by_position(block, route))
    stored = {name for block in blocks for name in block.names}
    stored |= _given_in(earlier.X, earlier.columns, places[copied]).intersection(earlier.stored_columns)
    categories = _joined(texts, len(runs))
    blocks += [*_category_flags(categories), *_upstream_inputs(runs, known)]

    config = history.config
    derived = [*map(own_column, config.features), *map(nominal_column, targets_with_nominals(config))]
    columns = sorted(stored.union(*(block.names for block in blocks), derived))
    X = _laid_out(columns, blocks, _Block(places, earlier.columns, earlier.X))
    fill_features(config.features, columns, X)
    fill_nominals(config, runs, columns, X)
    given = _given_in(earlier.parts, earlier.part_columns, places[copied])
    part_columns = sorted(given.union(*(block.names for block in shapes)))
    parts = _laid_out(part_columns, shapes, _Block(places, earlier.part_columns, earlier.parts))
    return Window(
        runs,
        columns,
        X,
        bare.measurements,
        categories,
        sorted(stored),
        part_columns,
        parts,
        config.sensors.controls,
    )


def _laid_out(columns: list[str], blocks: list[_Block], earlier: _Block) -> np.ndarray:
    """Put the blocks into one table. Its other rows come from `earlier`, whose `rows` are -1 for none."""
    known = _in_columns(earlier.values, earlier.names, columns)
    place_of = {name: place for place, name in enumerate(columns)}
    places = [np.array([place_of[name] for name in block.names], np.intp) for block in blocks]

    def changes_known_rows(block: _Block, columns: np.ndarray) -> bool:
        is_known = block.rows < len(known)
        before = known[np.ix_(block.rows[is_known], columns)]
        return not np.array_equal(before, block.values[is_known], equal_nan=True)

    begins_alike = np.array_equal(earlier.rows[: len(known)], np.arange(len(known)))
    if begins_alike and not any(map(changes_known_rows, blocks, places)):
        table = tables.extended(known, len(earlier.rows))
    else:
        table = tables.blank(len(earlier.rows), len(columns), known.dtype)
        known.take(earlier.rows, axis=0, out=table, mode="clip")
        table[earlier.rows < 0] = np.nan
    for block, own in zip(blocks, places, strict=True):
        table[np.ix_(block.rows, own)] = block.values
    return table


def _given_in(values: np.ndarray, names: list[str], rows: np.ndarray) -> set[str]:
    """Return the columns of an earlier window in which any of these rows has a number."""
    if len(rows) == len(values) or not names:
        return set(names)
    return set(compress(names, ~np.isnan(values)[rows].all(axis=0)))


@lru_cache(maxsize=256)
def _parts_and_gains(names: tuple[str, ...], unused: frozenset[str]) -> tuple[dict[str, int], dict[str, int]]:
    """Return the places of the parts and of the gains among unpacked shapes, without `unused` sensors."""
    found: tuple[dict[str, int], dict[str, int]] = ({}, {})
    for place, feature in enumerate(map(Feature.parse, names)):
        if feature.sensor not in unused:
            found[feature.statistic == GAIN][feature.name] = place
    return found


def _joined(texts: list[pd.DataFrame], count: int) -> pd.DataFrame:
    """Put together the text columns of some rows and of the others, leaving out those that are blank."""
    if not any(len(part.columns) for part in texts):
        return pd.DataFrame(index=range(count))
    joined = pd.concat(texts).dropna(axis=1, how="all").astype("str")
    return joined.sort_index(ignore_index=True).sort_index(axis=1)


def _category_flags(categories: pd.DataFrame) -> Iterator[_Block]:
    """Yield a column of 0 and 1 for each value of a text column, unless it has too many."""
    for column, values in categories.items():
        if values.nunique() <= _MOST_CATEGORIES:
            flags = pd.get_dummies(values, dtype=float).mask(values.isna(), axis=0)
            feature = Feature.parse(column)
            names = [feature._replace(statistic=f"is {value}".replace("|", "/")).name for value in flags]
            yield _Block(np.arange(len(values)), names, flags.to_numpy())


def _upstream_inputs(runs: pd.DataFrame, known: Known) -> Iterator[_Block]:
    """Yield a column for each value that comes from before this step, and one for its error if it has any."""
    if (known.measurements["role"].array == "input").any():
        for name, inputs in _measurements_of(runs, known, "input").groupby("target"):
            given = inputs.filter(["value", "error"]).dropna(axis=1, how="all")
            values = np.full((len(runs), given.shape[1]), np.nan)
            values[inputs["row"].to_numpy()] = given
            yield _Block(
                np.arange(len(runs)), [own_column(name), error_column(name)][: given.shape[1]], values
            )


def _measurements_of(runs: pd.DataFrame, known: Known, role: str) -> pd.DataFrame:
    """Return the runs' measurements of one role, by ascending `row`."""
    rows = places_in(known.measurements["run_id"], runs["run_id"])
    found = np.flatnonzero((rows >= 0) & (known.measurements["role"].array == role))
    found = found[np.argsort(rows[found], kind="stable")]
    return known.measurements.iloc[as_indexer(found)].assign(row=rows[found])


def _by_position(block: _Block, route: str) -> _Block:
    """Keep the columns that these runs have, with the chambers of `route` renamed to their positions."""
    names = _names_on(route, tuple(block.names))
    places = np.flatnonzero(names.astype(bool) & ~np.isnan(block.values).all(axis=0))
    return _Block(block.rows, names[places].tolist(), block.values.take(places, axis=1))


def by_positions(names: list[str], routes: Iterable[str]) -> list[str]:
    """Return the names that stored features have in a window, where the recipe steps are the chambers."""
    return sorted({renamed for route in routes for name in names if (renamed := _renamed(name, route))})


@lru_cache(maxsize=256)
def _names_on(route: str, names: tuple[str, ...]) -> np.ndarray:
    return np.array([_renamed(name, route) for name in names], object)


@cache
def _renamed(name: str, route: str) -> str | None:
    """Return a feature's name on a route, or None if its chamber is not on it."""
    feature = Feature.parse(name)
    if not route or not feature.step:
        return name
    chambers = route.replace("|", "/").split(SEPARATOR)
    if feature.step not in chambers:
        return None
    return feature._replace(step=f"#{chambers.index(feature.step) + 1}").name
