"""The comparison of the measured with the unmeasured wafers: which kinds of wafer no measurement speaks for.

A trait is anything that sorts wafers into kinds: the tool, a text column, the recipe steps, whether an input
is missing. `runs` is always a window's: in process order, indexed from 0, and with `tool`.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vm.history.sampling import is_first_of_lot, with_lot_mates
from vm.history.window import Window
from vm.learn.arrays import Mask
from vm.schemas.names import Feature, shown
from vm.store.lookup import factorized, is_in

__all__ = ["BlindSpot", "blind_spots", "find_blind_spots", "input_traits", "is_blind", "stored_traits"]

_UNLIKE = "unlike the measured wafers"
_MOSTLY = 0.8
_FEWEST_LOTS = 3  # for their first wafers to be a kind
_FOR_A_MAJORITY = 3  # measurements, of a kind that is most of the runs but little of what is measured
_FOR_A_RECIPE = 3  # measurements, since other steps change the sensors' effects as well as the level
_MANY_KINDS = 20  # of a trait; some of them are then always unmeasured
_MISSED = 7.0  # measurements that a kind was due; chance leaves it without any once in a thousand times
_BEYOND = 16  # unmeasured neighbours beyond the measured range, which chance gives as seldom in one column
_LARGE = 0.25  # the share of the runs from which a range counts, even of a sensor that seems not to matter


class BlindSpot(NamedTuple):
    """Wafers of a kind that is not measured, so that no held-out error speaks for them."""

    wafers: str  # which they are, in words
    reason: str  # as each of them is marked
    is_within: Mask
    wanted: int = 1  # the measurements that would close it

    def __str__(self) -> str:
        return f"{self.wafers} ({self.is_within.sum():,} of {len(self.is_within):,} runs)"


class Trait(NamedTuple):
    """A way of sorting the runs into kinds."""

    kinds: NDArray[np.intp]  # a number from 0 for each run
    words: Callable[[int], tuple[str, str]]  # the `wafers` and the `reason` for the kind of a run
    is_patchy: bool = False  # the held-out errors include unmeasured kinds, so only neglected ones count
    needed: int | tuple[int, ...] = 1  # measurements of a kind, or of each
    is_nested: bool = False  # in the traits before it, whose blind spots are then left out of its own


def find_blind_spots(
    window: Window, screened: pd.DataFrame, relied_on: Collection[str] | None = None
) -> list[BlindSpot]:
    """Compare by every trait, given a target's screened results. Without a model, every sensor may matter."""
    rows = screened["row"].to_numpy()
    is_measured = np.bincount(rows[screened["reason"].array == ""], minlength=len(window.runs)) > 0
    is_measured = with_lot_mates(window.runs, is_measured, rows[screened["wafers"].to_numpy() > 1])
    if relied_on is None:
        relied_on = _layout(window.basics.columns)[0]
    return blind_spots(window.runs, is_measured, input_traits(window, is_measured, relied_on))


def blind_spots(runs: pd.DataFrame, is_measured: Mask, traits: Iterable[Trait] = ()) -> list[BlindSpot]:
    """Compare by tool, context, place in the lot and any further `traits`. No kind is named twice."""
    if not is_measured.any():
        return []
    spots = []
    is_named = np.zeros(len(runs), dtype=bool)
    for trait in (*_label_traits(runs, is_measured), *traits):
        lacking = _lacking_measurements(trait, is_measured)
        for kind in np.flatnonzero(lacking > 0):
            is_within = (trait.kinds == kind) & ~(is_named & trait.is_nested)
            if (is_within & ~is_named).any():
                spots.append(BlindSpot(*trait.words(int(is_within.argmax())), is_within, int(lacking[kind])))
                is_named |= is_within
    return spots


def is_blind(spots: Iterable[BlindSpot], count: int) -> Mask:
    """Mark which of `count` runs lie in any of the spots."""
    return np.asarray(np.any([np.zeros(count, dtype=bool), *(spot.is_within for spot in spots)], axis=0))


