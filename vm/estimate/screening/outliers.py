"""Tells a gross measurement, which nothing bears out, from a real excursion."""

from collections.abc import Callable

import numpy as np

from vm.estimate.screening.sample import Sample, is_borne_out
from vm.history.window import Window
from vm.learn.arrays import Floats, Ints

_SUSPECT = 8.0  # robust standard deviations
ABSURD = 100.0  # so far out that a few bad readings in a row do not excuse each other
LASTING = 5  # measurements in a row that are no outliers, however far out


def gross_outliers(sample: Sample, sensors: Callable[[], Window]) -> dict[int, str]:
    """The reason for each, by its run's row."""
    if len(sample) < 3:
        return {}
    norm, scale = sample.norms(sample.regime)
    z = (sample.values - norm) / scale
    is_suspect = (np.abs(z) > _SUSPECT) & ~sample.is_released
    suspects = np.flatnonzero(is_suspect)
    lonely = suspects[[not _neighbours_agree(z, sample.regime, i) for i in suspects.tolist()]]
    is_gross = np.abs(z[lonely]) > ABSURD
    if not is_gross.all():
        is_gross |= ~is_borne_out(sensors(), sample[~is_suspect], sample.rows[lonely], z[lonely])
    return {
        int(sample.rows[i]): (
            f"Gross: {sample.values[i]:.6g} lies {abs(z[i]):,.0f} standard deviations from the usual "
            f"{norm[i]:.6g}, and neither the sensors nor the neighbouring measurements bear it out. "
            "If it is real, run `vm release`."
        )
        for i in lonely[is_gross]
    }


def _neighbours_agree(z: Floats, regime: Ints, suspect: int) -> bool:
    peers = np.flatnonzero(regime == regime[suspect])
    ratio, place = z[peers] / z[suspect], np.searchsorted(peers, suspect)
    is_alike = (ratio > 1 / 3) & (ratio < 3)
    stretch = np.cumsum(~is_alike)
    streak = np.count_nonzero(is_alike & (stretch == stretch[place]))
    return bool(streak >= (LASTING if abs(z[suspect]) > ABSURD else 2))
