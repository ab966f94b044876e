"""Runs every check, and puts what they find into each wafer's `trust` and `reason`."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from vm.estimate.changes import Change, eras
from vm.estimate.memo import remembered
from vm.estimate.trust import sensors
from vm.estimate.trust.experience import Experience
from vm.estimate.trust.fdc import FaultDetector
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

_experience = remembered(Experience.fit)


def judge(
    window: Window,
    screened: pd.DataFrame,
    asked: Ints,
    estimate: pd.Series,
    flags: Sequence[TrustFlag],
    changes: Sequence[Change] = (),
) -> pd.DataFrame:
    """`trust`, `reason` and `was_measured` for each asked run. `flags` are those that the model raised."""
    usable = screened["row"].to_numpy()[(screened["reason"] == "").to_numpy()]
    is_measured, levels = np.bincount(usable, minlength=len(window.runs)) > 0, SensorLevels.of(window)
    flags = [
        *flags,
        *_sensor_flags(levels, window.runs["samples"].to_numpy(), is_measured, asked),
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


def _sensor_flags(levels: SensorLevels, samples: Ints, is_measured: Mask, asked: Ints) -> Iterator[TrustFlag]:
    """No flag depends on which other runs are asked about. The work does: it is least for one sound run."""
    peers, places = levels.since(asked)  # only a run's regime bears on it, until it needs vouching for
    detector, has_moved = FaultDetector.fit(levels), sensors.has_moved(peers)[places]
    faults, is_harmless = _faults(levels, detector, is_measured, asked)
    yield naming("tool fault", faults * ~has_moved, levels.sensors, is_harmless)
    yield naming("set point moved", has_moved, levels.sensors)
    if is_measured.sum() >= _FEWEST_MEASURED:
        experience = _experience(levels.values[is_measured], levels.regime[is_measured], detector.is_counter)
        severity = experience.severity(levels.values[asked], levels.regime[asked])
        yield naming("outside experience", severity * ~has_moved, levels.sensors)

    is_incomplete = sensors.is_incomplete(peers, samples[np.isin(levels.regime, levels.regime[asked])])[
        places
    ]
    yield TrustFlag(is_incomplete, "incomplete trace")

    lapses = {
        "no reading from": (sensors.is_missing, np.isnan(levels.values[asked]) & ~is_incomplete[:, None]),
        "stuck": (sensors.is_stuck, sensors.may_be_stuck(peers, places)),
    }
    for lapse, (check, is_possible) in lapses.items():
        suspects = peers.select(columns := np.flatnonzero(is_possible.any(axis=0)))
        is_lapsed = check(suspects)
        is_raised = is_lapsed[places] & is_possible[:, columns]
        is_over = is_raised.any(axis=1) & ~sensors.is_ongoing(suspects, is_lapsed)[places].any(axis=1)
        if is_over.any():
            was_lapsed = check(levels).any(axis=1) & is_measured
            if check is sensors.is_missing:
                was_lapsed &= ~sensors.is_incomplete(levels, samples)
            is_over &= was_lapsed.sum() >= _VOUCHERS
        yield naming(lapse, is_raised, suspects.sensors, np.asarray(is_over))


def _faults(
    levels: SensorLevels, newest: FaultDetector, is_measured: Mask, asked: Ints
) -> tuple[Floats, Mask]:
    """Their severities, and whether each run's is harmless since enough measured wafers were as bad."""
    faults, is_harmless = np.zeros((len(asked), len(levels.sensors))), np.zeros(len(asked), dtype=bool)
    stretches = [(newest, asked >= newest.start)]
    if asked.min() < newest.start:
        stretches.append((FaultDetector.fit(levels, int(asked.min())), asked < newest.start))
    for detector, is_within in stretches:
        if is_within.any():
            faults[is_within] = detector.severity(levels, asked[is_within])
        worst = faults[is_within].max(axis=1, initial=0)
        seen = np.sort(np.append(detector.worst[is_measured[detector.rows]], np.zeros(_VOUCHERS)))
        is_harmless[is_within] = (worst <= seen[-_VOUCHERS]) & (worst < _GRAVE)
    return faults, is_harmless


def _stale_flags(window: Window, screened: pd.DataFrame, asked: Ints) -> Iterator[TrustFlag]:
    """Where the model has gone without news of the tool."""
    yield TrustFlag(is_overdue(window.runs, screened)[asked], "too long since a measurement on this tool")
    if (is_set_aside := screened["reason"].str.startswith(GAUGE_CHANGE).to_numpy(float)).any():
        is_held = pd.Series(np.nan, index=window.runs.index)
        is_held[screened["row"].to_numpy()] = is_set_aside
        follows_held = is_held.groupby(window.runs["tool"]).ffill().to_numpy() == 1
        yield TrustFlag(follows_held[asked], "the latest measurements are set aside: another unit or gauge")


def _change_flags(
    runs: pd.DataFrame, changes: Sequence[Change], is_measured: Mask, asked: Ints
) -> Iterator[TrustFlag]:
    era = eras(runs, changes)
    since = np.bincount(era + 1, is_measured)[era[asked] + 1] - is_measured[asked]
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
