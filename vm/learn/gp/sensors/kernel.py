"""What a kernel on the sensors must provide."""

from dataclasses import dataclass

from vm.learn.arrays import Singles
from vm.learn.saved import Saved


@dataclass(frozen=True)
class SensorKernel(Saved):
    """A kernel with a learned weight for each column of the points, which are (wafers, layers x features).

    All such kernels share their relevances. Each may depart from them as far as its widths allow, which are
    prior standard deviations on a log scale.
    """

    variance: float  # its expected share of the target's
    labeled_only_variance: float  # the same in the baseline
    relevance_width: float  # of its own relevance of a layer, and of a feature
    length_width: float  # of the sum of its weights, which is otherwise 1

    def values(self, products: Singles, a: Singles, b: Singles) -> Singles:
        """Return the kernel between two sets of points, given their weighted dot `products`.

        `a` and `b` have each point's product with itself. The result may overwrite `products`.
        """
        raise NotImplementedError

    def diagonal(self, squares: Singles) -> Singles | float:
        """Return the kernel between each point and itself, given that weighted dot product."""
        raise NotImplementedError

    def pull(self, slopes: Singles, values: Singles, points: Singles) -> Singles:
        """Return the kernel's part in the gradient, given the cost's `slopes` by each of its `values`.

        It is the matrix P for which the gradient by a weight is that column's sum of `P * points`, and the
        gradient by the points is `2 * P * weights`.
        """
        raise NotImplementedError
