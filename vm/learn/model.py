"""The whole model: a committee on the graph, a labeled-only one, and their blend."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from vm.learn.arrays import Floats, Ints, Mask, evenly
from vm.learn.blend import blend_weights
from vm.learn.committee import Committee, Doubt, Opinion
from vm.learn.scores import NormalScores
from vm.learn.threads import without_library_threads
from vm.learn.views import find_views
from vm.learn.wafers import Columns, Wafers

FEWEST_MEASUREMENTS = 8
PARTS = ("graph", "co-training", "baseline")

# What each part is given before the measurements have had their say.
_BASELINE_PRIOR = np.array([0.8, 0.2])
_PRIOR = np.array([0.8, 0.1, 0.1])
_SERVE_BASELINE = np.array([0.0, 0.0, 1.0])
_ENOUGH_TO_TELL = 50  # measurements; with fewer, a verdict against the blend is mostly chance
_LEAST_GAIN = 0.02  # the blend's weights were fitted on the errors that judge it


class Answer(NamedTuple):
    """For each asked wafer, made without its own measurement."""

    estimate: Floats
    baseline: Floats
    graph: Floats  # the graph's part alone
    spread: Floats  # the standard deviation that the model expects of its error
    effects: Floats  # (wafers, Model.features)
    oddness: Floats  # the mean square of those features' scores
    is_excursion: Mask

    def of(self, rows: Ints) -> "Answer":
        return Answer._make(column[rows] for column in self)


@dataclass(frozen=True)
class Model:
    """Holds weights and no measurements: `answer` takes whichever wafers and measurements are known."""

    semi_supervised: Committee
    labeled_only: Committee
    views: list[Ints]
    weights: Floats  # of PARTS
    baseline_weights: Floats  # of its Gaussian process and its trees

    @classmethod
    @without_library_threads
    def learn(
        cls,
        wafers: Wafers,
        y: Floats,
        columns: Columns,
        views: list[Ints] | None = None,
        *,
        rounds: int = 1,
        seed: int = 0,
    ) -> Self:
        """Learn from `y`, which is NaN where unmeasured."""
        measured = np.flatnonzero(~np.isnan(y))
        if views is None:
            sample = wafers[evenly(len(wafers), 1000)]
            scores, _ = NormalScores.learn(sample.X, sample.regime)(sample.X, sample.regime)
            views = find_views(scores, columns.sensor.tolist())
        semi = Committee.learn(wafers, y, columns, views, rounds=rounds, seed=seed)
        plain = Committee.learn(wafers[measured], y[measured], columns, None, rounds=0, seed=seed)

        truth = y[measured]
        ours, theirs = (committee.opinion(wafers, y, measured) for committee in (semi, plain))
        baseline_weights = blend_weights(_pair(theirs), truth, _BASELINE_PRIOR, seed)
        parts = _parts(ours, _pair(theirs) @ baseline_weights)
        weights = blend_weights(parts, truth, _PRIOR, seed)
        blended, alone = (np.mean((parts @ mix - truth) ** 2) for mix in (weights, _SERVE_BASELINE))
        if len(truth) >= _ENOUGH_TO_TELL and blended >= (1 - _LEAST_GAIN) * alone:
            weights = _SERVE_BASELINE
        return cls(semi, plain, views, weights, baseline_weights)

    @property
    def features(self) -> Ints:
        """The features that were found relevant."""
        return self.semi_supervised.preparation.features

    @property
    def pseudo_labels(self) -> int:
        return max(member.pseudo_labels for member in self.semi_supervised.members)

    def answer(self, wafers: Wafers, y: Floats, asked: Ints) -> Answer:
        """Estimate the wafers at `asked`, which may have come after the model was learned."""
        return self.answer_with_doubt(wafers, y, asked)[0]

    @without_library_threads
    def answer_with_doubt(self, wafers: Wafers, y: Floats, asked: Ints) -> tuple[Answer, Doubt]:
        ours, theirs = (part.opinion(wafers, y, asked) for part in (self.semi_supervised, self.labeled_only))
        baseline = _pair(theirs) @ self.baseline_weights
        # The baseline may have missed a measured excursion, which must not reach its neighbours that way.
        if not np.array_equal(ours.usual, y, equal_nan=True):
            theirs = self.labeled_only.opinion(wafers, ours.usual, asked)
        estimate = _parts(ours, _pair(theirs) @ self.baseline_weights) @ self.weights
        signs = ours.spread, ours.effects, ours.oddness, ours.is_excursion
        return Answer(estimate, baseline, ours.smoothed, *signs), ours.doubt


def _pair(opinion: Opinion) -> Floats:
    return np.column_stack([opinion.smoothed, opinion.trees])


def _parts(ours: Opinion, baseline: Floats) -> Floats:
    """Measured wafers alone seldom show what is far out, so the baseline has no say in an excursion."""
    return np.column_stack([_pair(ours), np.where(ours.is_excursion, ours.smoothed, baseline)])
