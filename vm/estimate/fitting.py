"""A model with its record: when one is fitted, and how a window is put to it."""

import hashlib
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
import pandas as pd

from vm.config import Config
from vm.config.settings import settings_of
from vm.errors import ConfigError
from vm.estimate.columns import informative_categories, informative_columns, informative_parts
from vm.estimate.maps import MapModel
from vm.history.features import (
    DURATION,
    check_features,
    check_named_sensors,
    error_column,
    nominal_column,
    own_column,
)
from vm.history.recipes import revised_contexts, revised_steps
from vm.history.window import Window, by_positions
from vm.learn.arrays import Floats, Ints, Mask, Singles
from vm.learn.gp.process import Process
from vm.learn.link import APART
from vm.learn.model import PARTS, Model, Posterior, Prediction, fit_model
from vm.learn.wafers import Columns, Wafers, code
from vm.maps.basis import SpatialBasis
from vm.schemas.inputs import RUNS
from vm.schemas.names import Feature, matches
from vm.schemas.shapes import GAIN, share_of
from vm.schemas.shapes import PARTS as SHAPE_PARTS
from vm.schemas.table import ticks_of
from vm.store import Store

GROWTH = 1.2  # a refit is due when the measurements have grown by this factor
_OLDEST = pd.Timedelta(days=7)


