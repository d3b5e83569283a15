"""The cost that a solver sees: folded frames and a prior, as functions of the variable that the prior acts on."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from fastsr.core.arrays import Array
from fastsr.losses import Loss
from fastsr.model.blur import Blur
from fastsr.model.fold import Fold
from fastsr.model.vectors import combine
from fastsr.priors import Markov, Prior
from fastsr.solve.basis import mix
from fastsr.solve.density import THIN, Density
from fastsr.solve.estimate import Estimate
from fastsr.solve.region import Batch
from fastsr.solve.weights import weigh
from fastsr.solvers import Problem
from fastsr.solvers.preconditioner import blending, filter_radius, filtering, inverse_filter

_UNKNOWN_CURVATURE = 0.05  # of the data term's at zero frequency: what a prior without a spectrum is taken to have
_MOST_LEVERAGE = 0.7  # corrections grow as 1 / (1 - leverage), so they need a limit


class Objective:
    """The cost of an estimate's variable, given a fold for each group and a prior.

    The folds may hold only a `share` of the frames.
    """

    def __init__(self, estimate: Estimate, folds: Sequence[Fold], prior: Prior, share: float = 1.0) -> None:
        burst, basis = estimate.burst, estimate.basis
        self.burst, self.basis, self.prior = burst, basis, prior
        self.folds = [replace(fold, blur=basis.before(blur)) for fold, blur in zip(folds, estimate.blurs, strict=True)]
        self.field = prior.field(burst.levels.unit, burst.dtype) if isinstance(prior, Markov) else None
        # The mean curvature, as spectra. It is the same for every tile of an image.
        densities = _densities(estimate, share)
        power = sum(density * fold.blur.power for fold, density in zip(self.folds, densities, strict=True))
        shares = np.ones(burst.planes) if burst.mosaic is None else np.bincount(burst.mosaic.ravel()) / 4
        precisions = estimate.camera.noise.precisions(burst.channels)
        self._usual_density, self._region = sum(densities), estimate.region
        self.powers = [power * each for each in (shares * precisions) @ basis.colours**2]
        self._weighted = replace(basis, colours=precisions[:, None] * basis.colours)
        self.spectrum = self.field.spectrum if self.field else _UNKNOWN_CURVATURE * self.powers[0][0, 0]
        self._radius = filter_radius(estimate.scale.max())
        self._pixels_to_a_sample = estimate.scale.prod() * burst.planes / burst.channels / estimate.camera.independent

    def gathered(self, sums: Array, out: Array | None = None) -> Array:
        """Return the gradient in the variable from that in each channel, which counts by its precision."""
        return self._weighted.mixed(sums, adjoint=True, out=out)

    def normal(self, variable: Array, out: Array) -> Array:
        """Write the product with the data term's matrix, and return it."""
        image = self.basis.mixed(variable, out=out)
        return self.gathered(_normal(self.folds, image, out if image is variable else None), out)

    def right_side(self) -> Array:
        """Return the data term's gradient at a variable of zero, negated."""
        return self.gathered(_right_side(self.folds))

    def penalty(self, variable: Array, base: Array, out: Array) -> float:
        """Write `base` plus the prior's gradient, and return its value."""
        if self.field:
            return self.field(variable, base, out)
        burst = self.burst
        image = burst.restored(self.basis.image(variable))
        value, gradient = self.prior.evaluate(image)
        if np.shape(gradient) != image.shape or not (np.isfinite(value) and np.isfinite(gradient).all()):
            raise ValueError(f"the prior must return a finite value and a finite gradient of shape {image.shape}")
        planes = np.array(
            np.moveaxis(np.atleast_3d(gradient) * burst.levels.units / burst.levels.unit**2, 2, 0),
            burst.dtype,
            order="C",
        )
        combine(1, base, 1, self.basis.mixed(planes, adjoint=True), out)
        return float(value) / burst.levels.unit**2

    def leverage(self) -> float:
        """Return the share of a sample's noise that a flat image follows."""
        freedom = float(np.mean([power / (power + self.spectrum + 1e-12) for power in self.powers]))
        return float(min(freedom * self._pixels_to_a_sample, _MOST_LEVERAGE))

    def problem(self, parts: Callable[[], Sequence[Callable[[Array], Array]]] | None = None) -> Problem:
        """Return the cost as a solver takes it."""
        return Problem(self.normal, self.right_side(), self.penalty, self._preconditioner(self.powers), parts)

    @property
    def separable(self) -> bool:
        """Whether there are several planes, and the cost is a sum of one for each."""
        coupling = self._weighted.colours.T @ self.basis.colours
        apart = np.allclose(coupling, np.diag(np.diag(coupling)), atol=1e-6 * np.diag(coupling).min())
        return apart and len(coupling) > 1 and self.field is not None and self.burst.mosaic is None

    def of_plane(self, plane: int) -> Problem:
        """Return the cost of one plane of a `separable` variable, as a solver takes it."""
        gain = np.sqrt(self._weighted.colours[:, plane] @ self.basis.colours[:, plane])
        folds = [
            replace(fold, blur=Blur([(rows * gain, columns) for rows, columns in fold.blur.terms], fold.blur.dtype))
            for fold in self.folds
        ]
        sums = [replace(fold, sums=mix(self._weighted.colours.T[[plane]], fold.sums)) for fold in self.folds]
        return Problem(
            partial(_normal, folds), _right_side(sums), self.penalty, self._preconditioner([self.powers[plane]])
        )

    @cached_property
    def density(self) -> Density:
        """The local weight of the samples."""
        return Density.of(self._region, self.folds, self._usual_density)

    @cached_property
    def _thin(self) -> Array | None:
        return self.density.thin()

    def _preconditioner(self, powers: Sequence[Array]) -> Callable[[Array, Array], Array] | None:
        def filters(share: float) -> list[Blur]:
            # At edges a Huber prior is far less stiff than where the image is flat.
            curvatures = (power * share + self.spectrum / 2 for power in powers)
            return [inverse_filter(curvature, self._radius, self.burst.dtype) for curvature in curvatures]

        if not np.any(self.spectrum):  # without a prior, the slow pace of fine detail is what keeps the noise out
            return None
        return filtering(filters(1)) if self._thin is None else blending(filters(1), filters(THIN), self._thin)


