"""Processes given measurements. The factors are kept, so that an estimate takes only products."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from vm.learn.arrays import Floats, Ints, Mask, members
from vm.learn.gp.jumps import NEWEST, Gaps, add_jumps
from vm.learn.gp.kernels import Kernel, Pairs, diagonals
from vm.learn.gp.process import Points, Process, inverse_factor
from vm.learn.inputs import Inputs
from vm.learn.settings import Settings
from vm.learn.threads import in_threads

_CHUNK_PAIRS = 40_000  # so that a chunk's kernels stay in the cache
_FEWEST_IN_CHUNK = 100
_MANY_PAIRS = 1_000_000
_MANY_MEASUREMENTS = 400
_VARIANCE_WORK = 1_000_000  # for each wafer: processes, times the square of the measurements
_FEWEST_FOR_VARIANCES = 2  # processes
_BAND = 128  # rows of a triangular matrix


class ProcessPosteriors:
    """Several processes on the same inputs and measurements, which share their context kernels.

    Results have a row for each process, and are in the target's units. With `settings`, each process allows
    for jumps. `folds` has the process that is blind to each measurement, or -1 if it came after the fit.
    """

    def __init__(
        self,
        processes: Sequence[Process],
        kernels: Sequence[Kernel],
        inputs: Inputs,
        y: Floats,
        factors: Floats,
        settings: Settings | None = None,
        folds: Ints | None = None,
    ) -> None:
        self._processes = processes
        self._kernels = kernels
        self.inputs = inputs
        # What outliers add to their noise, which is no part of a held-out variance.
        self._excess = np.outer([process.hyper.noise for process in processes], factors - 1)
        folds = np.full(len(y), len(processes)) if folds is None else folds
        self._is_new = folds < 0
        self._points = [process.points(inputs) for process in processes]
        self._latent = np.array([process.latent(y, inputs) for process in processes])
        self._gaps = Gaps.between(inputs)
        self._jumps = np.zeros((len(processes), len(self._gaps)))  # their variances
        self._roots = self._factorised(factors)
        if settings and len(self._gaps):
            self._add_jumps(folds, settings)
        likely = np.flatnonzero(self._jumps.any(axis=0))
        self._gaps = self._gaps[likely]
        self._jumps = self._jumps[:, likely]
        self._alphas = [
            (root @ latent) @ root for root, latent in zip(self._roots, self._latent, strict=True)
        ]
        self._news = [self._due_to(number, np.flatnonzero(self._is_new)) for number in range(len(processes))]

    def predict(self, inputs: Inputs, *, has_variances: bool = True) -> Floats:
        """Return the means and the variances of what unmeasured wafers would measure.

        A third block has the news: how far the measurements that came after the fit have moved each mean.

        The variances are most of the work. Without them, that of a usual measured wafer stands in for each.
        """
        moments = np.empty((3, len(self._processes), len(inputs)))

        def fill(rows: slice) -> None:
            chunk = inputs[rows]
            points = [process.points(chunk) for process in self._processes]
            crosses = list(self._covariances(chunk, points, self.inputs, self._points))
            variances = self._variances(chunk, points, crosses) if has_variances else self._usual_variances
            for number, (process, cross) in enumerate(zip(self._processes, crosses, strict=True)):
                mean = cross @ self._alphas[number]
                news = cross @ self._news[number]
                moments[:2, number, rows] = process.moments(mean, variances[number], chunk)
                moments[2, number, rows] = news * process.levels.scale(chunk.labels["regime"])

        in_threads(fill, self._chunks(len(inputs)), is_large=len(inputs) * len(self.inputs) > _MANY_PAIRS)
        return moments

    def _variances(self, inputs: Inputs, points: list[Points], crosses: list[Floats]) -> Floats:
        """Return each process's latent variances: its noise, and what the measurements leave open.

        The latter takes work that grows with the square of the measurements. But the more there are, the
        better the processes agree on it. So only the first few work it out, and the others take their mean,
        except after a jump that they have found for themselves.
        """
        own = diagonals(self._kernels, inputs)
        pairs = zip(self._processes, points, strict=True)
        priors, noises = np.stack([process.variances(inputs, own, its) for process, its in pairs], axis=1)
        jumps = self._jumps @ self._gaps.passed(inputs).T
        priors += jumps
        count = max(_VARIANCE_WORK // len(self.inputs) ** 2, _FEWEST_FOR_VARIANCES)
        left = np.empty(priors.shape)
        for number, (root, cross) in enumerate(zip(self._roots, crosses, strict=True)):
            rows: slice | Mask = slice(None)
            if number >= count:
                left[number] = left[:count].mean(axis=0)
                rows = jumps[number] > 0
            left[number, rows] = np.maximum(priors[number, rows] - _explained(root, cross[rows]), 0)
        return np.asarray(left + noises)

    @cached_property
    def _usual_variances(self) -> Floats:
        """Each process's median variance of a measured wafer that is left out: (processes, 1)."""
        left_out = np.array([1 / np.vecdot(root.T, root.T) for root in self._roots])
        return np.asarray(np.median(left_out - self._excess, axis=1, keepdims=True))

    def held_out(self, groups: Ints) -> Floats:
        """Return what `predict` does for the measured wafers, each without any measurement of its group."""
        moments = self._without(groups)
        news = np.zeros(self._latent.shape)
        if self._is_new.any():
            news = self._is_new * (moments[0] - self._without(np.where(self._is_new, -1, groups))[0])
        return np.array([*moments, news])

    def _without(self, groups: Ints) -> Floats:
        """Return the held-out means and variances: Rasmussen and Williams (2006), 5.12, for blocks."""
        by_size: dict[int, list[Ints]] = {}
        for rows in members(groups).values():
            by_size.setdefault(len(rows), []).append(rows)
        moments = np.empty((2, *self._latent.shape))
        for number, process in enumerate(self._processes):
            mean = self._latent[number].copy()
            variance = -self._excess[number]
            for rows in map(np.array, by_size.values()):
                columns = self._roots[number].T[rows]
                covariances = np.linalg.inv(columns @ columns.mT)
                mean[rows] -= np.einsum("gij,gj->gi", covariances, self._alphas[number][rows])
                variance[rows] += np.einsum("gii->gi", covariances)
            moments[:, number] = process.moments(mean, np.maximum(variance, 0), self.inputs)
        return moments

    def means_without(self, inputs: Inputs, left_out: Sequence[Ints]) -> Iterator[Floats]:
        """Yield each process's estimates had it not been given the measurements at `left_out`."""
        points = [process.points(inputs) for process in self._processes]
        crosses = self._covariances(inputs, points, self.inputs, self._points)
        for number, (process, cross) in enumerate(zip(self._processes, crosses, strict=True)):
            blind = self._alphas[number] - self._due_to(number, left_out[number])
            yield process.moments(cross @ blind, np.full(len(inputs), process.hyper.noise), inputs)[0]

    def correlation(self, inputs: Inputs) -> Floats:
        """Return the correlation among what a few unmeasured wafers would measure, over all processes."""
        points = [process.points(inputs) for process in self._processes]
        total = np.zeros((len(inputs),) * 2)
        own = diagonals(self._kernels, inputs)
        crosses = self._covariances(inputs, points, self.inputs, self._points)
        for number, prior in enumerate(self._covariances(inputs, points, inputs, points)):
            whitened = self._roots[number] @ next(crosses).T
            noise = self._processes[number].variances(inputs, own, points[number]).noise
            total += prior - whitened.T @ whitened + np.diag(noise)
        return np.asarray(total / np.sqrt(np.outer(total.diagonal(), total.diagonal())))

    def prior_covariance(self, a: Inputs, b: Inputs) -> Floats:
        """Return the processes' mean prior covariance, likely jumps included, on their latent scale."""
        right = [process.points(b) for process in self._processes]
        total = np.zeros((len(a), len(b)))
        for rows in self._chunks(len(a)):
            left = [process.points(a[rows]) for process in self._processes]
            total[rows] = np.mean([*self._covariances(a[rows], left, b, right)], axis=0)
        return total

    def _factorised(self, factors: Floats) -> list[Floats]:
        """Return the inverse Cholesky factor of each process's covariance of the measurements."""
        inputs = self.inputs
        matrices = [np.zeros((len(inputs),) * 2) for _ in self._processes]
        own = diagonals(self._kernels, inputs)

        def fill(rows: slice) -> None:  # only the lower triangle is read
            left = [points[rows] for points in self._points]
            right = [points[: rows.stop] for points in self._points] if rows.start else left
            blocks = self._covariances(inputs[rows], left, inputs[: rows.stop], right)
            for matrix, block in zip(matrices, blocks, strict=True):
                matrix[rows, : rows.stop] = block

        def factorise(number: int) -> None:
            noise = self._processes[number].variances(inputs, own, self._points[number], factors).noise
            matrices[number].flat[:: len(inputs) + 1] += noise
            matrices[number] = inverse_factor(matrices[number])

        is_large = len(inputs) > _MANY_MEASUREMENTS
        in_threads(fill, self._chunks(len(inputs)), is_large=is_large)
        in_threads(factorise, range(len(matrices)), is_large=is_large)
        return matrices

    def _add_jumps(self, folds: Ints, settings: Settings) -> None:
        """Put the likely jumps into the factors. A new measurement may be an outlier instead."""
        new = np.flatnonzero(self._is_new)[-NEWEST:]
        steps = np.hstack([self._gaps.passed(self.inputs), np.arange(len(folds))[:, None] == new])
        log_odds = np.append(self._gaps.log_odds(settings), np.full(len(new), np.log(settings.outlier_odds)))
        for number, (root, latent) in enumerate(zip(self._roots, self._latent, strict=True)):
            variances = add_jumps(root, latent, folds == number, steps, log_odds, settings)
            self._jumps[number], excess = np.split(variances, [len(self._gaps)])
            self._excess[number, new] += excess

    def _due_to(self, number: int, rows: Ints) -> Floats:
        """Return the part of a process's weights that would go with the measurements at `rows`."""
        root = self._roots[number]
        columns = root[:, rows]
        return np.asarray(
            root.T @ (columns @ np.linalg.solve(columns.T @ columns, self._alphas[number][rows]))
        )

    def _chunks(self, count: int) -> Iterator[slice]:
        size = max(_CHUNK_PAIRS // len(self.inputs), _FEWEST_IN_CHUNK)
        return (slice(start, start + size) for start in range(0, count, size))

    def _covariances(
        self, a: Inputs, points_a: list[Points], b: Inputs, points_b: list[Points]
    ) -> Iterator[Floats]:
        pairs = Pairs(a, b)
        contexts = np.array([process.hyper.context for process in self._processes]) @ pairs.stack(
            self._kernels
        )
        for number, process in enumerate(self._processes):
            covariance = process.covariance(pairs, contexts[number], points_a[number], points_b[number])
            if (jumps := self._jumps[number]).any():
                covariance += (self._gaps.passed(a) * jumps) @ self._gaps.passed(b).T
            yield covariance


def _explained(root: Floats, cross: Floats) -> Floats:
    """Return how much of each wafer's variance the measurements explain, given its covariances with them.

    The bands skip most of the triangle's zeros. SciPy's triangular product would hold up the other threads.
    """
    ends = range(_BAND, len(root) + _BAND, _BAND)
    whitened = np.hstack([cross[:, :end] @ root[end - _BAND : end, :end].T for end in ends])
    return np.asarray(np.vecdot(whitened, whitened))