@dataclass(frozen=True)
class Fitted:
    """A model, and what it was fitted on."""

    name: str
    model: Model
    columns: list[str]
    parts: list[str]  # of the traces' shapes; the model takes them after the columns
    categories: list[str]
    fitted_at: str
    settings: str
    regimes: dict[int, int]  # the number of runs in each
    measured: Ints  # the names of the measured wafers
    values: Floats
    still_controls: dict[str, list[float]]  # the columns of controls that had not moved, and their values
    revised_steps: dict[str, bool]  # a recipe is another context once these have come or gone
    step_inputs: dict[str, int]  # how many measured wafers had each input from an upstream step
    map_basis: str = ""  # where there are sites; as the store keeps it
    map_processes: tuple[Process, ...] = ()

    @cached_property
    def map_model(self) -> MapModel | None:
        return MapModel(SpatialBasis.loads(self.map_basis), self.map_processes) if self.map_basis else None

    def with_maps(self, posterior: Posterior, runs: pd.DataFrame, maps: pd.DataFrame, y: Floats) -> Self:
        """Return the model, having also learned the shape of the measured `maps`, if there are any."""
        if maps.empty:
            return self
        found = MapModel.fit(posterior, runs, maps, y)
        return replace(self, map_basis=found.basis.dumps(), map_processes=found.processes)

    @classmethod
    def fit(
        cls, config: Config, window: Window, target: str, y: Floats, cutoff: pd.Timestamp, era: Ints
    ) -> tuple[Self, Posterior]:
        """Learn a model from the window, and return it with its posterior there."""
        columns = informative_columns(window)
        columns += {nominal_column(target)}.intersection(window.columns).difference(columns)
        categories = informative_categories(window)
        parts = informative_parts(window)
        steps = revised_steps(window)
        wafers = as_wafers(window, columns, era, categories, parts, steps)
        is_measured = ~np.isnan(y)
        names = [*columns, *parts]
        described = _described(config, target, names)
        posterior = fit_model(wafers, y, described, configured_views(config, names))
        identity = [target, cutoff.isoformat(), str(window.runs["started_at"].iloc[0]), settings_of(config)]
        digest = hashlib.sha256(json.dumps(identity).encode() + y.tobytes()).hexdigest()[:8]
        fitted = cls(
            name=f"{cutoff:%Y%m%dT%H%M}-{digest}",
            model=posterior.model,
            columns=columns,
            parts=parts,
            categories=categories,
            fitted_at=cutoff.isoformat(),
            settings=settings_of(config),
            regimes=pd.Series(wafers.regime).value_counts().to_dict(),
            measured=wafers.name[is_measured],
            values=y[is_measured],
            still_controls=_still_controls(wafers, described, names),
            step_inputs=_count_step_inputs(config, window, y),
            revised_steps=steps,
        )
        return fitted, posterior

    def wafers(self, window: Window, era: Ints | None = None) -> Wafers:
        """Return the window as this model takes it."""
        return as_wafers(window, self.columns, era, self.categories, self.parts, self.revised_steps)

    def is_due(self, config: Config, wafers: Wafers, y: Floats, cutoff: pd.Timestamp) -> bool:
        """Return whether the weights should be learned afresh. Measurements count at once in any case."""
        places = pd.Index(self.measured).get_indexer(wafers.name)
        learned = self.values[places]
        was_learned = places >= 0
        runs = dict(zip(*np.unique(wafers.regime, return_counts=True), strict=True))
        now, then = (Counter(wafers.regime[rows].tolist()) for rows in (~np.isnan(y), was_learned))
        return bool(
            self.settings != settings_of(config)
            or abs(cutoff - pd.Timestamp(self.fitted_at)) >= _OLDEST  # the clock may have been ahead
            or np.count_nonzero(~np.isnan(y) & ~was_learned) >= (GROWTH - 1) * len(self.measured)
            or (learned != y)[was_learned].any()  # corrected, excluded or found gross since
            or any(count > 2 * then[regime] for regime, count in now.items())  # its level and scale are new
            or self._has_new_level(y[~np.isnan(y) & ~was_learned])
            or any(count > 3 * self.regimes.get(regime, 0) for regime, count in runs.items())
        )

    def lacks_inputs(self, config: Config, window: Window, y: Floats) -> bool:
        """Return whether an upstream step has since given inputs for many more of the measured wafers."""
        counts = _count_step_inputs(config, window, y)
        return any(count > GROWTH * self.step_inputs.get(name, 0) for name, count in counts.items())

    def _has_new_level(self, values: Floats) -> bool:
        """Return whether a new product may differ so much that effects should scale with the level."""
        lowest, highest = self.values.min(), self.values.max()
        is_beyond = (values * APART < lowest) | (values > highest * APART)
        return bool(
            is_beyond.any() and 0 < highest < lowest * APART**2 and not self.model.link.is_proportional
        )

    def is_unlearned(self, wafers: Wafers, y: Floats) -> Mask:
        """Mark the wafers of each regime whose measurements all came after the fit."""
        regimes = wafers.regime[~np.isnan(y)]
        was_learned = np.isin(wafers.name[~np.isnan(y)], self.measured)
        return np.isin(wafers.regime, np.setdiff1d(regimes, regimes[was_learned]))

    def has_new_move(self, window: Window) -> Mask:
        """Mark the runs in which a control has a new value, although it had never moved at the fit."""
        is_new = np.zeros(len(window.runs), bool)
        for name, known in self.still_controls.items():
            values = window.matrix([name])[:, 0]
            is_new |= ~np.isnan(values) & ~np.isin(values, known)
        return is_new

    def record(self, window: Window, y: Floats, held_out: Prediction, sample: Prediction) -> dict[str, Any]:
        """Return the model's row in the store, but for its target. `sample` predicts any of the wafers."""
        truth = y[~np.isnan(y)]
        sensors = sensors_of(self.columns)
        effect_sizes = pd.DataFrame(self.by_sensor(sample.effects)).std().fillna(0)
        shares = (effect_sizes / (effect_sizes.sum() or 1)).nlargest(20)
        return {
            "model": self.name,
            "known_at": pd.Timestamp(self.fitted_at),
            "first_run_at": window.runs["started_at"].iloc[0],
            "last_run_at": window.runs["started_at"].iloc[-1],
            "runs": len(y),
            "measurements": len(truth),
            "pseudo_labels": self.model.pseudo_labels,
            "estimate_mse": np.mean((held_out.estimate - truth) ** 2),
            "baseline_mse": np.mean((held_out.baseline - truth) ** 2),
            "weights": json.dumps(dict(zip(PARTS, self.model.weights.round(3).tolist(), strict=True))),
            "views": json.dumps([sorted(set(sensors[view])) for view in self.model.views]),
            "counters": json.dumps(list(sensors[self.model.counters])),
            "drivers": json.dumps(shares[shares > 0].round(3).to_dict()),
            "settings": self.settings,
            "constants": json.dumps(asdict(self.model.settings)),
        }

    def is_reset(self, posterior: Posterior) -> dict[str, Mask]:
        """Mark the resets of each long-lived wear counter. Other parts are replaced as a matter of course."""
        sensors = sensors_of(self.columns)
        return {sensors[column]: rows for column, rows in posterior.overhauls().items()}

    def by_sensor(self, effects: Floats) -> dict[str, Floats]:
        """Sum the effects of each sensor's features. A part of a trace stands by itself."""
        names, which = np.unique(self.drivers, return_inverse=True)
        return dict(zip(names, (effects @ np.eye(len(names))[which]).T, strict=True))

    @cached_property
    def drivers(self) -> np.ndarray:
        """The name of each of the model's effects, such as `pressure` or `pressure[etch 44-50%]`."""
        parts = (
            f"{sensor}[{f'{step} {share_of(part)}'.strip()}]"
            for sensor, step, part in map(Feature.parse, self.parts)
        )
        return np.array([*sensors_of(self.columns), *parts], dtype=object)[self.model.features]

    def changed_sensors(self, prediction: Prediction) -> tuple[np.ndarray, Singles]:
        """Return the sensor behind each of the model's features, and what the other sensors taught it."""
        return sensors_of([*self.columns, *self.parts])[self.model.graph.mapping.origins], prediction.taught