def _normal(folds: Sequence[Fold], image: Array, out: Array | None) -> Array:
    total = folds[0].normal(image, out)
    for fold in folds[1:]:
        combine(1, total, 1, fold.normal(image), total)
    return total


def _right_side(folds: Sequence[Fold]) -> Array:
    total = folds[0].right_side()
    for fold in folds[1:]:
        combine(1, total, 1, fold.right_side(), total)
    return total


def _densities(estimate: Estimate, share: float) -> list[float]:
    """Return the mean weight of each group's samples to a pixel."""
    camera = estimate.camera
    weights = camera.lighting.gains**2 * camera.weights * share
    return [weights[group.frames].sum() / abs(np.linalg.det(group.jacobian)) for group in estimate.groups]


def frame_gradients(estimate: Estimate, loss: Loss) -> list[Callable[[Array], Array]]:
    """Return, for each frame, the gradient of its share of the data term as a function of the variable."""
    camera, basis = estimate.camera, estimate.basis
    precisions = camera.noise.precisions(estimate.burst.channels)[:, None, None]

    def gradient(blur: Blur, batch: Batch, weights: Array, variable: Array) -> Array:
        sampler, lighting = estimate.region.sampler(batch, camera.motion), camera.lighting.table[batch.frames]
        gains, offsets = lighting.astype(variable.dtype).T[..., None, None, None]
        residuals = sampler.sample(blur(basis.mixed(variable))) - (batch.views.values - offsets) / gains
        sums = np.zeros_like(variable)
        sampler.fold(residuals, sums, None, weights, lighting**2 * (1, 0))
        sums *= precisions
        return basis.mixed(blur(sums, adjoint=True), adjoint=True)

    blurs = [basis.before(blur) for blur in estimate.blurs]
    return [
        partial(gradient, blurs[group], batch.select(batch.frames == frame), weights[batch.frames == frame])
        for group, batch, _, weights, _ in weigh(estimate, loss)
        for frame in np.unique(batch.frames)
    ]
