"""What the page needs to draw any wafer's map, and each regime's radial profile."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from vm.config import Config
from vm.history.limits import regime_in_words, spec_limits
from vm.maps.basis import SpatialBasis
from vm.maps.coding import is_planned, regimes_of
from vm.results.maps import measured_sites, radial_profile, read_bases, site_estimates
from vm.schemas.names import all_shown
from vm.schemas.sites import positions
from vm.store import Store

__all__ = ["Maps"]

_MOST_MAPPED, _MOST_PROFILED = 5000, 1000  # the newest runs
_MOST_REGIMES = 6


@dataclass(frozen=True)
class Maps:
    """These are one target's wafer maps. The page computes the sites from the scores, to stay small."""

    data: dict[str, Any]

    @classmethod
    def read(cls, config: Config, store: Store, target: str, estimates: pd.DataFrame) -> Self | None:
        """Read a target's maps from its latest `estimates`, in process order. Return None if it has none."""
        if not config.metrology.site or target not in config.metrology.targets:
            return None
        rows = estimates.assign(number=range(len(estimates))).tail(_MOST_MAPPED).reset_index(drop=True)
        if not (bases := read_bases(store, rows["model"])):
            return None
        readings = measured_sites(config, store, rows)
        sites = pd.Index(sorted({site for basis in bases.values() for site in basis.sites}))
        mapped = rows[rows["model"].isin(list(bases))]
        shapes = mapped.groupby(["model", "tool", "context"], sort=False)
        measured = readings.pivot(index="row", columns="site", values="measured").reindex(columns=sites)
        where = positions(sites.to_series(), config.metrology.site)
        data = {
            "sites": all_shown(sites.to_series()).tolist(),
            **({name: where[name].tolist() for name in "xy"} if where.notna().all(axis=None) else {}),
            "shapes": [_shape(config, target, bases[key[0]], part[:1], sites) for key, part in shapes],
            "wafers": {
                row.number: [shape, row.estimate, *_json_lists(np.array(row.map.split(), float))]
                for shape, row in zip(shapes.ngroup().tolist(), mapped.itertuples(), strict=True)
            },
            "measured": dict(
                zip(rows["number"][measured.index].tolist(), _json_lists(measured), strict=True)
            ),
            "profiles": _profiles(config, store, mapped.tail(_MOST_PROFILED)),
        }
        return cls(data)


def _shape(
    config: Config, target: str, basis: SpatialBasis, run: pd.DataFrame, sites: pd.Index
) -> dict[str, Any]:
    """Return the terms of one regime's map, `offset + gain * mean + scores @ loadings`.

    The offset is null at the sites that are not in this regime's site plan.
    """
    regime = regimes_of(run).repeat(2)
    no_scores = np.zeros((2, len(basis.loadings)))
    offset, at_one = basis.compose(np.array([0.0, 1.0]), no_scores, regime)
    planned = np.where(is_planned(basis, run["context"])[0], offset, np.nan)
    vectors = np.vstack([planned, at_one - offset, basis.noise, basis.loadings])
    offsets, gain, noise, *loadings = _json_lists(
        pd.DataFrame(vectors, columns=basis.sites).reindex(columns=sites)
    )
    limits = _json_lists(np.ravel(spec_limits(config, target, run, of_sites=True)))
    return {"offset": offsets, "gain": gain, "noise": noise, "loadings": loadings, "limits": limits}


def _profiles(config: Config, store: Store, rows: pd.DataFrame) -> list[dict[str, Any]]:
    """Return the radial profiles of the busiest regimes: how far each ring lies from its wafer's mean."""
    rings = radial_profile(config, site_estimates(config, store, rows))
    wafers = rows.iloc[rings["row"]].set_axis(rings.index)
    offsets = rings[["estimate", "measured"]] - wafers[["estimate", "measured"]]
    regimes = offsets.assign(radius=rings["radius"]).groupby([wafers["tool"], wafers["context"]])
    return [
        {"name": regime_in_words(config, *regime) or "All wafers"}
        | {
            name: _json_lists(values)
            for name, values in part.groupby("radius", as_index=False).mean().items()
        }
        for regime, part in sorted(regimes, key=lambda pair: -len(pair[1]))[:_MOST_REGIMES]
    ]


def _json_lists(values: Any) -> Any:
    """Convert an array to nested lists, with None for what is not finite."""
    numbers = np.asarray(values, float)
    return np.where(np.isfinite(numbers), numbers, np.array(None)).tolist()
