"""One member of a committee: a Gaussian process and trees, learned from the same wafers."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from xgboost import Booster

from vm.learn.arrays import Floats, Ints
from vm.learn.cotraining import CoTrainingRegressor, shallow_trees
from vm.learn.gaussian import GaussianProcess, Posterior
from vm.learn.kernels import Scaling
from vm.learn.levels import Levels
from vm.learn.signals import Signals

_MOST_FEATURES = 120
_TREE_FEATURES = 24  # the most relevant of a view; one view alone gets thrice as many
_LEAST_RELEVANCE = 0.05


@dataclass(frozen=True)
class Sample:
    """The `count` measured wafers that a member learns from, then unmeasured ones."""

    signals: Signals
    y: Floats
    count: int
    levels: Levels

    @classmethod
    def of(cls, signals: Signals, y: Floats) -> Self:
        count = int(np.count_nonzero(~np.isnan(y)))
        return cls(signals, y, count, Levels.learn(y[:count], signals.regime[:count]))

    @property
    def target(self) -> Floats:
        return self.levels.standardise(self.y, self.signals.regime)

    def process(self, relevance: Floats) -> GaussianProcess:
        scaling = Scaling.learn(self.signals, relevance)
        return GaussianProcess.learn(self.signals[: self.count], self.y[: self.count], self.levels, scaling)

    def estimates(self, process: GaussianProcess) -> Floats:
        """Standardised, and each without its own measurement."""
        twins = np.where(np.isnan(self.y), -1, np.arange(len(self.y)))
        posterior = Posterior([process], self.signals[: self.count], self.y[: self.count])
        (mean,), _ = posterior.estimate(self.signals, twins, has_spread=False)
        return self.levels.standardise(mean, self.signals.regime)

    def relevance(self) -> Floats:
        """Weigh each feature by how well it follows a first fit that treats all features alike.

        That fit's estimates for many wafers show what matters far more surely than a few measurements can.
        """
        estimates = self.estimates(self.process(np.ones(self.signals.layers.shape[2])))
        estimates = np.nanmean([estimates, self.target], axis=0)
        state = self.signals.layers[:, 1 if self.signals.has_graph else 0]
        state, estimates = state - state.mean(axis=0), estimates - estimates.mean()
        lengths = np.maximum(np.linalg.norm(state, axis=0) * np.linalg.norm(estimates), 1e-9)
        relevance = (np.abs(estimates @ state) / lengths).round(6) + _LEAST_RELEVANCE
        relevance[np.argsort(-relevance, kind="stable")[_MOST_FEATURES:]] = 0
        return np.asarray(relevance)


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
    def learn(cls, sample: Sample, relevance: Floats, views: list[Ints], *, rounds: int, seed: int) -> Self:
        """One view gives plain XGBoost."""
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


def _tree_inputs(signals: Signals, features: Ints, origin: float) -> Floats:
    sensors = signals.layers[:, :3, features].reshape(len(signals), -1)
    labels = np.column_stack([signals.tool, signals.context]) % 2**20  # small enough for XGBoost's float32
    return np.column_stack([sensors, signals.rhythm, signals.wear, signals.time - origin, labels])
