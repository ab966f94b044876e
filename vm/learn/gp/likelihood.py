"""Hyperparameters by maximum a posteriori: the marginal likelihood, its gradient, and log-normal priors."""

from collections.abc import Mapping

import numpy as np
from scipy.special import expit

from vm.learn.arrays import Floats, Ints, Singles
from vm.learn.features.inputs import Inputs
from vm.learn.gp.kernels import Kernel, Pairs, Same
from vm.learn.gp.levels import Levels, warp
from vm.learn.gp.process import (
    NUGGET,
    Hyperparameters,
    Process,
    fixed_covariance,
    inverse_factor,
    lift_noise,
    sensor_kernels,
)
from vm.learn.settings import Settings

_MOST_SKEW = 0.9
_LEAST_NOISE = 1e-4
_MOMENTUM, _MEMORY, _DAMPING = 0.6, 0.8, 0.5  # Adam's, for a few dozen steps

Blocks = dict[str, Floats]


class Prior:
    """Independent normal distributions on named blocks, which `hyperparameters` puts together.

    The log relevance of a feature in a layer is a sum of effects: of the kind of layer, the layer, the
    feature, and that very pair. So what is learned of one lag is shared with the others.
    """

    def __init__(self, settings: Settings, context: Floats, kinds: Ints, relevance: Floats) -> None:
        s, layers, features = settings, np.zeros(len(kinds)), np.zeros(len(relevance))
        variances = np.outer([s.linear_variance, s.nonlinear_variance], [1, s.regime_share])
        blocks = {
            "context": (np.log(context), s.variance_width),
            "variances": (np.log(variances).ravel(), s.variance_width),
            "noise": (np.log([s.noise_variance]), s.noise_width),
            "length": (np.zeros(1), s.linear_width),
            "kind": (np.array([s.own_run_odds, 0, s.lag_odds]), s.kind_width),
            "layer": (layers, s.layer_width),
            "feature": (np.log(relevance) / 2, s.feature_width),
            "cell": (np.outer(layers, features).ravel(), s.cell_width),
            "linear layer": (layers, s.linear_width),
            "linear feature": (features, s.linear_width),
            "tails": (np.zeros(1), s.tail_width),
            "feature tails": (features, s.feature_width),
            "skew": (np.zeros(1), s.skew_width),
        }
        self.kinds = kinds
        self.mean = np.concatenate([mean for mean, _ in blocks.values()])
        self.width = np.concatenate([np.full(len(mean), width) for mean, width in blocks.values()])
        ends = np.cumsum([len(mean) for mean, _ in blocks.values()]).tolist()
        self._places = dict(zip(blocks, map(slice, [0, *ends], ends), strict=False))

    def hyperparameters(self, standard: Floats) -> Hyperparameters:
        """At `standard` prior standard deviations from the mean."""
        flat = self.mean + self.width * standard
        at = {name: flat[place] for name, place in self._places.items()}
        logs = (at["kind"][self.kinds] + at["layer"])[:, None] + at["feature"]
        logs += at["cell"].reshape(logs.shape)
        return Hyperparameters(
            context=np.exp(at["context"], dtype=np.float32),
            variances=np.exp(at["variances"], dtype=np.float32).reshape(2, 2),
            linear=_softmax(logs + at["linear layer"][:, None] + at["linear feature"]),
            relevance=_softmax(logs) * np.float32(np.exp(at["length"][0])),
            tail_share=expit(at["tails"] + at["feature tails"]).astype(np.float32),
            noise=float(np.exp(at["noise"][0])) + _LEAST_NOISE,
            skew=_MOST_SKEW * float(np.tanh(at["skew"][0])),
        )

    def chain_rule(self, hyper: Hyperparameters, slopes: Blocks) -> Floats:
        """From a gradient by the hyperparameters to that by `standard`."""
        linear, relevance = slopes["linear"] * hyper.linear, slopes["relevance"] * hyper.relevance
        length, tails = relevance.sum(), slopes["tail_share"] * hyper.tail_share * (1 - hyper.tail_share)
        linear -= hyper.linear * linear.sum()
        cells = linear + relevance - hyper.relevance * (length / hyper.relevance.sum())
        by_block = {
            "context": slopes["context"] * hyper.context,
            "variances": (slopes["variances"] * hyper.variances).ravel(),
            "noise": slopes["noise"] * (hyper.noise - _LEAST_NOISE),
            "length": length,
            "kind": np.bincount(self.kinds, cells.sum(axis=1), 3),
            "layer": cells.sum(axis=1),
            "feature": cells.sum(axis=0),
            "cell": cells.ravel(),
            "linear layer": linear.sum(axis=1),
            "linear feature": linear.sum(axis=0),
            "tails": tails.sum(),
            "feature tails": tails,
            "skew": slopes["skew"] * (_MOST_SKEW - hyper.skew**2 / _MOST_SKEW),
        }
        flat = np.empty(len(self.mean))
        for name, place in self._places.items():
            flat[place] = by_block[name]
        return np.asarray(flat * self.width)


