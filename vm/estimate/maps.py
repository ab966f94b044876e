"""Every site of every wafer: its mean is the target's estimate, and each spatial component has a process."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from vm.config import Config
from vm.history.limits import SpecLimits, spec_limits
from vm.learn.arrays import Floats, Ints
from vm.learn.calibration import Calibration
from vm.learn.folds import find_groups
from vm.learn.gp.levels import Levels
from vm.learn.gp.likelihood import fit_process
from vm.learn.gp.posterior import ProcessPosteriors
from vm.learn.gp.process import Process
from vm.learn.model import FEWEST_MEASUREMENTS, Posterior
from vm.learn.threads import without_library_threads
from vm.maps.basis import SpatialBasis
from vm.maps.coding import MapScores, is_planned, regimes_of

_MOST_SITES = 1000
_RECENT = 100  # measured maps, whose errors set the intervals and the risks
_CHUNK = 200  # wafers, each of which meets every error at every site


def measured_maps(screened: pd.DataFrame, sites: pd.DataFrame | None) -> pd.DataFrame:
    """Return the usable measurements' readings, indexed by run row, with a column for each recurring site."""
    if sites is None:
        return pd.DataFrame()
    readings = screened.loc[screened["reason"] == "", ["measurement_id", "row", "gauge_offset"]].merge(sites)
    readings["value"] -= readings["gauge_offset"]
    counts = readings["site"].value_counts().head(_MOST_SITES)
    readings = readings[readings["site"].isin(counts.index[counts > 1])]
    maps = readings.pivot(index="row", columns="site", values="value")
    return maps if len(maps) >= FEWEST_MEASUREMENTS and maps.shape[1] > 1 else pd.DataFrame()


@dataclass(frozen=True)
class MapModel:
    """A model of the sites. Like the target's, it takes in new measurements without learning again."""

    basis: SpatialBasis
    processes: tuple[Process, ...]  # of the components

    @classmethod
    @without_library_threads
    def fit(cls, posterior: Posterior, runs: pd.DataFrame, maps: pd.DataFrame, y: Floats) -> Self:
        """Learn the spatial basis, and a process for each of its components."""
        rows = maps.index.to_numpy()
        regimes = regimes_of(runs.iloc[rows])
        basis = SpatialBasis.fit(maps, y[rows], regimes)
        inputs = posterior.inputs(rows)
        mapping = posterior.model.graph.mapping
        relevance = np.ones(inputs.layers.shape[3])
        variances = dict.fromkeys(posterior.model.graph.kernels, mapping.settings.context_variance)
        processes = []
        for scores in basis.project(maps.to_numpy(), y[rows], regimes).T:
            levels = Levels.fit(scores, inputs.labels["regime"])
            settings = mapping.layer_kinds, variances, mapping.settings
            processes.append(fit_process(inputs, scores, levels, relevance, *settings)[0])
        return cls(basis, tuple(processes))

    @without_library_threads
    def scores(self, posterior: Posterior, known: Ints, values: Floats, rows: Ints) -> tuple[Floats, Floats]:
        """Return means and stds at the ascending `rows`, given the `values` at `known`, each held out."""
        moments = np.empty((2, len(rows), len(self.processes)))
        places = np.searchsorted(rows, known)
        if self.processes:
            inputs = posterior.inputs(rows)
            kernels = posterior.model.graph.kernels
            groups = find_groups(posterior.wafers, np.isin(np.arange(len(posterior)), known))
            is_new = ~np.isin(rows, known)
            for number, process in enumerate(self.processes):
                given = ProcessPosteriors(
                    [process], kernels, inputs[places], values[:, number], np.ones(len(known))
                )
                moments[:, is_new, number] = given.predict(inputs[is_new])[:2, 0]
                moments[:, places, number] = given.held_out(groups)[:2, 0]
        return moments[0], np.sqrt(moments[1])


