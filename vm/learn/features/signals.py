"""The model's own columns, or signals: the plain features, the modes of traces, and their telling parts."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from vm.learn.arrays import Floats, Ints, Singles, evenly
from vm.learn.features.blocks import Block, Shapes, find_collinear
from vm.learn.features.effects import Line, Search, Shrinkage
from vm.learn.features.scores import Scores
from vm.learn.gp.kernels import Dot, Kernel
from vm.learn.saved import Saved
from vm.learn.settings import Settings
from vm.learn.wafers import Columns, Wafers

# A mode that is fainter than a knee, against the first mode, counts in proportion to its variance. Stronger
# ones count alike. Each knee has its prior odds: the faintest modes are mostly noise, which fits anything.
_KNEES = {1.0: 1.0, 1e-2: 1.0, 1e-4: 1.0, 1e-6: 0.03}
_UNUSED = 1e-6  # the variance of a line for a member that did not find it


@dataclass(frozen=True)
class Expectation:
    """What a member expects before its likelihood is maximised. Variances are shares of the target's."""

    relevance: Floats  # of each input; 0 leaves it out
    slopes: Floats | None = None  # the variance of each input's strong effect
    lines: dict[Kernel, float] = field(default_factory=dict)  # that of each straight line through a block
    shrinkage: Shrinkage = field(default_factory=Shrinkage)


@dataclass(frozen=True)
class Signals(Saved):
    """The signals are the `plain` columns, then the modes of the `shapes`, then the `parts`."""

    plain: Ints
    shapes: Shapes
    parts: Ints
    blocks: dict[str, Block]  # that a straight line is drawn through, by the name of their coordinate
    errors: dict[str, int]  # for a block that is one estimated column, the column with its standard error

    @classmethod
    def of(cls, columns: Columns, traces: list[Block], settings: Settings) -> Self:
        """Return the signals that need no measurement."""
        shapes = Shapes.of(traces, settings.modes)
        return cls(np.flatnonzero(columns.trace == 0), shapes, np.zeros(0, np.intp), {}, {})

    def with_strong_effects(
        self,
        wafers: Wafers,
        sample: Wafers,
        columns: Columns,
        traces: list[Block],
        scores: Scores,
        layers: Singles,
        targets: Floats,
        settings: Settings,
    ) -> tuple[Self, list[Expectation]]:
        """Add the parts and blocks that have a strong effect on any of `targets`, and return each one's.

        `layers` has the wafers' own and smoothed `scores`, and the `sample` of them stands for all.
        """
        rows = np.flatnonzero(~np.isnan(targets).all(axis=0))
        rows = rows[evenly(len(rows), settings.batch)]
        measured = wafers[rows]
        parts = np.concatenate([self.parts, *(block.columns for block in traces)])
        candidates = scores.soft(self.values(measured), measured.regime)
        if len(parts):
            of_parts = Scores.fit(sample.X[:, parts], sample.regime)
            candidates = np.hstack([candidates, of_parts.soft(measured.X[:, parts], measured.regime)])

        blocks, lines = _candidate_lines(sample, columns, self.plain, traces, settings)
        modes = [np.nan_to_num(block.scores(measured)) for block in blocks.values()]
        numbers = {name: number for number, name in enumerate(blocks)}
        tried = [Line(numbers[line.coordinate], np.sqrt(line.weights)) for line in lines]
        kinds = [(settings.column_odds, layers.shape[2]), (settings.part_odds, len(parts))]
        odds = np.concatenate(
            [*(np.full(count, total / max(count, 1)) for total, count in kinds), [*lines.values()]]
        )
        search = Search.among(measured, layers[rows].astype(float), candidates, modes, tried, odds, settings)
        found = [search.effects(target) for target in targets[:, rows]]

        slopes = np.array([effects.columns for effects in found])
        is_kept = slopes.max(axis=0) > 0
        is_kept[: layers.shape[2]] = True
        least = [
            settings.declared_variance * columns.is_linear[blocks[line.coordinate].columns].all()
            for line in lines
        ]
        variances = np.maximum([effects.lines for effects in found], least)
        used = {line: place for place, line in enumerate(lines) if variances[:, place].any()}
        expectations = [
            Expectation(
                np.ones(is_kept.sum()),
                effects.columns[is_kept],
                {line: max(float(own[place]), _UNUSED) for line, place in used.items()},
                effects.shrinkage,
            )
            for effects, own in zip(found, variances, strict=True)
        ]
        blocks = {line.coordinate: blocks[line.coordinate] for line in used}
        errors = {
            name: columns.errors[block.columns[0]]
            for name, block in blocks.items()
            if len(block.columns) == 1 and block.columns[0] in columns.errors
        }
        parts = parts[is_kept[layers.shape[2] :]]
        return replace(self, parts=parts, blocks=blocks, errors=errors), expectations

    @property
    def origins(self) -> Ints:
        """For each signal, the wafers' column that it is, or that weighs most in it."""
        return np.concatenate([self.plain, self.shapes.leading_columns, self.parts])

    def values(self, wafers: Wafers) -> Floats:
        if len(self.plain) == wafers.X.shape[1]:
            return wafers.X
        plain, parts = (wafers.X.take(columns, axis=1) for columns in (self.plain, self.parts))
        return np.hstack([plain, self.shapes.scores(wafers), parts])

    def coordinates(self, wafers: Wafers) -> dict[str, Floats]:
        return {name: block.scores(wafers) for name, block in self.blocks.items()}

    def coordinate_errors(self, wafers: Wafers) -> dict[str, Floats]:
        """Return the standard errors of those `coordinates` that have any."""
        return {
            name: np.nan_to_num(wafers.X[:, [column]]) / self.blocks[name].scales
            for name, column in self.errors.items()
        }


def _candidate_lines(
    sample: Wafers, columns: Columns, plain: Ints, traces: list[Block], settings: Settings
) -> tuple[dict[str, Block], dict[Dot, float]]:
    """Return the blocks by name, and the straight lines that may be drawn through them, with their odds."""
    declared = (Block.fit(sample, np.array([column])) for column in np.flatnonzero(columns.is_linear))
    collinear = find_collinear(sample, plain)
    odds = [(block, settings.declared_odds) for block in declared if block]
    for block in collinear:
        share = len(block.columns) / len(plain)
        odds.append(
            (block, settings.block_odds / len(collinear) + settings.spectrum_odds * share * block.is_spectrum)
        )
    odds += [(block, settings.part_odds / len(traces)) for block in traces]

    blocks, lines = {}, {}
    for number, (block, total) in enumerate(odds):
        blocks[name := f"block {number}"] = block
        relative = block.variances / block.variances[0]
        knees = {knee: share for knee, share in _KNEES.items() if knee > relative[-1] / 10}
        for knee, share in knees.items():
            weights = relative / (relative + knee)
            lines[Dot(name, tuple((weights / weights.sum()).tolist()))] = total * share / sum(knees.values())
    return blocks, lines