def input_traits(window: Window, is_measured: Mask, relied_on: Collection[str]) -> Iterator[Trait]:
    """Yield the traits of the model's inputs. `relied_on` names the sensors that the estimates depend on."""
    for column, texts in window.categories.items():
        yield _text_trait(Feature.parse(str(column)).sensor, texts.fillna(""), is_measured)
    names, X = window.basics
    levels, durations = _layout(names)
    is_absent = np.isnan(X)
    if durations:
        yield _steps_trait(list(durations), ~is_absent[:, list(durations.values())], is_measured)
    for sensor in (sensor for sensor in levels if sensor in relied_on):
        if (is_missing := is_absent[:, levels[sensor]].all(axis=1)).any():
            yield _marking(is_missing, f"wafers without {sensor}")._replace(is_patchy=True)
    yield from _range_traits(window, is_measured, relied_on)


def stored_traits(run_ids: pd.Series, stored: pd.DataFrame) -> Iterator[Trait]:
    """Yield what an earlier comparison found in the inputs, given its rows of BLIND_SPOTS."""
    for (wafers, reason), rows in stored.groupby(["wafers", "reason"]):
        if str(reason).startswith(_UNLIKE):
            yield _marking(is_in(run_ids, rows["run_id"]), str(wafers))._replace(needed=(0, len(run_ids)))


def _lacking_measurements(trait: Trait, is_measured: Mask) -> NDArray[np.intp]:
    """Return how many more measurements each of a trait's kinds needs."""
    runs = np.bincount(trait.kinds, minlength=np.size(trait.needed))
    measured = np.bincount(trait.kinds[is_measured], minlength=len(runs))
    is_passed_over = (runs > runs.sum() / 2) & (measured.sum() - measured >= _MOSTLY * measured.sum())
    lacking = np.maximum(trait.needed, _FOR_A_MAJORITY * is_passed_over) - measured
    if trait.is_patchy:
        so_far = trait.kinds[: np.flatnonzero(is_measured)[-1] + 1]
        lacking *= np.bincount(so_far, minlength=len(runs)) / len(so_far) * measured.sum() >= _MISSED
    return np.asarray(lacking * (measured < runs))


def _label_traits(runs: pd.DataFrame, is_measured: Mask) -> Iterator[Trait]:
    """Yield the tool, the context, the two together, and the place in a lot."""
    tool, context = (factorized(runs[name])[0] for name in ("tool", "context"))
    yield _regime_trait(runs, tool, "tool")
    yield _regime_trait(runs, context, "context")
    yield _regime_trait(runs, pd.factorize(tool * len(runs) + context, sort=True)[0], "tool", "context")

    is_first = is_first_of_lot(runs)  # a slot in mid-lot stands for all but the first
    if is_first.sum() >= _FEWEST_LOTS and is_first.mean() <= _MOSTLY:
        where = "of a lot" if (runs["lot"].array != "").any() else "after a pause"
        first = f"the first wafer {where}", f"no first wafer {where} is measured"
        only = "hardly any but" if is_measured[~is_first].any() else "only"
        later = f"all but the first wafer {where}", f"{only} first wafers {where} are measured"
        yield Trait(is_first.astype(np.intp), lambda row: first if is_first[row] else later)


def _regime_trait(runs: pd.DataFrame, kinds: NDArray[np.intp], *columns: str) -> Trait:
    def words(row: int) -> tuple[str, str]:
        labels = (f"{column} {shown(runs[column].iloc[row]) or '(blank)'}" for column in columns)
        return " with ".join(labels), f"no measurement from this {' and '.join(columns)}"

    return Trait(kinds, words, is_nested=True)


def _text_trait(name: str, texts: pd.Series, is_measured: Mask) -> Trait:
    kinds = factorized(texts)[0]
    return Trait(
        kinds,
        lambda row: _words(f"wafers whose {name} is {texts.iloc[row] or '(blank)'}"),
        _is_patchy(kinds, is_measured),
    )


