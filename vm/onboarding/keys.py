"""Guesses for the columns that identify a run, and for those that join a measurement to it."""

from collections.abc import Collection, Iterable, Sequence

from vm.ingest.formats.cells import PADDED
from vm.ingest.formats.columns import find, fold
from vm.onboarding.guesses import Guess, Guesses
from vm.onboarding.kinds import SAMPLED_FILES, Kind
from vm.onboarding.vocabulary import IDENTIFYING, suggested


def id_columns(kind: Kind, times: Collection[str]) -> list[str]:
    """Return the columns that may identify a wafer, the likeliest first."""
    names = dict.fromkeys([*kind.named(*IDENTIFYING, "context"), *kind.text_columns])
    return [name for name in names if name not in times and name not in suggested("quality", kind.columns)]


def shared_key(sensors: Kind, metrology: Kind, times: Collection[str]) -> dict[str, str]:
    """Pair the identifying columns of the two kinds of file, by name or else by their values."""
    in_sensors, in_metrology = id_columns(sensors, times), id_columns(metrology, times)
    pairs = {name: column for name in in_sensors if (column := find(name, in_metrology))}
    for name in in_sensors:
        values = _values(sensors, name)
        for column in in_metrology:
            if name not in pairs and column not in pairs.values():
                others = _values(metrology, column)
                is_same_part = any(suggested(p, [name]) and suggested(p, [column]) for p in IDENTIFYING)
                is_distinctive = name not in sensors.number_share and len(values) > 1
                overlaps = len(values & others) > min(len(values), len(others)) / 2
                if (is_same_part or is_distinctive) and overlaps:
                    pairs[name] = column
    wafers = [kind.named("wafer", besides=times)[:1] for kind in (sensors, metrology)]
    if all(wafers) and wafers[0][0] not in pairs and wafers[1][0] not in pairs.values():
        # The few files that were sampled may have no wafer in common.
        is_sampled = max(len(sensors.readers), len(metrology.readers)) > SAMPLED_FILES
        return {wafers[0][0]: wafers[1][0]} | pairs if is_sampled else pairs
    return pairs


def guess_numeric_ids(kind: Kind, ids: Iterable[str], other: Kind, other_ids: Iterable[str]) -> Guesses:
    """Guess `numeric_ids`: a slot that these files pad with zeros, and that the other files do not."""
    padded = [
        name
        for name, column in zip(ids, other_ids, strict=True)
        if suggested("slot", [name])
        and kind.text(name).str.contains(PADDED).any()
        and not other.text(column).str.contains(PADDED).any()
    ]
    return {"numeric_ids": Guess(padded, "the other files write 07 as 7")} if padded else {}


def guess_key(sensors: Kind, joins: Sequence[str], times: Sequence[str]) -> tuple[list[str], Guess]:
    """Return the columns that identify a run, and the guess that explains the choice."""
    key = [] if is_lot_alone(sensors, joins, times) else _shortest_key(sensors, joins)
    why = "both kinds of file have it"
    if not key:
        key = _shortest_key(sensors, sensors.named(*IDENTIFYING, besides=times))
        why = "by its name"
    if key:
        return key, Guess(key, f"identifies a run; {why}")
    # An id holds for one stretch of rows and never recurs, unlike a work shift or a grade.
    texts = {name: sensors.text(name) for name in sensors.text_columns if name not in times}
    ids = [name for name, text in texts.items() if 1 < len(text.rle()) <= 1.5 * text.n_unique()]
    key = ids[:1] or list(times) or sensors.columns[:1]
    return key, Guess(key, "identifies a run; no column is named like a wafer id", False)


def is_lot_alone(sensors: Kind, joins: Sequence[str], times: Collection[str]) -> bool:
    """Tell whether the shared columns name only a lot, whose wafers the sensor files tell apart."""
    lot = sensors.named("lot")[:1]
    ids = [name for name in joins if name not in sensors.named("tool", "context")]
    wafers = sensors.named("wafer", "slot", besides=[*times, *lot])
    return bool(lot and ids == lot and wafers and not sensors.is_fixed_within(lot, wafers[0]))


def site_columns(kind: Kind, ids: Sequence[str]) -> list[str]:
    """Return the columns that may tell apart the rows of one wafer, which `ids` identify."""
    sites = kind.named("site", besides=ids) + [name for name in kind.columns if fold(name) in ("x", "y")]
    if ids and not sites and (rows := kind.rows_per(ids)) >= 1.5:
        # Whatever its name, it has a few values, and each wafer has each of them once.
        few = [name for name in kind.columns if name not in ids and kind.text(name).n_unique() <= 1.5 * rows]
        sites = [name for name in few if kind.holds_labels(name) and kind.rows_per([*ids, name]) < 1.1][:1]
    return list(dict.fromkeys(sites))


def _values(kind: Kind, name: str) -> set[str]:
    """Return a column's ids. A slot is a number, whether or not it is padded with zeros."""
    ids = kind.text(name).drop_nulls()
    return set(ids.str.replace(PADDED, "$1") if suggested("slot", [name]) else ids)


def _shortest_key(sensors: Kind, candidates: Sequence[str]) -> list[str]:
    """Return the fewest candidates that tell runs apart.

    A context column, such as the operation, always stays: a wafer may come back for another.
    """
    key = [
        name
        for name in candidates
        if name not in sensors.named("tool", "step", besides=sensors.named("wafer")[:1])
    ]
    for name in reversed(key[1:]):
        rest = [other for other in key if other != name]
        if name not in sensors.named("context") and sensors.rows_per(rest) == sensors.rows_per(key):
            key = rest
    return key
