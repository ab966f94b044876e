"""Hold-outs that leave a measured wafer as far from other measurements as the unmeasured wafers are.

Fabs measure a few wafers of a few lots. Left out alone, such a wafer still has its lot-mates to lean on, and
its error flatters the model. This is nearest-neighbour distance matching, along the process order.
"""

import numpy as np

from vm.learn.arrays import Floats, Ints, Mask
from vm.learn.wafers import Wafers

__all__ = ["find_folds", "find_groups"]

_FEWEST_GROUPS = 5  # a longer stretch of measurements than one part in this many is cut
_LINKS = (0, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)  # runs; measurements this close may form a group
_FLATTERY = 1.5  # how much worse it is to be too close than too far
_SHARES = np.linspace(0.05, 0.95, 19)


def find_groups(wafers: Wafers, is_measured: Mask) -> Ints:
    """Number the groups of measured wafers to hold out together, ascending along each regime.

    Random or evenly spaced measurements each stand alone.
    """
    chain = wafers.regime_chain
    # Counted in runs, with the regimes further apart than any two runs of one.
    position = np.arange(len(wafers)) + len(wafers) * np.cumsum(np.isinf(chain.gaps), dtype=float)
    measured = position[is_measured[chain.order]]
    unmeasured = position[~is_measured[chain.order]]
    bounded = np.concatenate([[-np.inf], measured, [np.inf]])
    after = np.searchsorted(measured, unmeasured)
    wanted = np.minimum(unmeasured - bounded[after], bounded[after + 1] - unmeasured)
    wanted = wanted[wanted < len(wafers)]  # no hold-out can imitate a regime that is never measured

    def mismatch(groups: Ints) -> float:
        before = np.searchsorted(groups, groups)
        beyond = np.searchsorted(groups, groups, "right")
        got = np.minimum(measured - bounded[before], bounded[beyond + 1] - measured).clip(max=len(wafers))
        excess = _log_quantiles(got) - _log_quantiles(wanted)
        return float(np.maximum(excess, -_FLATTERY * excess).mean())

    links = _LINKS if len(wanted) and chain.typical_gap() else _LINKS[:1]
    candidates = [
        _linked(measured, wafers.regime[chain.order][is_measured[chain.order]], link) for link in links
    ]
    groups = min(candidates, key=mismatch) if len(links) > 1 else candidates[0]
    return groups[np.argsort(chain.order[is_measured[chain.order]])]


def find_folds(wafers: Wafers, is_measured: Mask, count: int) -> Ints:
    """Return each measured wafer's fold. Whole groups are dealt out in turn, so each fold spans all time.

    >>> wafers = Wafers.of(np.zeros((100, 1)), np.arange(100))
    >>> find_folds(wafers, np.arange(100) % 20 < 3, 4)
    array([0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 3, 0, 0, 0])
    """
    return find_groups(wafers, is_measured) % count


def _linked(measured: Floats, regime: Ints, link: int) -> Ints:
    """Group the measurements within `link` runs of each other. A group leaves its regime some others."""
    _, which, counts = np.unique(regime, return_inverse=True, return_counts=True)
    longest = np.maximum(np.minimum(len(measured) // _FEWEST_GROUPS, (counts[which] + 1) // 2), 1)
    is_start = np.diff(measured, prepend=-np.inf) > link
    place = np.arange(len(measured))
    within = place - np.maximum.accumulate(place * is_start)
    return np.asarray(np.cumsum(within % longest == 0) - 1)


def _log_quantiles(distances: Floats) -> Floats:
    return np.asarray(np.log(np.sort(distances)[(_SHARES * len(distances)).astype(int)]))
