"""Did the unmeasured wafers help? The estimate against the baseline, on the same measurements."""

import json
from dataclasses import dataclass

import numpy as np
import pandas as pd

from vm.config import Config
from vm.history.series import Series
from vm.results.estimates import forecasts, read_estimates
from vm.schemas.results import MODELS
from vm.store import Store

_LIVE_SPAN = pd.Timedelta(days=90)
_FEWEST = 10  # pairs of errors for a verdict


@dataclass(frozen=True)
class Gain:
    """Two methods' errors on the same wafers."""

    count: int
    estimate_mse: float
    baseline_mse: float
    low: float  # the 95% interval of `share`; NaN with too few wafers
    high: float

    @property
    def share(self) -> float:
        """How much of the baseline's MSE the estimate takes off."""
        return 1 - self.estimate_mse / self.baseline_mse if self.baseline_mse else 0.0

    @property
    def verdict(self) -> str:
        return "helps" if self.low > 0 else "hurts" if self.high < 0 else "no clear difference"


@dataclass(frozen=True)
class Comparison:
    """For one target: the newest model's record, and the two kinds of evidence on it."""

    target: str
    model: pd.Series | None  # its MODELS row
    held_out: Gain | None  # latest estimates of measured runs, each made without its own measurement
    live: Gain | None  # first estimates, against the measurements that came afterwards
    coverage: float  # of the live intervals, or else the held-out ones

    @property
    def weights(self) -> dict[str, float]:
        return {} if self.model is None else dict(json.loads(self.model["weights"]))

    @property
    def serves_baseline(self) -> bool:
        return self.weights.get("baseline") == 1


def gain(measured: pd.Series, estimate: pd.Series, baseline: pd.Series) -> Gain:
    """Compare wafers given in process order. Resampling whole blocks respects that neighbours err alike."""
    errors = np.array([estimate - measured, baseline - measured], dtype=float) ** 2
    count = errors.shape[1]
    low = high = np.nan
    if count >= _FEWEST and errors[1].any():
        length = round(count ** (1 / 3))
        blocks = sum(np.roll(errors, -offset, axis=1) for offset in range(length))
        starts = np.random.default_rng(0).integers(count, size=(1000, -(-count // length)))
        ours, theirs = np.asarray(blocks)[:, starts].sum(axis=2)
        low, high = np.quantile(1 - ours / np.maximum(theirs, 1e-300), [0.025, 0.975])
    return Gain(count, float(errors[0].mean()), float(errors[1].mean()), float(low), float(high))


def gain_of(rows: pd.DataFrame) -> Gain | None:
    return gain(rows["measured"], rows["estimate"], rows["baseline"]) if len(rows) else None


def newest_models(store: Store, series: Series) -> pd.DataFrame:
    """The MODELS row of each target's current model, indexed by target."""
    models = store.read(MODELS, series=series.name).sort_values(["last_run_at", "known_at"])
    return models.drop_duplicates("target", keep="last").set_index("target")


def comparisons(config: Config, store: Store, series: Series) -> list[Comparison]:
    """One for each target, over the newest model's training window; live error over 90 days at most."""
    models = newest_models(store, series)
    since = models["first_run_at"].min() if len(models) else None
    latest = read_estimates(store, series=series, since=since).dropna(subset=["measured", "estimate"])
    live = forecasts(read_estimates(store, first=True, series=series, since=since))
    live = live[live["started_at"] >= live["started_at"].max() - _LIVE_SPAN]
    found = []
    for target in config.metrology.all_targets:
        held_out, own = latest[latest["target"] == target], live[live["target"] == target]
        bounded = (own if len(own) else held_out).dropna(subset="lower")
        coverage = bounded["measured"].between(bounded["lower"], bounded["upper"]).mean()
        model = models.loc[target] if target in models.index else None
        found.append(Comparison(target, model, gain_of(held_out), gain_of(own), float(coverage)))
    return found
