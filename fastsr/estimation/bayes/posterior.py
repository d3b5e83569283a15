"""The Gaussian posterior of a region's image, with products, solutions and samples that need no matrix."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from fastsr.core.arrays import Array
from fastsr.estimation.bayes.normals import normals
from fastsr.losses import Loss
from fastsr.model.fold import Fold
from fastsr.model.vectors import combine, dot
from fastsr.priors import Flat
from fastsr.solve.estimate import Estimate
from fastsr.solve.objective import Objective
from fastsr.solve.weights import weigh
from fastsr.solvers import ConjugateGradient, Problem, Step
from fastsr.solvers.minimize import minimize

_SOLVER = ConjugateGradient(maxiter=150, rtol=0, line_tolerance=0.01)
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

    def add_adjoint(self, responses: Array, out: Array, power: int = 1) -> None:
        """Add ``D' responses`` to `out`, with the taps raised to a power."""
        for tap, window in self._windows(out):
            window += tap**power * responses


def frame_noise(estimate: Estimate, loss: Loss, draw: int, *, growing: bool = False) -> list[Array]:
    """Return, for each fold, the sums that frames of pure noise would give. Their covariance is its stencil.

    The weights take no account of photon noise. If the noise is `growing`, it follows the brightness all the same.
    """
    sums = [np.zeros_like(estimate.variable) for _ in estimate.groups]
    for group, batch, sampler, weights, _ in weigh(estimate, loss):
        noise = np.empty_like(batch.views.values)
        for view, frame, origin in zip(noise, batch.frames, batch.origins, strict=True):
            view[:] = normals((_FRAMES, draw, frame), origin, view.shape)
        noise /= np.sqrt(estimate.camera.noise.precisions(estimate.burst.channels))[:, None, None]
        noise *= np.sqrt(estimate.camera.noise.growth(batch.views.values)) if growing else 1
        sampler.fold(noise, sums[group], None, np.sqrt(weights), estimate.camera.lighting.table[batch.frames] * (1, 0))
    return sums


@dataclass(frozen=True, eq=False)
class Posterior:
    """The Gaussian with precision ``H / sigma**2``, where ``H = N + sum(D' diag(weights) D)``."""

    objective: Objective
    """Its folds give N."""
    filters: Sequence[Filter]
    weights: Sequence[Array]
    """One for each filter, of the shape of its responses."""
    tolerance: float
    """Solving ends when a step changes the solution by less than this share."""
    corner: Array
    """The output pixel at which the region's image starts."""
    diagonal: Array
    """Roughly that of N."""

    @classmethod
    def of(cls, estimate: Estimate, folds: list[Fold], filters: Sequence[Filter], tolerance: float) -> "Posterior":
        """Return the posterior with weights of one."""
        objective, ones = Objective(estimate, folds, Flat()), np.ones_like(estimate.variable)
        power, corner = objective.powers[0], estimate.region.corners[0] - estimate.region.margin
        diagonal = np.abs(objective.normal(ones, np.empty_like(ones))) * float(power.mean() / power.max())
        return cls(objective, filters, [np.ones_like(each(ones)) for each in filters], tolerance, corner, diagonal)

    def product(self, vector: Array, out: Array) -> Array:
        """Write ``H vector``, and return it."""
        self.objective.normal(vector, out)
        for each, weights in zip(self.filters, self.weights, strict=True):
            each.add_adjoint(weights * each(vector), out)
        return out

    def solve(self, right_side: Array) -> Array:
        """Return ``inverse(H) right_side``."""
        diagonal = self.diagonal + 1e-12
        for each, weights in zip(self.filters, self.weights, strict=True):
            each.add_adjoint(weights, diagonal, 2)
        problem = Problem(self.product, right_side, _no_penalty, lambda x, out: np.divide(x, diagonal, out=out))

        def settled(x: Array, step: Step) -> bool:
            return step.size**2 * x.size < self.tolerance**2 * dot(x, x)

        return minimize(problem, np.zeros_like(right_side), _SOLVER, settled).x

    def mean(self, guess: Array) -> Array:
        """Return the mean. The tolerance is relative to its distance from `guess`."""
        return np.asarray(guess + self.solve(self.objective.right_side() - self.product(guess, np.empty_like(guess))))

    def right_side(self, sums: list[Array]) -> Array:
        """Return the right side for other sums than the folds' own."""
        right_sides = [fold.blur(each, adjoint=True) for fold, each in zip(self.objective.folds, sums, strict=True)]
        return self.objective.gathered(np.sum(right_sides, axis=0))

    def deviation(self, noise: list[Array], draw: int) -> Array:
        """Return a sample less the mean, in units of sigma, given the `frame_noise` of that draw.

        This is from George Papandreou and Alan Yuille, "Gaussian Sampling by Local Perturbations".
        """
        right_side = self.right_side(noise)
        for index, (each, weights) in enumerate(zip(self.filters, self.weights, strict=True)):
            each.add_adjoint(np.sqrt(weights) * normals((_PRIOR, draw, index), self.corner, weights.shape), right_side)
        return self.solve(right_side)


def _no_penalty(_: Array, base: Array, out: Array) -> float:
    """Stand for the prior of a `Problem` whose matrix holds it already."""
    combine(1, base, 0, base, out)
    return 0.0
