"""One member of the committee: a Gaussian process and trees, learned from the same measurements."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from sklearn.base import clone
from xgboost import Booster, XGBRegressor

from vm.learn.arrays import Floats, Ints, evenly
from vm.learn.cotraining import CoTrainingRegressor, shallow_trees
from vm.learn.gaussian import GaussianProcess
from vm.learn.kernels import T, Kernels
from vm.learn.levels import Levels
from vm.learn.signals import Signals

_MOST_UNMEASURED = T.get("mu", 800)  # wafers that get a first estimate, and so may get a pseudo-label
_TREE_FEATURES = T.get("tf", 24)  # the most relevant of each view


@dataclass(frozen=True)
class Trees:
    """XGBoost on some of the features."""

    features: Ints
    booster: Booster


@dataclass(frozen=True)
class Member:
    """What is learned from one share of the measurements."""

    process: GaussianProcess
    trees: list[Trees]
    origin: float
    pseudo_labels: int

    @classmethod
    def learn(cls, signals: Signals, y: Floats, relevance: Floats, views: list[Ints], *, rounds: int, seed: int) -> Self:
        """Learn from wafers whose `y` is NaN where unmeasured. One view gives plain XGBoost."""
        signals, y, count = _sample(signals, y)
        process = _learn_process(signals, y, count, relevance)
        target = process.levels.standardise(y, signals.regime)

        origin = float(signals.time.min())
        chosen = [view[np.argsort(-relevance[view], kind="stable")[: _TREE_FEATURES * (1 if len(views) > 1 else 3)]] for view in views]
        inputs = [_tree_inputs(signals, features, origin) for features in chosen]
        learner = shallow_trees(seed).set_params(**T.get("xgb" if len(views) > 1 else "xgbb", {}))
        if len(views) == 1:
            return cls(process, [Trees(chosen[0], learner.fit(inputs[0][:count], target[:count]).get_booster())], origin, 0)
        ends = np.cumsum([block.shape[1] for block in inputs])
        team = CoTrainingRegressor(learner, views=np.split(np.arange(ends[-1]), ends[:-1]), rounds=T.get("rounds", rounds), random_state=seed)
        team.fit(np.hstack(inputs), target, teacher=_estimates(process, signals, y, count))
        trees = [Trees(f, fitted.get_booster()) for f, fitted in zip(chosen, team.estimators_, strict=True)]
        return cls(process, trees, origin, team.n_pseudo_labels_)

    def tree_estimates(self, signals: Signals) -> Floats:
        views = [own.booster.inplace_predict(_tree_inputs(signals, own.features, self.origin)) for own in self.trees]
        levels = self.process.levels
        return levels.mean(signals.regime) + levels.scale(signals.regime) * np.mean(views, axis=0, dtype=float)


def find_relevance(signals: Signals, y: Floats) -> Floats:
    """Weigh each feature by how well it follows a first fit that treats all features alike.

    That fit's estimates for many wafers show what matters far more surely than a few measurements can.
    """
    signals, y, count = _sample(signals, y)
    first = _learn_process(signals, y, count, np.ones(signals.layers.shape[2]))
    estimates = _estimates(first, signals, y, count)
    estimates[:count] += T.get("mix", .5) * (first.levels.standardise(y, signals.regime) - estimates)[:count]
    state = signals.layers[:, min(1, signals.layers.shape[1] - 1)]
    relevance = _correlation(state, estimates) ** T.get("pow", 1) + T.get("floor", 0.05)
    return relevance * (relevance >= np.sort(relevance)[-T.get("top", 120):][0])


def _sample(signals: Signals, y: Floats) -> tuple[Signals, Floats, int]:
    """The measured wafers, then a sample of the others, and the number of the former."""
    measured, unmeasured = np.flatnonzero(~np.isnan(y)), np.flatnonzero(np.isnan(y))
    rows = np.concatenate([measured, unmeasured[evenly(len(unmeasured), _MOST_UNMEASURED)]])
    return signals[rows], y[rows], len(measured)


def _learn_process(signals: Signals, y: Floats, count: int, relevance: Floats) -> GaussianProcess:
    levels = Levels.learn(y[:count], signals.regime[:count])
    return GaussianProcess.learn(signals[:count], y[:count], levels, Kernels.learn(signals, relevance))


def _estimates(process: GaussianProcess, signals: Signals, y: Floats, count: int) -> Floats:
    twins = np.where(np.isnan(y), -1, np.arange(len(y)))
    return process.levels.standardise(process.estimate(signals[:count], y[:count], signals, twins)[0], signals.regime)


def _correlation(X: Floats, y: Floats) -> Floats:
    X, y = X - X.mean(axis=0), y - y.mean()
    return np.asarray(np.abs(y @ X) / np.maximum(np.linalg.norm(X, axis=0) * np.linalg.norm(y), 1e-9)).round(6)


def _tree_inputs(signals: Signals, features: Ints, origin: float) -> Floats:
    sensors = signals.layers[:, :3, features].reshape(len(signals), -1)
    labels = np.column_stack([signals.tool, signals.context]) % 2**20  # small enough for XGBoost's float32
    return np.column_stack([sensors, signals.rhythm, signals.wear, signals.time - origin, labels])
