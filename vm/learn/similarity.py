"""Sensor-similarity edges, and the solve that spreads values over any sparse graph."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve
from sklearn.neighbors import NearestNeighbors

from vm.learn.arrays import Floats


class SimilarityGraph:
    """Links wafers to the nearest of `points`, or to all within `radius`, with RBF weights.

    The RBF's `width` defaults to the median length of an edge among `points`.
    """

    def __init__(
        self, points: Floats, *, neighbours: int = 10, radius: float | None = None, width: float | None = None
    ) -> None:
        self._index = NearestNeighbors(n_neighbors=max(1, min(neighbours, len(points) - 1))).fit(points)
        self._radius = radius
        lengths = self._lengths(None).data if width is None and len(points) > 1 else np.zeros(0)
        self.width = width or (float(np.median(lengths[lengths > 0])) if lengths.any() else 1.0)

    def edges(self, wafers: Floats | None = None) -> sparse.csr_array:
        """Weights from new wafers to the points, or else the symmetric weights among the points."""
        weights = self._lengths(wafers)
        weights.data = np.exp(-0.5 * (weights.data / self.width) ** 2)
        return weights.maximum(weights.T) if wafers is None else weights

    def _lengths(self, wafers: Floats | None) -> sparse.csr_array:
        if self._radius is None:
            return sparse.csr_array(self._index.kneighbors_graph(wafers, mode="distance"))
        return sparse.csr_array(self._index.radius_neighbors_graph(wafers, self._radius, mode="distance"))


def smooth(edges: sparse.csr_array, values: Floats, trust: Floats) -> Floats:
    """Minimise `sum(trust * (f - values)**2) + f'Lf`, where L is the Laplacian of `edges`."""
    system = sparse.diags_array(trust + edges.sum(axis=1)) - edges
    return np.asarray(spsolve(system.tocsc(), (trust * values.T).T))
