"""The linear kernel: a straight line in every column."""

from dataclasses import dataclass

from vm.learn.arrays import Singles
from vm.learn.gp.sensors.kernel import SensorKernel


@dataclass(frozen=True)
class Linear(SensorKernel):
    variance: float = 0.3
    labeled_only_variance: float = 0.06  # few wafers say little of a sensor's range
    relevance_width: float = 1.0
    length_width: float = 0.0  # a length would only repeat the variance

    def values(self, products: Singles, a: Singles, b: Singles) -> Singles:
        return products

    def diagonal(self, squares: Singles) -> Singles:
        return squares

    def pull(self, slopes: Singles, values: Singles, points: Singles) -> Singles:
        return slopes @ points
