"""The Gaussian posterior of a region's image, with products, solutions and samples that need no matrix."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from fastsr.core.arrays import Array
from fastsr.estimation.bayes.normals import normals
from fastsr.losses import Loss
from fastsr.model.vectors import combine, dot
from fastsr.solve.reconstruct import Reconstruction
from fastsr.solvers import ConjugateGradient, Problem

_SOLVER = ConjugateGradient(line_tolerance=0.01)
_MOST_STEPS = 150
_FRAMES, _PRIOR = range(2)  # the two sources of noise


class Filter:
    """A small filter D, whose responses exist wherever it fits inside the image."""

    def __init__(self, taps: ArrayLike) -> None:
        self.taps = np.asarray(taps, float)

    def _windows(self, image: Array) -> Iterator[tuple[float, Array]]:
        rows, columns = np.subtract(image.shape[1:], self.taps.shape) + 1
        for row, column in np.argwhere(self.taps):
            yield float(self.taps[row, column]), image[:, row : row + rows, column : column + columns]

    def __call__(self, image: Array) -> Array:
        """Return ``D image``."""
        (tap, window), *others = self._windows(image)
        responses = tap * window
        for tap, window in others:
            responses += tap * window
        return responses

    def spread(self, responses: Array, out: Array, power: int = 1) -> None:
        """Add ``D' responses`` to `out`, with the taps raised to a power."""
        for tap, window in self._windows(out):
            window += tap**power * responses


def frame_noise(estimate: Reconstruction, loss: Loss, draw: int) -> list[Array]:
    """Return, for each fold, the sums that frames of pure noise would give. Their covariance is its stencil."""
    sums = [np.zeros_like(estimate.variable) for _ in estimate.groups]
    for group, batch, sampler, weights, _ in estimate.weighed(loss):
        noise = np.empty_like(batch.views.values)
        for view, frame, origin in zip(noise, batch.frames, batch.origins, strict=True):
            view[:] = normals((_FRAMES, draw, frame), origin, view.shape)
        sampler.fold(noise, sums[group], None, np.sqrt(weights), estimate.camera.lighting[batch.frames] * (1, 0))
    return sums


class Posterior:
    """The Gaussian with precision ``H / sigma**2``, where ``H = N + sum(D' diag(weights) D)``.

    N is the matrix of the estimate's folds. `weights` has one array for each filter, of the shape of its responses,
    and may be replaced at any time. Solving ends when a step changes the solution by less than the share `tolerance`.
    """

    def __init__(self, estimate: Reconstruction, filters: Sequence[Filter], tolerance: float) -> None:
        self.objective, self.filters, self.tolerance = estimate.objective(), filters, tolerance
        self.corner = estimate.region.corners[0] - estimate.region.margin
        self.weights = [np.ones_like(each(estimate.variable)) for each in filters]
        power, ones = self.objective.powers[0], np.ones_like(estimate.variable)
        self._diagonal = np.abs(self.objective.normal(ones, np.empty_like(ones))) * float(power.mean() / power.max())

    def product(self, vector: Array, out: Array) -> Array:
        """Write ``H vector``, and return it."""
        self.objective.normal(vector, out)
        for each, weights in zip(self.filters, self.weights, strict=True):
            each.spread(weights * each(vector), out)
        return out

    def solve(self, right_side: Array) -> Array:
        """Return ``inverse(H) right_side``."""
        diagonal = self._diagonal + 1e-12
        for each, weights in zip(self.filters, self.weights, strict=True):
            each.spread(weights, diagonal, 2)
        problem = Problem(self.product, right_side, _no_penalty, lambda pull, out: np.divide(pull, diagonal, out=out))
        solution = np.zeros_like(right_side)
        for step in itertools.islice(_SOLVER.steps(problem, solution), _MOST_STEPS):
            if step.size**2 * solution.size < self.tolerance**2 * dot(solution, solution):
                break
        return solution

    def mean(self, guess: Array) -> Array:
        """Return the mean. The tolerance is relative to its distance from `guess`."""
        return np.asarray(guess + self.solve(self.objective.right_side() - self.product(guess, np.empty_like(guess))))

    def pull(self, sums: list[Array]) -> Array:
        """Return the right side for other sums than the folds' own."""
        pulls = [fold.blur(each, adjoint=True) for fold, each in zip(self.objective.folds, sums, strict=True)]
        return self.objective.basis.mixed(np.sum(pulls, axis=0), adjoint=True)

    def deviation(self, noise: list[Array], draw: int) -> Array:
        """Return a sample less the mean, in units of sigma, given the `frame_noise` of that draw.

        This is from George Papandreou and Alan Yuille, "Gaussian Sampling by Local Perturbations".
        """
        pull = self.pull(noise)
        for index, (each, weights) in enumerate(zip(self.filters, self.weights, strict=True)):
            each.spread(np.sqrt(weights) * normals((_PRIOR, draw, index), self.corner, weights.shape), pull)
        return self.solve(pull)


def _no_penalty(_: Array, base: Array, out: Array) -> float:
    combine(1, base, 0, base, out)
    return 0.0