def _described(config: Config, target: str, names: list[str]) -> Columns:
    features = [Feature.parse(name) for name in names]
    traces = code([feature._replace(statistic="").name for feature in features])
    is_level = np.array([feature.is_level or feature.statistic == GAIN for feature in features])
    is_control = np.array([matches(sensor, config.sensors.controls) for sensor in sensors_of(names)])
    is_setting = is_control & (is_level | np.array([not feature.sensor for feature in features]))
    uncertain = [(own_column(name), error_column(name)) for name in config.step_input_names]
    return Columns(
        sensor=code(sensors_of(names)),
        is_level=is_level,
        trace=np.where([feature.statistic in SHAPE_PARTS for feature in features], traces, 0),
        is_linear=is_setting
        | np.isin(names, [own_column(name) for name in (*config.features, *config.step_input_names)]),
        errors={
            names.index(value): names.index(error)
            for value, error in uncertain
            if {value, error} <= set(names)
        },
        is_control=is_control,
        nominal=names.index(nominal_column(target)) if nominal_column(target) in names else None,
    )


def _count_step_inputs(config: Config, window: Window, y: Floats) -> dict[str, int]:
    """Count the measured wafers that have each input from an upstream step."""
    return {
        name: int(np.count_nonzero(~np.isnan(window.matrix([own_column(name)])[:, 0] + y)))
        for name in config.step_input_names
    }


def _still_controls(wafers: Wafers, columns: Columns, names: list[str]) -> dict[str, list[float]]:
    """Return the values of each control that is constant in every regime, so that its effect is unknown."""
    still = {}
    for column in np.flatnonzero(columns.is_control & columns.is_linear):
        values = pd.Series(wafers.X[:, column])
        if values.groupby(wafers.regime).nunique().max() <= 1:
            still[names[column]] = values.dropna().unique().tolist()
    return still


def as_wafers(
    window: Window,
    columns: list[str],
    era: Ints | None = None,
    categories: Sequence[str] = (),
    parts: Sequence[str] = (),
    steps: Mapping[str, bool] | None = None,
) -> Wafers:
    """Return the window's runs as models take them, with these columns, text columns and revised steps."""
    runs = window.runs
    seconds = ticks_of(runs["started_at"]) / 1e6
    labels = {"tool": runs["tool"], "context": revised_contexts(window, steps or {}), "lot": runs["lot"]}
    codes = None
    if categories:
        texts = window.categories.reindex(index=runs.index, columns=categories).astype("str").fillna("")
        codes = code(texts.to_numpy().ravel()).reshape(texts.shape)
    return Wafers.of(window.matrix(columns, parts), seconds, codes, name=runs["run_id"], era=era, **labels)


def sensors_of(columns: list[str]) -> np.ndarray:
    """Return the name of the sensor behind each column."""
    return _sensors_of(tuple(columns))


@lru_cache(maxsize=64)
def _sensors_of(columns: tuple[str, ...]) -> np.ndarray:
    return np.array([Feature.parse(name).sensor or DURATION for name in columns], dtype=object)


def configured_views(config: Config, columns: list[str]) -> list[Ints] | None:
    """Return the columns of each configured view, or None if fewer than two have any."""
    labels = [_view_of(config, sensor) for sensor in sensors_of(columns)]
    views = [np.flatnonzero([label == name for label in labels]) for name in (*config.views, None)]
    views = [view for view in views if len(view)]
    return views if len(views) > 1 else None


def check_sensor_names(config: Config, store: Store) -> None:
    """Refuse a view, a feature, a control or a nominal that names no sensor of any stored run."""
    names_any = config.views or config.features or config.sensors.controls or config.metrology.nominal
    if not (names_any or config.upstream_steps) or not len(runs := store.read(RUNS)):
        return
    unused = store.state.get("ingest", {}).get("unused_sensors", ())
    columns = [name for name in runs if name not in RUNS.columns and Feature.parse(name).sensor not in unused]
    if config.sensors.step is not None and config.sensors.step == config.sensors.tool:
        columns = by_positions(columns, runs["route"].unique())
    columns += [own_column(name) for source in config.upstream for name in source.all_names]
    for name in sorted(set(config.step_input_names).intersection(sensors_of(columns))):
        raise ConfigError(f"upstream.inputs: a sensor is also called {name!r}. Add it to sensors.ignore.")
    columns += map(own_column, config.step_input_names)
    check_features(config.features, columns)
    check_named_sensors(config, columns)
    sensors = {*sensors_of(columns), *config.features}
    for name in sorted(config.views.keys() - {_view_of(config, sensor) for sensor in sensors}):
        raise ConfigError(
            f"views.{name}: matches no sensor that an earlier view left; `vm validate` lists them."
        )


def _view_of(config: Config, sensor: str) -> str | None:
    """Return the first view that names the sensor."""
    for view, patterns in config.views.items():
        if matches(sensor, patterns):
            return view
    return None
