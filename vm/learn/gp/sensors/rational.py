"""The rational quadratic kernel, 1 / (1 + squared distance / 2): a smooth curve on several scales."""

from dataclasses import dataclass

import numpy as np

from vm.learn.arrays import Singles
from vm.learn.gp.sensors.kernel import SensorKernel


@dataclass(frozen=True)
class RationalQuadratic(SensorKernel):
    variance: float = 0.3
    labeled_only_variance: float = 0.3
    relevance_width: float = 0.0
    length_width: float = 1.0

    def values(self, products: Singles, a: Singles, b: Singles) -> Singles:
        denominator = np.subtract((1 + a / 2)[:, None], products, out=products)
        denominator += b / 2
        return np.asarray(np.reciprocal(denominator, out=denominator))

    def diagonal(self, squares: Singles) -> float:
        return 1.0

    def pull(self, slopes: Singles, values: Singles, points: Singles) -> Singles:
        laplacian = slopes * values * values
        laplacian.flat[:: len(points) + 1] -= laplacian.sum(axis=1)
        return laplacian @ points
