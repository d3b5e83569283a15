"""Noise, prior weight and PSF with the image integrated out: exactly for a Gaussian prior, variationally for others.

The evidence is that of Michael Tipping and Christopher Bishop, "Bayesian Image Super-Resolution". The variational
bound is that of Derin Babacan, Rafael Molina and Aggelos Katsaggelos, "Variational Bayesian Super Resolution".
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastsr.core.arrays import Array
from fastsr.estimation.bayes.lanczos import log_determinant
from fastsr.estimation.bayes.posterior import Filter, Posterior, frame_noise
from fastsr.losses import Loss
from fastsr.model.vectors import dot
from fastsr.priors import Markov
from fastsr.priors.field import Clique
from fastsr.psf import PSF
from fastsr.solve.estimate import Estimate
from fastsr.solve.weights import fold_frames

_MOST_ROUNDS = 20
_MOST_CHANGE = 8.0  # of the weight, in one round
_REJECTED = 0.01  # the weight below which a sample says nothing about the noise


class Inference(NamedTuple):
    """The posterior means of all that is unknown. Values are normalised."""

    posterior: Posterior
    mean: Array
    noise: float
    weight: float
    """The prior's precision over the noise's."""
    freedom: float
    """The degrees of freedom that the frames determine, less those that the prior leaves free anyway."""
    misfit: float
    """The weighted sum of the squared residuals."""


class Evidence:
    """The frames of a small region, folded once. Traces are estimated from `draws` draws of noise.

    Parameters
    ----------
    noise : float, optional
        The normalised noise, if it is known.
    tolerance : float
        The relative change of a solution, and a fifth of that of the weight, at which they count as settled.
    """

    def __init__(
        self, estimate: Estimate, loss: Loss, noise: float | None = None, draws: int = 1, tolerance: float = 0.01
    ) -> None:
        self.estimate, self.noise, self.tolerance, counts = estimate, noise, tolerance, []
        self.data = fold_frames(estimate, loss, lambda each: counts.append(np.count_nonzero(each.weights > _REJECTED)))
        self.samples = int(sum(counts)) * estimate.burst.channels
        self.draws = [frame_noise(self.estimate, loss, draw) for draw in range(draws)]

    def infer(self, prior: Markov, psfs: tuple[PSF, ...]) -> Inference:
        """Update the image's posterior, the noise and the prior's weight in turn, until the weight has settled.

        The updates are MacKay's, which have the fixed point of expectation maximisation and reach it far sooner.
        """
        estimate, cliques, weight = self.estimate.under(prior, psfs), prior.cliques(), prior.weight or 1.0
        filters = [Filter(clique.taps) for clique in cliques]
        posterior = Posterior.of(estimate, self.data.folds, filters, self.tolerance)
        mean, probes, variances = estimate.variable, list(map(posterior.right_side, self.draws)), np.zeros(len(cliques))
        for _ in range(_MOST_ROUNDS):
            squares = [each(mean) ** 2 + float(variance) for each, variance in zip(filters, variances, strict=True)]
            bounds = _bounds(cliques, prior.group, squares, estimate.burst.levels.unit)
            posterior = replace(posterior, weights=[weight * each for each in bounds])
            mean = posterior.mean(mean)
            freedom = float(np.mean([dot(probe, posterior.solve(probe)) for probe in probes]))
            fitted = dot(mean, posterior.objective.normal(mean, np.empty_like(mean)))
            misfit = max(2 * self.data.constant + fitted - 2 * dot(mean, posterior.objective.right_side()), 1e-12)
            noise = self.noise or float(np.sqrt(misfit / max(self.samples - freedom, 1)))
            found = Inference(posterior, mean, noise, weight, max(freedom - len(mean), 1e-3), misfit)
            change = np.clip(noise**2 * found.freedom / (_roughness(found) + 1e-20), 1 / _MOST_CHANGE, _MOST_CHANGE)
            if abs(np.log(change)) < 5 * self.tolerance and (variances.any() or is_quadratic(prior)):
                break
            weight *= float(change)
            if not is_quadratic(prior):
                deviations = [posterior.deviation(sums, draw) for draw, sums in enumerate(self.draws)]
                variances = noise**2 * np.array(
                    [np.mean([np.mean(each(one) ** 2) for one in deviations]) for each in posterior.filters]
                )
        return found

    def logarithm(self, found: Inference, draws: int = 1) -> float:
        """Return the log evidence of an inference under a Gaussian prior on differences, less a constant."""
        planes, variance = len(found.mean), found.noise**2
        determinant = log_determinant(found.posterior.product, found.mean, draws)
        occam = determinant - (found.mean.size - planes) * np.log(found.weight)
        return float(
            -((self.samples - planes) * np.log(variance) + occam + (found.misfit + _roughness(found)) / variance) / 2
        )

    def matched(self, prior: Markov, found: Inference) -> Markov:
        """Return a prior with the weight at which it pulls on the posterior mean as hard as the inferred one did.

        The mode under that weight is then near the mean. Under the inferred weight itself it would be far smoother.
        """
        burst, mean = self.estimate.burst, found.mean
        cliques = prior.cliques()
        squares = [Filter(clique.taps)(mean) ** 2 for clique in cliques]
        roughness = sum(map(dot, squares, _bounds(cliques, prior.group, squares, burst.levels.unit)))
        return replace(prior, weight=found.noise**2 * found.freedom / (roughness + 1e-20))


def is_quadratic(prior: Markov) -> bool:
    """Return whether a prior is Gaussian, so that the bound on its evidence is exact."""
    return not any(np.isfinite(clique.thresholds).any() for clique in prior.cliques())


def _roughness(found: Inference) -> float:
    """Return ``mean' A mean``, with A the prior's part of the posterior's matrix."""
    pairs = zip(found.posterior.filters, found.posterior.weights, strict=True)
    return sum(dot(each(found.mean) ** 2, weights) for each, weights in pairs)


def _bounds(cliques: list[Clique], group: int, squares: list[Array], unit: float) -> list[Array]:
    """Return the weights of the quadratics that touch the Huber potentials at some squared responses."""
    bounds = []
    for index, clique in enumerate(cliques):
        first = index - index % group
        size = np.sqrt(np.sum(squares[first : first + group], axis=0)) + 1e-12
        parts = np.column_stack(np.broadcast_arrays(np.ravel(clique.weights), np.ravel(clique.thresholds) / unit))
        bounds.append(np.sum([weight * np.minimum(threshold / size, 1) for weight, threshold in parts.tolist()], 0))
    return bounds
