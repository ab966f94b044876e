"""The scale on which the target is modelled, so that products of very different levels share one model.

A wafer's base is its nominal, or else what the sensors that are set for each product say of its level. Where
effects and noise grow with the level, the model takes the logarithm of the measurement over that base. Where
they do not, it takes the difference. With one product and no nominal, it takes the measurement as it is.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from vm.learn.arrays import Floats, Ints, members
from vm.learn.features.scaling import quantiles
from vm.learn.saved import Saved
from vm.learn.wafers import Columns, Wafers, combine

APART = 1.3  # the ratio of two levels, from which it matters whether effects grow with the level
_WIDEST = 0.2  # a product's relative spread; with more, a logarithm would bend its sensors' effects
_PROPORTIONAL_ODDS = 3.0  # since most of a fab's errors are shares of a thickness or a depth
_FEWEST_PRODUCTS = 5  # measured ones, to learn what sets their level
_SET_PER_PRODUCT = 0.1  # a setting's spread within a product, against that between products
_MOST_TERMS = 3
_UNLIKELY = 6.0  # twice the log odds against any one more term, beside the number of candidates
_SAMPLE = 20  # runs of each product
_LEAST = 0.05  # of the smallest measurement at the fit; a later one below that counts as that


class Base(NamedTuple):
    """Some wafers' bases on the model's scale, and the error of each that had to be guessed."""

    level: Floats
    error: Floats


@dataclass(frozen=True)
class Term(Saved):
    """A part of the base: `weight` times a straight line in one column, or times its logarithm."""

    column: int
    is_logarithm: bool
    offset: float = 0.0
    gain: float = 1.0
    weight: float = 1.0

    def values(self, X: Floats) -> Floats:
        values = self.offset + self.gain * X[:, self.column]
        return self.weight * (np.log(np.where(values > 0, values, np.nan)) if self.is_logarithm else values)


@dataclass(frozen=True)
class Link(Saved):
    is_proportional: bool
    terms: list[Term]
    usual: dict[int, float]  # the base of each regime, for a wafer that lacks a term's reading
    overall: tuple[float, float]  # the mean and the standard deviation of all bases
    floor: float

    @classmethod
    def fit(cls, wafers: Wafers, y: Floats, columns: Columns) -> Self:
        """Learn from the measured wafers alone, which `wafers` and `y` hold."""
        product = wafers.regime
        for category in wafers.categories.T if len(np.unique(product)) == 1 else ():
            product = combine(product, category)
        products = list(members(product).values())
        nominal = None if columns.nominal is None else wafers.X[:, columns.nominal]
        if nominal is not None and not np.isnan(nominal).all():
            assert columns.nominal is not None
            is_proportional = bool(np.nanmin(nominal) > 0) and _is_proportional(y, products, nominal)
            terms = [Term(columns.nominal, is_proportional)]
        else:
            is_proportional = _is_proportional(y, products, None)
            terms = _settings_of_level(wafers.X, y, products, columns, is_proportional=is_proportional)
        link = cls(is_proportional, terms, {}, (0.0, 0.0), _LEAST * float(y.min()))
        bases = link._sum(wafers)
        is_known = ~np.isnan(bases)
        usual = {
            label: float(np.median(bases[is_known][rows]))
            for label, rows in members(wafers.regime[is_known]).items()
        }
        return replace(link, usual=usual, overall=(float(np.nanmean(bases)), float(np.nanstd(bases))))

    def base(self, wafers: Wafers) -> Base:
        level = self._sum(wafers)
        rows = np.flatnonzero(np.isnan(level))
        level[rows] = [self.usual.get(label, np.nan) for label in wafers.regime[rows].tolist()]
        return Base(np.nan_to_num(level, nan=self.overall[0]), np.isnan(level) * self.overall[1])

    def forward(self, y: Floats, base: Floats) -> Floats:
        """Put measurements on the model's scale."""
        return (np.log(np.maximum(y, self.floor)) if self.is_proportional else y) - base

    def backward(self, values: Floats, base: Floats) -> Floats:
        return np.exp(values + base) if self.is_proportional else values + base

    def slope(self, estimates: Floats) -> Floats:
        """Return how many of the target's units one of the model's is, at these estimates."""
        return estimates if self.is_proportional else np.ones(len(estimates))

    def _sum(self, wafers: Wafers) -> Floats:
        return sum((term.values(wafers.X) for term in self.terms), np.zeros(len(wafers)))


