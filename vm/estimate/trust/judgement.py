"""Runs every check, and puts what they find into each wafer's `trust` and `reason`."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from vm.estimate.changes import Change, eras
from vm.estimate.trust import sensors
from vm.estimate.trust.experience import Experience
from vm.estimate.trust.fdc import fault_severity
from vm.estimate.trust.flags import TrustFlag, naming
from vm.estimate.trust.levels import SensorLevels
from vm.history.sampling import blind_spots, is_overdue
from vm.history.window import Window
from vm.learn.arrays import Floats, Ints, Mask
from vm.schemas.results import GAUGE_CHANGE, change_in_words

_TO_RECOVER = {"maintenance": 1, "counter-reset": 1, "shift": 5}  # measurements
_FEWEST_MEASURED = 8  # for their range to mean anything
_VOUCHERS = 2  # measured cases of a condition, after which the held-out errors include its like
_GRAVE = 10.0  # times its control limit; such a fault lowers the trust, however many measured wafers had one


def judge(
    window: Window,
    screened: pd.DataFrame,
    asked: Ints,
    estimate: pd.Series,
    flags: Sequence[TrustFlag],
    changes: Sequence[Change] = (),
) -> pd.DataFrame:
    """`trust`, `reason` and `was_measured` for each asked run. `flags` are those that the model raised."""
    usable = screened[screened["reason"] == ""]
    is_measured, levels = np.isin(np.arange(len(window.runs)), usable["row"]), SensorLevels.of(window)
    flags = [
        *flags,
        *_sensor_flags(levels, window.runs["samples"], is_measured, asked),
        *(TrustFlag(spot.is_within[asked], spot.reason) for spot in blind_spots(window.runs, is_measured)),
        *_stale_flags(window, screened, asked),
        *_change_flags(window.runs, changes, is_measured, asked),
    ]
    reasons, is_low = [list[str]() for _ in asked], np.zeros(len(asked), dtype=bool)
    for is_raised, reason, is_harmless in flags:
        rows = np.flatnonzero(is_raised)
        for row, text in zip(rows, [reason] * len(rows) if isinstance(reason, str) else reason, strict=True):
            reasons[row].append(text)
        is_low |= is_raised & np.logical_not(is_harmless)
    return pd.DataFrame(
        {
            "trust": np.select([estimate.isna(), is_low], ["none", "low"], "ok"),
            "reason": ["; ".join(texts) for texts in reasons],
            "was_measured": np.isin(asked, screened["row"]),
        }
    )


def _sensor_flags(
    levels: SensorLevels, samples: pd.Series, is_measured: Mask, asked: Ints
) -> Iterator[TrustFlag]:
    def is_vouched_for(severity: Floats | Mask) -> Mask:
        """Whether enough measured wafers were as bad."""
        seen = np.sort(np.append(severity[is_measured], np.zeros(_VOUCHERS)))
        return np.asarray(severity[asked] <= seen[-_VOUCHERS])

    faults, has_moved = fault_severity(levels, int(asked.min())), sensors.has_moved(levels)[asked]
    worst = faults.max(axis=1, initial=0)
    is_harmless = is_vouched_for(worst) & (worst[asked] < _GRAVE)
    yield naming("tool fault", faults[asked] * ~has_moved, levels.sensors, is_harmless)
    yield naming("set point moved", has_moved, levels.sensors)
    if is_measured.sum() >= _FEWEST_MEASURED:
        experience = Experience.fit(levels.values[is_measured], levels.regime[is_measured], levels.is_counter)
        severity = experience.severity(levels.values[asked], levels.regime[asked])
        yield naming("outside experience", severity * ~has_moved, levels.sensors)

    is_incomplete = sensors.is_incomplete(levels, samples)
    yield TrustFlag(is_incomplete[asked], "incomplete trace")
    lapses = {
        "no reading from": sensors.is_missing(levels) & ~is_incomplete[:, None],
        "stuck": sensors.is_stuck(levels),
    }
    for lapse, is_lapsed in lapses.items():
        is_over = ~sensors.is_ongoing(levels, is_lapsed)[asked].any(axis=1)
        yield naming(
            lapse,
            is_lapsed[asked],
            levels.sensors,
            is_over & is_vouched_for(is_lapsed.max(axis=1, initial=0)),
        )


def _stale_flags(window: Window, screened: pd.DataFrame, asked: Ints) -> Iterator[TrustFlag]:
    """Where the model has gone without news of the tool."""
    yield TrustFlag(is_overdue(window.runs, screened)[asked], "too long since a measurement on this tool")
    is_held = pd.Series(np.nan, index=window.runs.index)
    is_held[screened["row"].to_numpy()] = screened["reason"].str.startswith(GAUGE_CHANGE).to_numpy(float)
    follows_held = is_held.groupby(window.runs["tool"]).ffill().to_numpy() == 1
    yield TrustFlag(follows_held[asked], "the latest measurements are set aside: another unit or gauge")


def _change_flags(
    runs: pd.DataFrame, changes: Sequence[Change], is_measured: Mask, asked: Ints
) -> Iterator[TrustFlag]:
    era = eras(runs, changes)
    since = (pd.Series(is_measured).groupby(era).transform("sum").to_numpy() - is_measured)[asked]
    measured_after = Counter(
        (changes[n].kind, changes[n].subject) for n in np.unique(era[is_measured]) if n >= 0
    )
    for number in np.unique(era[asked]):
        if number >= 0:
            kind, _, subject, _ = changes[number]
            # Once two new parts have been measured, the held-out errors include what a new one does.
            if kind != "counter-reset" or measured_after[kind, subject] < _VOUCHERS:
                is_early = (era[asked] == number) & (since < _TO_RECOVER[kind])
                yield TrustFlag(is_early, f"too few measurements since {change_in_words(kind, subject)}")
