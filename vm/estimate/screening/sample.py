"""A target's measurements: what is usual among them, and whether the sensors bear out what is not."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from vm.history.window import Window
from vm.learn.arrays import Floats, Ints, Mask
from vm.learn.features.scaling import RobustScaler
from vm.learn.wafers import members

_FEWEST = 5  # in a regime, for its own median to be the norm
_TRIMMED = 10.0  # median deviations; among a few values, one further out would set the scale
_WITNESSES = 5  # the features that follow the target most closely
_ALARM, _ALARM_SHARE = 3.0, 1 / 8  # a witness's least z-score, and its least share of the target's


@dataclass(frozen=True)
class Sample:
    """In process order."""

    rows: Ints  # in the window
    values: Floats
    regime: Ints
    is_released: Mask

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, which: Mask | slice) -> Self:
        return type(self)(self.rows[which], self.values[which], self.regime[which], self.is_released[which])

    def norms(self, regime: Ints) -> tuple[Floats, Floats]:
        """The usual value and its robust standard deviation, for each of `regime`."""
        centres = {
            label: np.median(self.values[rows])
            for label, rows in members(self.regime).items()
            if len(rows) >= _FEWEST
        }
        overall, norm = float(np.median(self.values)), np.full(len(regime), np.nan)
        # A regime with hardly any measurements may have a level of its own, so only size counts against it.
        scale = np.full(len(regime), max(abs(overall) / 2, self._scales(np.zeros(len(self), int))[0]))
        if centres:
            known = self[np.isin(self.regime, list(centres))]
            for label, size in known._scales(known.regime).items():
                norm[regime == label], scale[regime == label] = centres[label], size
        return np.where(np.isnan(norm), overall, norm), scale

    def _scales(self, regime: Ints) -> dict[int, float]:
        """By regime. None is below the gauge's resolution, or a coarse target would lose its rarer values."""
        deviation = np.abs(self.values - _medians(self.values, regime))
        typical = np.maximum(_medians(deviation, regime), np.median(deviation))
        central = np.where(deviation <= _TRIMMED * typical, self.values, np.nan)
        scaler = RobustScaler.fit(central[:, None], regime)
        size = np.abs(scaler.centres[:, 0])
        step = np.diff(np.unique(self.values)).min(initial=np.inf)
        resolution = np.nan_to_num(np.where(size > 0, np.minimum(step, size), step), posinf=1)
        return dict(zip(scaler.regimes.tolist(), np.maximum(scaler.scales[:, 0], resolution), strict=True))


def _medians(values: Floats, regime: Ints) -> Floats:
    """For each value, that of its regime."""
    medians = np.empty(len(values))
    for rows in members(regime).values():
        medians[rows] = np.median(values[rows])
    return medians


def is_borne_out(window: Window, sound: Sample, suspects: Ints, z: Floats, until: int | None = None) -> Mask:
    """For runs whose measurement is `z` out: whether the features that follow the target were far out too.

    What is usual for a feature is learned from the runs before `until`, or up to the last measured one.
    """
    if not window.X.size or len(sound) < 3:
        return np.zeros(len(suspects), dtype=bool)
    until = until or int(np.append(sound.rows, suspects).max()) + 1
    scaler = RobustScaler.fit(window.X[:until], window.regime[:until])
    usual, seen = (
        np.nan_to_num(scaler.transform(window.X[rows], window.regime[rows]))
        for rows in (sound.rows, suspects)
    )
    norm, scale = sound.norms(sound.regime)
    usual, target = usual.clip(-3, 3), ((sound.values - norm) / scale).clip(-3, 3)
    closeness = np.abs(target @ usual) / np.maximum(np.linalg.norm(usual, axis=0), 1e-9)
    witnesses = np.argsort(-closeness.round(6), kind="stable")[:_WITNESSES]
    return np.asarray(np.abs(seen[:, witnesses]).max(axis=1) >= np.maximum(_ALARM, _ALARM_SHARE * np.abs(z)))