def lacks_sites(model: MapModel | None, maps: pd.DataFrame) -> bool:
    """Return whether a site has come into use since the fit."""
    return not set(maps.columns) <= set(model.basis.sites if model else ())


def estimate_maps(
    config: Config,
    target: str,
    model: MapModel,
    posterior: Posterior,
    maps: pd.DataFrame,
    runs: pd.DataFrame,
) -> pd.DataFrame:
    """Return `map` and `site_out_of_spec` for `runs`, which include the measured ones.

    They are indexed by their ascending rows, and have the `measured` mean, its `estimate` and its `std`.
    """
    basis = model.basis
    rows = runs.index.to_numpy()
    known = maps.index.to_numpy()
    regimes = regimes_of(runs)
    places = np.searchsorted(rows, known)
    readings = maps.reindex(columns=basis.sites).to_numpy()
    means = runs["measured"].to_numpy()[places]
    values = basis.project(readings, means, regimes[places])
    scores, stds = model.scores(posterior, known, values, rows)
    estimates = basis.compose(runs["estimate"].to_numpy(), scores, regimes)
    std = basis.std(runs["std"].to_numpy(), stds)
    regime = posterior.wafers.regime[rows]

    # The basis has seen the measured maps, so what it leaves of them is less than it would of others.
    leverage = min((len(basis.regimes) + 1 + len(basis.loadings)) / len(known), 1 / 2)
    left = readings - basis.compose(means, values, regimes[places])
    errors = ((readings - estimates[places] + left * leverage / (1 - leverage)) / std[places])[-_RECENT:]
    is_read = ~np.isnan(errors)
    of_errors = regime[places][-_RECENT:]
    calibration = Calibration.fit(errors[is_read], np.repeat(of_errors, is_read.sum(axis=1)))
    # A wafer's sites err together, so it is the wafers that must be enough for the coverage.
    coverage = config.model.coverage
    ones = np.ones(len(rows))
    factor = calibration.half_width(ones, regime, coverage + (1 - coverage) / len(errors) ** 0.5)
    if round((len(known) + 1) * coverage, 9) > len(known):
        factor[:] = np.nan

    risk = np.full(len(rows), np.nan)
    limits = spec_limits(config, target, runs, of_sites=True)
    if (is_told := limits.is_set & ~np.isnan(factor)).any():
        units = np.maximum(calibration.std(ones, regime), 1e-6)[:, None]  # a constant target has no errors
        estimates[~is_planned(basis, runs["context"])] = np.nan
        draws = _completed(errors / units[places][-_RECENT:])
        risk[is_told] = any_site_risk(estimates, std * units, draws, limits)[is_told]
    texts = MapScores(scores, stds, runs["std"].to_numpy(), factor).dumps()
    return pd.DataFrame({"map": texts, "site_out_of_spec": risk}, runs.index)


def any_site_risk(estimates: Floats, std: Floats, errors: Floats, limits: SpecLimits) -> Floats:
    """Return the share of past maps of `errors`, with either sign, that would carry some site past a limit.

    Whole maps keep the correlation among the sites, on which this chance depends.
    """
    draws = np.vstack([errors, -errors]).astype(np.float32)
    counts = np.zeros(len(estimates))
    margins = ((limit[:, None] - estimates) / std for limit in limits)
    below, above = (margin.clip(-1e30, 1e30).astype(np.float32) for margin in margins)
    reach = draws.max(axis=0)
    near = np.flatnonzero(((above < reach) | (below > -reach)).any(axis=1))
    for rows in np.array_split(near, len(near) // _CHUNK + 1):
        counts[rows] = ((draws > above[rows, None]) | (draws < below[rows, None])).any(axis=2).sum(axis=1)
    return np.asarray((counts + 0.5) / (len(draws) + 1))


def _completed(errors: Floats) -> Floats:
    """Fill in a site that was not read with the mean error of its wafer's other sites."""
    return np.where(np.isnan(errors), np.nanmean(errors, axis=1, keepdims=True), errors)