def _is_proportional(y: Floats, products: list[Ints], nominal: Floats | None) -> bool:
    """Compare the likelihoods of one spread for all products, and of one that grows with the level."""
    levels = np.array([np.median(y[rows]) for rows in products])
    if y.min() <= 0 or np.ptp(np.log(levels if nominal is None else nominal[nominal > 0])) < np.log(APART):
        return False
    if nominal is not None and len(products) == 1:  # the products are known only by their nominals
        products = list(members(np.unique(nominal, return_inverse=True)[1]).values())
        levels = np.array([np.median(y[rows]) for rows in products])
    freedom = np.array([max(len(np.unique(y[rows])) - 1, 0) for rows in products])
    if not freedom.any():
        return True
    squares = np.array([np.var(y[rows]) * len(rows) for rows in products])
    relative = (squares / levels**2).sum() / freedom.sum()
    if relative > _WIDEST**2 or np.std(np.log(levels)) < 2 * np.sqrt(relative):
        return False
    gain = freedom.sum() / 2 * np.log(squares.sum() / freedom.sum() / relative) - freedom @ np.log(levels)
    return bool(gain + np.log(_PROPORTIONAL_ODDS) > 0)


def _settings_of_level(
    X: Floats, y: Floats, products: list[Ints], columns: Columns, *, is_proportional: bool
) -> list[Term]:
    """Find the sensors that are set for each product and explain its level, by forward selection."""
    if len(products) < _FEWEST_PRODUCTS:
        return []
    usable = np.flatnonzero(columns.trace == 0)
    centres = np.array(
        [quantiles(X[np.ix_(rows[:_SAMPLE], usable)], np.array([0.5]))[0] for rows in products]
    )
    within = np.zeros(len(usable))
    for rows, centre in zip(products, centres, strict=True):
        within += np.nansum((X[np.ix_(rows, usable)] - centre) ** 2, axis=0) / max(len(y) - len(products), 1)
    is_setting = np.sqrt(within) < _SET_PER_PRODUCT * centres.std(axis=0)  # which is false with any NaN
    settings = np.full((len(products), X.shape[1]), np.nan)
    settings[:, usable] = centres
    levels = np.array([np.median(y[rows]) for rows in products])

    candidates = []
    for column in usable[is_setting].tolist():
        candidates.append(Term(column, is_logarithm=False))
        if is_proportional:  # a power of the setting, or a straight line in it
            gain, offset = np.polyfit(settings[:, column], levels, 1, w=1 / levels)
            candidates += [Term(column, True), Term(column, True, float(offset), float(gain))]
    candidates = [term for term in candidates if np.std(term.values(settings)) > 0]
    if not candidates:
        return []
    table = np.column_stack([term.values(settings) for term in candidates])
    table -= table.mean(axis=0)
    target = np.log(levels) if is_proportional else levels
    target = target - target.mean()

    chosen: list[int] = []
    left = target
    free = table
    while len(chosen) < min(_MOST_TERMS, len(products) - _FEWEST_PRODUCTS + 1):
        lengths = (free**2).sum(axis=0)
        explained = (left @ free) ** 2 / np.where(lengths > 1e-12 * (table**2).sum(axis=0), lengths, np.inf)
        best = int(explained.argmax())
        share = min(explained[best] / (left @ left + 1e-300), 1 - 1e-12)
        if -(len(products) - len(chosen) - 2) * np.log1p(-share) < _UNLIKELY + 2 * np.log(len(candidates)):
            break
        chosen.append(best)
        direction = free[:, best] / np.sqrt(lengths[best])
        left = left - direction * (direction @ left)
        free = free - np.outer(direction, direction @ free)
    weights = np.linalg.lstsq(table[:, chosen], target)[0]
    return [replace(candidates[n], weight=float(weight)) for n, weight in zip(chosen, weights, strict=True)]
