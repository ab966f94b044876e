"""One member of a committee: a Gaussian process and trees, learned from the same wafers."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from xgboost import Booster

from vm.learn.arrays import Floats, Ints, evenly
from vm.learn.cotraining import CoTrainingRegressor, shallow_trees
from vm.learn.gaussian import GaussianProcess
from vm.learn.kernels import Kernels
from vm.learn.levels import Levels
from vm.learn.signals import Signals

_MOST_UNMEASURED = 800  # wafers that get a first estimate, and so may get a pseudo-label
_MOST_FEATURES = 120
_TREE_FEATURES = 24  # the most relevant of a view; one view alone gets thrice as many
_LEAST_RELEVANCE = 0.05


@dataclass(frozen=True)
class Trees:
    """XGBoost on some of the features."""

    features: Ints
    booster: Booster


@dataclass(frozen=True)
class Member:
    """What is learned from one share of the wafers."""

    process: GaussianProcess
    trees: list[Trees]
    origin: float  # of the trees' clock
    pseudo_labels: int

    @classmethod
    def learn(
        cls,
        signals: Signals,
        y: Floats,
        share: Ints,
        relevance: Floats,
        views: list[Ints],
        *,
        rounds: int,
        seed: int,
    ) -> Self:
        """Learn from the rows `share`, where `y` is NaN for the unmeasured. One view gives plain XGBoost."""
        sample = _Sample.of(signals, y, share)
        process, origin = sample.process(relevance), float(sample.signals.time.min())
        most = _TREE_FEATURES * (1 if len(views) > 1 else 3)
        chosen = [view[np.argsort(-relevance[view], kind="stable")[:most]] for view in views]
        inputs = [_tree_inputs(sample.signals, features, origin) for features in chosen]
        if len(views) == 1:
            alone = shallow_trees(seed).set_params(n_estimators=80, learning_rate=0.08, max_depth=4)
            alone.fit(inputs[0][: sample.count], sample.target[: sample.count])
            return cls(process, [Trees(chosen[0], alone.get_booster())], origin, 0)

        # Pseudo-labels leave room for deeper trees than the measurements alone would.
        learner = shallow_trees(seed).set_params(n_estimators=60, learning_rate=0.15, max_depth=5)
        ends = np.cumsum([block.shape[1] for block in inputs])
        team = CoTrainingRegressor(
            learner, views=np.split(np.arange(ends[-1]), ends[:-1]), rounds=rounds, random_state=seed
        )
        team.fit(np.hstack(inputs), sample.target, teacher=sample.estimates(process))
        trees = [
            Trees(own, fitted.get_booster()) for own, fitted in zip(chosen, team.estimators_, strict=True)
        ]
        return cls(process, trees, origin, team.n_pseudo_labels_)

    def tree_estimates(self, signals: Signals) -> Floats:
        views = [
            own.booster.inplace_predict(_tree_inputs(signals, own.features, self.origin))
            for own in self.trees
        ]
        levels, standardised = self.process.levels, np.mean(views, axis=0, dtype=float)
        return np.asarray(levels.mean(signals.regime) + levels.scale(signals.regime) * standardised)


def find_relevance(signals: Signals, y: Floats, share: Ints) -> Floats:
    """Weigh each feature by how well it follows a first fit that treats all features alike.

    That fit's estimates for many wafers show what matters far more surely than a few measurements can.
    """
    sample = _Sample.of(signals, y, share)
    estimates = sample.estimates(sample.process(np.ones(signals.layers.shape[2])))
    estimates = np.nanmean([estimates, sample.target], axis=0)
    state = sample.signals.layers[:, min(1, signals.layers.shape[1] - 1)]
    state, estimates = state - state.mean(axis=0), estimates - estimates.mean()
    lengths = np.maximum(np.linalg.norm(state, axis=0) * np.linalg.norm(estimates), 1e-9)
    relevance = (np.abs(estimates @ state) / lengths).round(6) + _LEAST_RELEVANCE
    relevance[np.argsort(-relevance, kind="stable")[_MOST_FEATURES:]] = 0
    return np.asarray(relevance)


@dataclass(frozen=True)
class _Sample:
    """The `count` measured wafers, then some of the others."""

    signals: Signals
    y: Floats
    count: int
    levels: Levels

    @classmethod
    def of(cls, signals: Signals, y: Floats, share: Ints) -> Self:
        measured, unmeasured = share[~np.isnan(y[share])], share[np.isnan(y[share])]
        rows = np.concatenate([measured, unmeasured[evenly(len(unmeasured), _MOST_UNMEASURED)]])
        return cls(signals[rows], y[rows], len(measured), Levels.learn(y[measured], signals.regime[measured]))

    @property
    def target(self) -> Floats:
        return self.levels.standardise(self.y, self.signals.regime)

    def process(self, relevance: Floats) -> GaussianProcess:
        kernels = Kernels.learn(self.signals, relevance)
        return GaussianProcess.learn(self.signals[: self.count], self.y[: self.count], self.levels, kernels)

    def estimates(self, process: GaussianProcess) -> Floats:
        """Standardised, and each without its own measurement."""
        twins = np.where(np.isnan(self.y), -1, np.arange(len(self.y)))
        mean, _ = process.estimate(self.signals[: self.count], self.y[: self.count], self.signals, twins)
        return self.levels.standardise(mean, self.signals.regime)


def _tree_inputs(signals: Signals, features: Ints, origin: float) -> Floats:
    sensors = signals.layers[:, :3, features].reshape(len(signals), -1)
    labels = np.column_stack([signals.tool, signals.context]) % 2**20  # small enough for XGBoost's float32
    return np.column_stack([sensors, signals.rhythm, signals.wear, signals.time - origin, labels])
