"""Hyperparameters by maximum a posteriori: the marginal likelihood, its gradient, and the optimiser."""

from collections.abc import Mapping, Sequence

import numpy as np

from vm.learn.architecture import Architecture
from vm.learn.arrays import Floats, Ints
from vm.learn.gp.kernels import Kernel, Pairs, Same
from vm.learn.gp.levels import Levels, warp
from vm.learn.gp.prior import Blocks, Prior
from vm.learn.gp.process import (
    NUGGET,
    Hyperparameters,
    Process,
    fixed_covariance,
    inverse_factor,
    lift_noise,
    sensor_kernels,
)
from vm.learn.gp.sensors.kernel import SensorKernel
from vm.learn.inputs import Inputs
from vm.learn.settings import Settings

# Adam's constants, for a few dozen steps.
_MOMENTUM = 0.6
_MEMORY = 0.8
_DAMPING = 0.5


class Batch:
    """Measurements whose likelihood is taken jointly, with all that no hyperparameter changes."""

    def __init__(
        self, inputs: Inputs, y: Floats, features: Ints, levels: Levels, kernels: list[Kernel]
    ) -> None:
        pairs = Pairs(inputs, inputs)
        self.layers = inputs.layers.take(features, axis=3)
        self.tails = self.layers[:, 1].reshape(len(y), -1)
        self.missing = inputs.unknown[:, features]
        self.context = pairs.stack(kernels)
        self.context[:, :: len(y) + 1] += [kernel.unknown(inputs) for kernel in kernels]
        self.same_regime = pairs[Same("regime")]
        self.fixed = fixed_covariance(levels, pairs) + np.diag(lift_noise(levels, inputs))
        self.centred = levels.centred(y - inputs.lift)
        self.unit = levels.total / levels.scale(inputs.labels["regime"])
        self.noise_factor = np.ones(len(y))

    def evaluate(self, hyper: Hyperparameters) -> tuple[float, Blocks, Floats]:
        """Return the negative log marginal likelihood, its gradient, and each expected squared noise.

        Rasmussen and Williams (2006), equations 5.8 and 5.9, with the Jacobian of the warp.
        """
        count = len(self.centred)
        points = hyper.points(self.layers)
        shape = hyper.weights.shape
        kernels = sensor_kernels(hyper, points, points)
        sizes = [shared + peculiar * self.same_regime for shared, peculiar in hyper.variances]
        signal = (hyper.context @ self.context).reshape(count, count)
        signal += sum(size * kernel for size, kernel in zip(sizes, kernels, strict=True))
        noise = hyper.noise * self.noise_factor
        covariance = self.fixed + signal
        covariance.flat[:: count + 1] += (
            noise + self.missing @ hyper.slope_variance + NUGGET * signal.diagonal()
        )

        root = inverse_factor(covariance)
        whitened = root @ (self.unit * warp(self.centred, hyper.skew))
        alpha = whitened @ root
        bend = self.centred / np.hypot(1, self.centred)
        cost = whitened @ whitened / 2 - np.log(root.diagonal()).sum() - np.log1p(-hyper.skew * bend).sum()

        # The cost changes by the sum of `weights` times the change in the covariance.
        root32 = root.astype(np.float32)
        alpha32 = alpha.astype(np.float32)
        weights = (root32.T @ root32 - alpha32[:, None] * alpha32) / 2
        diagonal = weights.diagonal()
        by_missing = diagonal @ self.missing
        weighted = [weights * kernel for kernel in kernels]
        by_variances = np.array([[block.sum(), np.vdot(block, self.same_regime)] for block in weighted])
        by_variances += (hyper.weights[:, 0] @ by_missing)[:, None]

        pulls = [
            sensor.pull(weights * size, kernel, points.values)
            for sensor, size, kernel in zip(hyper.sensors, sizes, kernels, strict=True)
        ]
        by_weights = np.array([np.einsum("ij,ij->j", pull, points.values) for pull in pulls]).reshape(shape)
        by_weights[:, 0] += np.outer(hyper.variances.sum(axis=1), by_missing)
        by_tails = np.array([np.einsum("ij,ij->j", pull, self.tails) for pull in pulls]).reshape(shape)
        slopes = {
            "context": self.context @ weights.ravel(),
            "variances": by_variances,
            "weights": by_weights,
            "tail_share": 2 * (by_tails * hyper.weights).sum(axis=(0, 1)),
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
    layer_kinds: Sequence[tuple[str, float]],
    kernels: Mapping[Kernel, float],
    settings: Settings,
    sensors: Sequence[SensorKernel] = Architecture.sensors,
    strong: Floats | None = None,
) -> tuple[Process, Floats]:
    """Fit a process, and return it with each measurement's noise factor. Irrelevant inputs are left out.

    `strong` has the variance of any strong effect that is already known of each input.

    Each step of Adam (Kingma and Ba 2015) takes one batch of consecutive measurements. Student's t noise is
    a scale mixture, whose factors get a step of expectation-maximisation meanwhile.
    """
    features = np.flatnonzero(relevance)
    prior = Prior(
        settings,
        np.array(list(kernels.values())),
        sensors,
        layer_kinds,
        relevance[features],
        None if strong is None else strong[features],
    )
    in_time = np.argsort(inputs.coordinates["time"][:, 0], kind="stable")
    parts = np.array_split(in_time, -(-len(y) // settings.batch))
    batches = [Batch(inputs[rows], y[rows], features, levels, list(kernels)) for rows in parts]

    standard, momentum, squares = np.zeros((3, len(prior.mean)))
    steps = settings.steps * min(len(batches), 2)  # a step on one of several batches is less sure
    for step in range(1, steps + 1):
        batch = batches[-step % len(batches)]
        hyper = prior.hyperparameters(standard)
        _, slopes, squared_noise = batch.evaluate(hyper)
        batch.noise_factor = (settings.noise_dof + squared_noise / hyper.noise) / (settings.noise_dof + 1)
        gradient = len(batches) * prior.chain_rule(hyper, slopes) + standard
        momentum += (1 - _MOMENTUM) * (gradient - momentum)
        squares += (1 - _MEMORY) * (gradient**2 - squares)
        rate = settings.learning_rate * min(1, 2.2 - 2 * step / steps) / (1 - _MOMENTUM**step)
        standard -= rate * momentum / (np.sqrt(squares / (1 - _MEMORY**step)) + _DAMPING)

    factors = np.concatenate([batch.noise_factor for batch in batches])[np.argsort(in_time)]
    return Process(features, tuple(kernels), levels, prior.hyperparameters(standard)), factors