def _steps_trait(steps: list[str], has_step: Mask, is_measured: Mask) -> Trait:
    """Sort the runs by the recipe steps that they went through."""
    packed = np.packbits(has_step, axis=1)
    kinds = np.zeros(len(packed), np.intp)
    for byte in packed.T:
        kinds = pd.factorize(kinds * 256 + byte)[0]

    def words(row: int) -> tuple[str, str]:
        usual = has_step[is_measured][kinds[is_measured] == np.bincount(kinds[is_measured]).argmax()][0]
        differences = (
            f"{word} recipe step {', '.join(np.array(steps)[which])}"
            for word, which in (("with", has_step[row] & ~usual), ("without", usual & ~has_step[row]))
            if which.any()
        )
        return _words(f"wafers {' and '.join(differences)}")

    return Trait(kinds, words, _is_patchy(kinds, is_measured), _FOR_A_RECIPE)


def _range_traits(window: Window, is_measured: Mask, relied_on: Collection[str]) -> Iterator[Trait]:
    """Yield the ranges of a sensor that the sampling passes over, as when only thick films are measured.

    Each measured wafer is set beside the next unmeasured one in its regime. Drift moves both alike, so it
    takes a choice of wafers to put many of the unmeasured ones beyond all but one of the measured.
    """
    order = np.argsort(window.regime, kind="stable")
    is_next = is_measured[order[:-1]] & ~is_measured[order[1:]] & (np.diff(window.regime[order]) == 0)
    if is_next.sum() < _BEYOND:
        return
    names, X = window.basics
    columns = np.array([place for own in _layout(names)[0].values() for place in own], np.intp)
    measured, neighbours = (X[rows].take(columns, axis=1) for rows in (is_measured, order[1:][is_next]))
    for sign, side in ((1, "above"), (-1, "below")):
        edges = -np.partition(-sign * measured, 1, axis=0)[1]  # NaN sorts last
        counts = (sign * neighbours > edges).sum(axis=0)
        suspects = np.flatnonzero(counts >= _BEYOND + np.log2(max(len(columns), 1)))
        for place in suspects[np.argsort(-counts[suspects], kind="stable")]:
            sensor, step, _ = Feature.parse(names[columns[place]])
            is_beyond = sign * X[:, columns[place]] > edges[place]
            if sensor in relied_on or is_beyond.mean() >= _LARGE:
                name = f"{sensor} in recipe step {step}" if step else sensor
                trait = _marking(is_beyond, f"wafers with {name} {side} {sign * edges[place]:.5g}")
                yield trait._replace(needed=(0, 2))
                break  # the others mostly echo the worst


def _marking(is_marked: Mask, wafers: str) -> Trait:
    return Trait(
        is_marked.astype(np.intp), lambda row: _words(wafers if is_marked[row] else f"all but {wafers}")
    )


def _words(wafers: str) -> tuple[str, str]:
    return wafers, f"{_UNLIKE}: {wafers.replace('; ', ', ')}"


def _is_patchy(kinds: NDArray[np.intp], is_measured: Mask) -> bool:
    """Return whether kinds are many, or two are measured once: held out, each was of an unmeasured kind."""
    return bool(kinds.max() >= _MANY_KINDS or np.count_nonzero(np.bincount(kinds[is_measured]) == 1) >= 2)


@lru_cache(maxsize=64)
def _layout(columns: tuple[str, ...]) -> tuple[dict[str, list[int]], dict[str, int]]:
    """Return the places of each sensor's levels, and of each recipe step's duration."""
    levels: dict[str, list[int]] = {}
    durations = {}
    for place, feature in enumerate(map(Feature.parse, columns)):
        if feature.is_level:
            levels.setdefault(feature.sensor, []).append(place)
        elif feature.statistic == "duration" and feature.step:
            durations[feature.step] = place
    return levels, durations