class Batch:
    """Measurements whose likelihood is taken jointly, with all that no hyperparameter changes."""

    def __init__(
        self, inputs: Inputs, y: Floats, features: Ints, levels: Levels, kernels: list[Kernel]
    ) -> None:
        pairs = Pairs(inputs, inputs)
        self.layers = inputs.layers.take(features, axis=3)
        self.tails = self.layers[:, 1].reshape(len(y), -1)
        self.missing = inputs.is_missing[:, features].astype(np.float32)
        self.context, self.same_regime = pairs.stack(kernels), pairs[Same("regime")]
        self.fixed = fixed_covariance(levels, pairs) + np.diag(lift_noise(levels, inputs))
        self.centred = levels.centred(y - inputs.lift)
        self.unit = levels.total / levels.scale(inputs.labels["regime"])
        self.noise_factor = np.ones(len(y))

    def evaluate(self, hyper: Hyperparameters) -> tuple[float, Blocks, Floats]:
        """The negative log marginal likelihood, its gradient, and each measurement's expected squared noise.

        Rasmussen and Williams (2006), equations 5.8 and 5.9, with the Jacobian of the warp.
        """
        count, points, shape = len(self.centred), hyper.points(self.layers), hyper.linear.shape
        kernels = sensor_kernels(hyper, points, points)
        sizes = [shared + peculiar * self.same_regime for shared, peculiar in hyper.variances]
        signal = (hyper.context @ self.context).reshape(count, count)
        signal += sizes[0] * kernels[0] + sizes[1] * kernels[1]
        noise, covariance = hyper.noise * self.noise_factor, self.fixed + signal
        covariance.flat[:: count + 1] += (
            noise + self.missing @ hyper.slope_variance + NUGGET * signal.diagonal()
        )

        root = inverse_factor(covariance)
        whitened = root @ (self.unit * warp(self.centred, hyper.skew))
        alpha, bend = whitened @ root, self.centred / np.hypot(1, self.centred)
        cost = whitened @ whitened / 2 - np.log(root.diagonal()).sum() - np.log1p(-hyper.skew * bend).sum()

        # The cost changes by the sum of `weights` times the change in the covariance.
        root32, alpha32 = root.astype(np.float32), alpha.astype(np.float32)
        weights = (root32.T @ root32 - alpha32[:, None] * alpha32) / 2
        diagonal = weights.diagonal()
        by_missing = diagonal @ self.missing
        weighted = [weights * kernel for kernel in kernels]
        by_variances = np.array([[block.sum(), np.vdot(block, self.same_regime)] for block in weighted])
        by_variances += (np.array([hyper.linear[0], hyper.relevance[0]]) @ by_missing)[:, None]

        # Both sensor kernels then change through a quadratic form in each column of the points.
        laplacian = weighted[1] * kernels[1] * sizes[1]
        laplacian.flat[:: count + 1] -= laplacian.sum(axis=1)
        pulls = (weights * sizes[0]) @ points, laplacian @ points
        by_weights = np.array([np.einsum("ij,ij->j", pull, points).reshape(shape) for pull in pulls])
        by_weights[:, 0] += np.outer(hyper.variances.sum(axis=1), by_missing)
        by_tails = [np.einsum("ij,ij->j", pull, self.tails).reshape(shape) for pull in pulls]
        slopes = {
            "context": self.context @ weights.ravel(),
            "variances": by_variances,
            "linear": by_weights[0],
            "relevance": by_weights[1],
            "tail_share": 2 * (by_tails[0] * hyper.linear + by_tails[1] * hyper.relevance).sum(axis=0),
            "noise": diagonal @ self.noise_factor,
            "skew": np.sum(
                bend / (1 - hyper.skew * bend) - alpha * self.unit * (np.hypot(1, self.centred) - 1)
            ),
        }
        return float(cost), slopes, np.maximum(noise - 2 * noise**2 * diagonal, 0)


def fit_process(
    inputs: Inputs,
    y: Floats,
    levels: Levels,
    relevance: Floats,
    kinds: Ints,
    kernels: Mapping[Kernel, float],
    settings: Settings,
) -> tuple[Process, Floats]:
    """Also gives each measurement's noise factor. Inputs with a `relevance` of 0 are left out.

    Each step of Adam (Kingma and Ba 2015) takes one batch of consecutive measurements. Student's t noise is
    a scale mixture, whose factors get a step of expectation-maximisation meanwhile.
    """
    features = np.flatnonzero(relevance)
    prior = Prior(settings, np.array(list(kernels.values())), kinds, relevance[features])
    in_time = np.argsort(inputs.coordinates["time"][:, 0], kind="stable")
    parts = np.array_split(in_time, -(-len(y) // settings.batch))
    batches = [Batch(inputs[rows], y[rows], features, levels, list(kernels)) for rows in parts]

    standard, momentum, squares = np.zeros((3, len(prior.mean)))
    steps = settings.steps * min(len(batches), 2)  # a step on one of several batches is less sure
    for step in range(1, steps + 1):
        batch, hyper = batches[-step % len(batches)], prior.hyperparameters(standard)
        _, slopes, squared_noise = batch.evaluate(hyper)
        batch.noise_factor = (settings.noise_dof + squared_noise / hyper.noise) / (settings.noise_dof + 1)
        gradient = len(batches) * prior.chain_rule(hyper, slopes) + standard
        momentum += (1 - _MOMENTUM) * (gradient - momentum)
        squares += (1 - _MEMORY) * (gradient**2 - squares)
        rate = settings.learning_rate * min(1, 2.2 - 2 * step / steps) / (1 - _MOMENTUM**step)
        standard -= rate * momentum / (np.sqrt(squares / (1 - _MEMORY**step)) + _DAMPING)

    factors = np.concatenate([batch.noise_factor for batch in batches])[np.argsort(in_time)]
    return Process(features, levels, prior.hyperparameters(standard)), factors


def _softmax(logs: Floats) -> Singles:
    weights = np.exp(logs - logs.max())
    return np.asarray(weights / weights.sum(), np.float32)
