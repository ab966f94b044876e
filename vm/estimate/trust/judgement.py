"""Runs every check, and puts what they find into each wafer's `trust` and `reason`."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from vm.estimate.changes import Change, eras
from vm.estimate.trust import sensors
from vm.estimate.trust.fdc import FaultDetector
from vm.estimate.trust.levels import SensorLevels
from vm.history.blind_spots import BlindSpot
from vm.history.sampling import is_overdue
from vm.history.window import Window
from vm.learn.arrays import Floats, Ints, Mask, Singles
from vm.schemas.results import GAUGE_CHANGE, change_in_words
from vm.store.lookup import factorized

_TO_RECOVER = {"maintenance": 1, "counter-reset": 1, "shift": 5}  # measurements
_FEWEST_MEASURED = 8  # for their range to mean anything
_MIN_MEASURED_EXAMPLES = 2  # of a condition, after which the held-out errors include its like
_GRAVE = 10.0  # times its control limit; such a fault lowers the trust, however many measured wafers had one
_FAULT_REACH = 3.0  # standard deviations, by which a level at its limit is taken to be wrong
_UNFOLLOWED = 1.0  # standard deviations of a level at the edge of experience, whose effect the model may miss
_MOST_NAMED = 3  # sensors in one reason


class TrustFlag(NamedTuple):
    """A finding on some of the asked wafers."""

    is_raised: Mask
    reason: str | Sequence[str]  # one for all of them, or one for each
    is_harmless: Mask | bool = False  # where it is named, but leaves the trust as it is


def judge(
    window: Window,
    screened: pd.DataFrame,
    asked: Ints,
    estimate: Floats,
    flags: Sequence[TrustFlag],
    changes: Sequence[Change] = (),
    reliance: Mapping[str, float] | None = None,
) -> dict[str, Any]:
    """Return `trust`, `reason` and `was_measured` for each asked run.

    The model has raised the `flags`, and has this `reliance` on the sensors. Without one, all of them matter.
    """
    usable = screened["row"].to_numpy()[screened["reason"].array == ""]
    is_measured = np.bincount(usable, minlength=len(window.runs)) > 0
    levels = SensorLevels.of(window)
    relied = np.array([1.0 if reliance is None else reliance.get(name, 0.0) for name in levels.sensors])
    flags = [
        *flags,
        *_sensor_flags(levels, relied, window.runs["samples"].to_numpy(), is_measured, asked),
        *_stale_flags(window, screened, asked),
        *_change_flags(window.runs, changes, is_measured, asked, reliance or {}),
    ]
    reasons = [list[str]() for _ in asked]
    is_low = np.zeros(len(asked), dtype=bool)
    for is_raised, reason, is_harmless in flags:
        rows = np.flatnonzero(is_raised)
        for row, text in zip(rows, [reason] * len(rows) if isinstance(reason, str) else reason, strict=True):
            reasons[row].append(text)
        is_low |= is_raised & np.logical_not(is_harmless)
    return {
        "trust": np.select([np.isnan(estimate), is_low], ["none", "low"], "ok"),
        "reason": ["; ".join(texts) for texts in reasons],
        "was_measured": np.isin(asked, screened["row"].to_numpy()),
    }


def blind_spot_flags(spots: Sequence[BlindSpot], asked: Ints) -> list[TrustFlag]:
    """Flag the asked runs that no measurement speaks for."""
    return [TrustFlag(spot.is_within[asked], spot.reason) for spot in spots]


def taught_flags(sensors: np.ndarray, taught: Singles, reliance: Mapping[str, float]) -> list[TrustFlag]:
    """Name the sensors that matter and that the others have corrected, or stand in for. Both are harmless."""
    taught = np.where([reliance.get(name, 0.0) >= 1 for name in sensors], taught, 0)
    return [
        _naming("recalibrated, and corrected by the other sensors", np.abs(taught) > 0, sensors, True),
        _naming("disagrees with the other sensors, which stand in", np.isnan(taught), sensors, True),
    ]


def _sensor_flags(
    levels: SensorLevels, reliance: Floats, samples: Ints, is_measured: Mask, asked: Ints
) -> Iterator[TrustFlag]:
    """Check the asked runs' sensors. No flag depends on which other runs are asked about.

    A finding lowers the trust if its size in standard deviations, times the column's `reliance`, reaches 1.
    """
    peers, places = levels.since(asked)  # most checks need only the asked runs' regimes
    detector = FaultDetector.fit(levels)
    has_moved = sensors.has_moved(peers)[places]
    faults, is_familiar = _faults(levels, detector, is_measured, asked)
    faults *= ~has_moved
    matters = ((faults >= 1) & (_FAULT_REACH * faults * reliance >= 1)).any(axis=1)
    yield _naming("tool fault", faults, levels.sensors, is_familiar | ~matters)
    # Nothing can have been learned of a constant's effect, so its move always counts.
    yield _naming("set point moved", has_moved, levels.sensors)
    if is_measured.sum() >= _FEWEST_MEASURED:
        experience = sensors.Experience.fit(
            levels.values[is_measured], levels.regime[is_measured], detector.is_counter
        )
        severity = experience.severity(levels.values[asked], levels.regime[asked])
        matters = (_UNFOLLOWED * severity * reliance >= 1) | experience.is_constant
        yield _naming("outside experience", severity * (matters & ~has_moved), levels.sensors)

    is_peer = np.isin(levels.regime, levels.regime[asked])
    is_incomplete = sensors.is_incomplete(peers, samples[is_peer])[places]
    yield TrustFlag(is_incomplete, "incomplete trace")

    lapses = {
        "no reading from": (sensors.is_missing, np.isnan(levels.values[asked]) & ~is_incomplete[:, None]),
        "stuck": (sensors.is_stuck, sensors.may_be_stuck(peers, places)),
    }
    for lapse, (check, is_possible) in lapses.items():
        suspects = peers.select(columns := np.flatnonzero(is_possible.any(axis=0)))
        is_lapsed = check(suspects)
        is_raised = is_lapsed[places] & is_possible[:, columns]
        matters = is_raised & (reliance[columns] >= 1)
        is_harmful = np.asarray((matters & sensors.is_ongoing(suspects, is_lapsed)[places]).any(axis=1))
        if (matters.any(axis=1) & ~is_harmful).any():
            was_lapsed = check(levels.select(np.flatnonzero(reliance >= 1))).any(axis=1) & is_measured
            if check is sensors.is_missing:
                was_lapsed &= ~sensors.is_incomplete(levels, samples)
            is_harmful |= matters.any(axis=1) & (was_lapsed.sum() < _MIN_MEASURED_EXAMPLES)
        is_news = is_raised & sensors.is_onset(suspects, is_lapsed)[places]
        yield _naming(lapse, 2.0 * matters + is_news, suspects.sensors, ~is_harmful)


def _faults(
    levels: SensorLevels, newest: FaultDetector, is_measured: Mask, asked: Ints
) -> tuple[Floats, Mask]:
    """Return the faults' severities, and which runs' are harmless since measured wafers were as bad."""
    faults = np.zeros((len(asked), len(levels.sensors)))
    is_harmless = np.zeros(len(asked), dtype=bool)
    stretches = [(newest, asked >= newest.start)]
    if asked.min() < newest.start:
        stretches.append((FaultDetector.fit(levels, int(asked.min())), asked < newest.start))
    for detector, is_within in stretches:
        if is_within.any():
            faults[is_within] = detector.severity(levels, asked[is_within])
        worst = faults[is_within].max(axis=1, initial=0)
        seen = np.sort(
            np.append(detector.worst[is_measured[detector.rows]], np.zeros(_MIN_MEASURED_EXAMPLES))
        )
        is_harmless[is_within] = (worst <= seen[-_MIN_MEASURED_EXAMPLES]) & (worst < _GRAVE)
    return faults, is_harmless


def _stale_flags(window: Window, screened: pd.DataFrame, asked: Ints) -> Iterator[TrustFlag]:
    """Flag the runs whose tool has gone without a usable measurement for too long."""
    yield TrustFlag(is_overdue(window.runs, screened, asked), "too long since a measurement on this tool")
    codes, reasons = factorized(screened["reason"])
    if (is_set_aside := np.array([text.startswith(GAUGE_CHANGE) for text in reasons], float)[codes]).any():
        is_held = pd.Series(np.nan, index=window.runs.index)
        is_held[screened["row"].to_numpy()] = is_set_aside
        follows_held = is_held.groupby(window.runs["tool"]).ffill().to_numpy() == 1
        yield TrustFlag(follows_held[asked], "the latest measurements are set aside: another unit or gauge")


def _change_flags(
    runs: pd.DataFrame,
    changes: Sequence[Change],
    is_measured: Mask,
    asked: Ints,
    reliance: Mapping[str, float],
) -> Iterator[TrustFlag]:
    """Flag the runs that follow a break in their tool's behaviour, until it has been measured enough."""
    era = eras(runs, changes)
    since = np.bincount(era + 1, is_measured)[era[asked] + 1] - is_measured[asked]
    measured_after = Counter(
        (changes[n].kind, changes[n].subject) for n in np.unique(era[is_measured]) if n >= 0
    )
    for number in np.unique(era[asked]):
        if number >= 0:
            kind, _, subject, _ = changes[number]
            # Once two new parts have been measured, the held-out errors include what a new one does.
            if kind != "counter-reset" or measured_after[kind, subject] < _MIN_MEASURED_EXAMPLES:
                is_early = (era[asked] == number) & (since < _TO_RECOVER[kind])
                reason = f"too few measurements since {change_in_words(kind, subject)}"
                is_harmless = kind == "counter-reset" and _FAULT_REACH * reliance.get(subject, 0.0) < 1
                yield TrustFlag(is_early, reason, is_harmless)


def _naming(
    fault: str, severity: Floats | Mask, sensors: np.ndarray, is_harmless: Mask | bool = False
) -> TrustFlag:
    """Flag the wafers with a `severity` of 1 or more, or true, in any column. Each gets its worst sensors."""
    is_raised = np.asarray((severity >= 1).any(axis=1))
    reasons = []
    for row in severity[is_raised].astype(float):
        faulty = np.flatnonzero(row >= 1)
        names = list(dict.fromkeys(sensors[faulty[np.argsort(-row[faulty], kind="stable")]]))
        more = f" and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else ""
        reasons.append(f"{fault}: {', '.join(names[:_MOST_NAMED])}{more}")
    return TrustFlag(is_raised, reasons, is_harmless)
