"""Error bars and samples, under a Gaussian prior whose variance follows the detail of each neighbourhood.

The prior that makes the best picture is no description of the scene: its posterior is too wide on flat ground and far
too narrow in texture. So the variance of the differences is fitted to the frames around each pixel, by the evidence.
"""

import numpy as np

from fastsr.core.arrays import Array
from fastsr.estimation.bayes.posterior import Filter, Posterior, frame_noise
from fastsr.model.blur import Blur
from fastsr.priors import Flat
from fastsr.solve.descent import Descent
from fastsr.solve.reconstruct import Reconstruction

_DIFFERENCES = Filter([[-1, 1]]), Filter([[-1], [1]])
_ROUNDS, _DRAWS, _TOLERANCE = 3, 6, 0.01
# Sigmas of windows, in frame pixels: detail changes from pixel to pixel, and the degrees of freedom slowly.
_NEAR, _FAR = 0.4, 3.0
_FIRST_FREEDOM = 0.3
_TAILS = 2.0  # the RMS of the differences in a picture, over their mean size
_HYPERPRIOR = 0.001  # the degrees of freedom that the whole scene's detail counts for; it rules where no frame does


class Uncertainty:
    """The posterior of a region that was solved."""

    def __init__(self, descent: Descent) -> None:
        self.descent, plan, solved = descent, descent.plan, descent.estimate
        solved.folds.clear()  # to make room
        self.estimate = estimate = Reconstruction(descent.region, descent.camera, Flat(), plan.colours, solved.image())
        estimate.fresh = False
        estimate.refold(plan.loss)
        self.posterior = Posterior(estimate, _DIFFERENCES, _TOLERANCE)
        self.mean = self._fit_prior()

    def _window(self, sigma: float) -> Blur:
        return Blur.gaussian(sigma**2 * float(self.estimate.scale.prod()), self.estimate.burst.dtype)

    def _fit_prior(self) -> Array:
        """Set the prior's weights by MacKay's rule in each window, and return the mean.

        At the greatest evidence, the variance is the energy of the mean's differences over the degrees of freedom
        that the frames determine. Those are the diagonal of ``N inverse(H)``, which one draw of noise estimates.
        """
        posterior, plan, mean = self.posterior, self.descent.plan, self.estimate.variable
        noise = posterior.pull(frame_noise(self.estimate, plan.loss, 0))
        freedom, share = np.full_like(mean, _FIRST_FREEDOM), 1 / len(_DIFFERENCES)
        for round_ in range(_ROUNDS):
            if round_:
                freedom = np.maximum(self._window(_FAR)(noise * posterior.solve(noise)), 0)
            for index, each in enumerate(_DIFFERENCES):
                energy = self._window(_NEAR)(np.square(each(mean))) + _HYPERPRIOR * share * (_TAILS * plan.detail) ** 2
                counts = (freedom[:, : energy.shape[1], : energy.shape[2]] + _HYPERPRIOR) * share
                posterior.weights[index] = self.estimate.camera.sigma**2 * counts / energy
            mean = posterior.mean(mean)
        return mean

    def _deviation(self, draw: int) -> Array:
        noise = frame_noise(self.estimate, self.descent.plan.loss, draw)
        return self.posterior.deviation(noise, draw) * self.estimate.camera.sigma

    def _delivered(self, variable: Array) -> Array:
        return self.estimate.burst.restored(self.descent.region.crop(self.estimate.basis.image(variable)))

    def sample(self, index: int) -> Array:
        """Return one of the samples of the region's box, in the units and the layout of the frames."""
        return self._delivered(self.mean + self._deviation(_DRAWS + 1 + index))

    def std(self, image: Array) -> Array:
        """Return the RMS distance of the posterior from a delivered image of the box, for each pixel."""
        burst, basis = self.estimate.burst, self.estimate.basis
        variance = np.zeros_like(self.mean)
        for draw in range(1, _DRAWS + 1):
            variance += np.square(basis.image(self._deviation(draw))) / _DRAWS
        # The image is not this posterior's mean, since it was made under another prior.
        offset = np.atleast_3d(self._delivered(self.mean) - image) / burst.units.astype(burst.dtype)
        self.descent.region.crop(variance)[...] += np.moveaxis(offset, 2, 0) ** 2
        variance = self.descent.region.extended(variance)
        # Neighbours have about the same variance, so pooling them does as well as many more draws.
        pooled = Blur.gaussian(float(self.estimate.scale.mean()), burst.dtype)(variance)
        std = np.moveaxis(np.sqrt(self.descent.region.crop(pooled)), 0, 2) * burst.units.astype(burst.dtype)
        return np.asarray(std.reshape(image.shape))
