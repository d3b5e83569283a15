"""Error bars and samples, under a Gaussian prior whose variance follows the detail of each neighbourhood.

The prior that makes the best picture is no description of the scene: its posterior is too wide on flat ground and far
too narrow in texture. So the variance of the differences is fitted to the frames around each pixel, by the evidence.
"""

from dataclasses import replace

import numpy as np

from fastsr.core.arrays import Array
from fastsr.estimation.bayes.posterior import Filter, Posterior, frame_noise
from fastsr.model.blur import Blur
from fastsr.solve.basis import Basis
from fastsr.solve.estimate import Estimate
from fastsr.solve.plan import Plan
from fastsr.solve.weights import fold_frames

_DIFFERENCES = Filter([[-1, 1]]), Filter([[-1], [1]])
_ROUNDS = 3  # of fitting the variances
_DRAWS = 6  # samples that give the standard deviation
_TOLERANCE = 0.01  # that of the `Posterior`
# Sigmas of windows, in frame pixels: detail changes from pixel to pixel, and the degrees of freedom slowly.
_NEAR, _FAR = 0.4, 3.0
_FIRST_FREEDOM = 0.3  # degrees of freedom to a pixel, before they are measured
_UNSEEN = 0.02  # of the usual weight of samples, below which a place is a hole
_TAILS = 2.0  # the RMS of the differences in a picture, over their mean size
_HYPERPRIOR = 0.001  # the degrees of freedom that the whole scene's detail counts for; it rules where no frame does


class Uncertainty:
    """The posterior of a region that was solved."""

    def __init__(self, solved: Estimate, plan: Plan) -> None:
        estimate = Estimate.of(solved.region, solved.camera, Basis(plan.colours), solved.image(), interpolated=False)
        self.estimate, self.plan = estimate, plan
        folds = fold_frames(estimate, plan.loss).folds
        self.posterior, self.mean = self._fitted(Posterior.of(estimate, folds, _DIFFERENCES, _TOLERANCE))

    def _window(self, sigma: float) -> Blur:
        return Blur.gaussian(sigma**2 * float(self.estimate.scale.prod()), self.estimate.burst.dtype)

    def _fitted(self, posterior: Posterior) -> tuple[Posterior, Array]:
        """Return the posterior with the prior's weights by MacKay's rule in each window, and its mean.

        At the greatest evidence, the variance is the energy of the mean's differences over the degrees of freedom
        that the frames determine. Those are the diagonal of ``N inverse(H)``, which one draw of noise estimates.
        """
        plan, mean = self.plan, self.estimate.variable
        noise = posterior.right_side(frame_noise(self.estimate, plan.loss, 0))
        freedom, share = np.full_like(mean, _FIRST_FREEDOM), 1 / len(_DIFFERENCES)
        # The wide window would carry freedom into a hole, whose smooth filling would then pass for a flat scene.
        seen = self._window(1.0)(posterior.diagonal) > _UNSEEN * posterior.objective.powers[0].mean()
        for round_ in range(_ROUNDS):
            if round_:
                freedom = np.maximum(self._window(_FAR)(noise * posterior.solve(noise)), 0) * seen
            weights = []
            for each in _DIFFERENCES:
                energy = self._window(_NEAR)(np.square(each(mean))) + _HYPERPRIOR * share * (_TAILS * plan.detail) ** 2
                counts = (freedom[:, : energy.shape[1], : energy.shape[2]] + _HYPERPRIOR) * share
                weights.append(self.estimate.camera.sigma**2 * counts / energy)
            posterior = replace(posterior, weights=weights)
            mean = posterior.mean(mean)
        return posterior, mean

    def _deviation(self, draw: int) -> Array:
        noise = frame_noise(self.estimate, self.plan.loss, draw, growing=True)
        return self.posterior.deviation(noise, draw) * self.estimate.camera.sigma

    def _delivered(self, variable: Array) -> Array:
        return self.estimate.burst.restored(self.estimate.region.delivered(self.estimate.basis.image(variable)))

    def sample(self, index: int) -> Array:
        """Return one of the samples of the region's box, in the units and the layout of the frames."""
        # Draw 0 fitted the variances, and the next ones make `std`.
        return self._delivered(self.mean + self._deviation(_DRAWS + 1 + index))

    def std(self, image: Array) -> Array:
        """Return the RMS distance of the posterior from a delivered image of the box, for each pixel."""
        burst, basis, region = self.estimate.burst, self.estimate.basis, self.estimate.region
        # The image is not this posterior's mean, since it was made under another prior.
        offset = np.atleast_3d(self._delivered(self.mean) - image) / burst.levels.units.astype(burst.dtype)
        variance = np.square(np.moveaxis(offset, 2, 0), order="C")
        for draw in range(1, _DRAWS + 1):
            variance += np.square(region.delivered(basis.image(self._deviation(draw)))) / _DRAWS
        # Neighbours have about the same variance, so pooling them does as well as many more draws.
        pooled = Blur.gaussian(float(region.grid.output.scale.mean()), burst.dtype)(variance)
        std = np.moveaxis(np.sqrt(pooled), 0, 2) * burst.levels.units.astype(burst.dtype)
        return np.asarray(std.reshape(image.shape))
