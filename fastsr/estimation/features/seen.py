"""The grey scene as the frames show it, blurred by the camera, which is what most features describe."""

from typing import NamedTuple

import numpy as np

from fastsr.core.arrays import Array
from fastsr.model.fold import Fold
from fastsr.solve.estimate import Estimate

_THINNEST = 0.1  # of the mean density of samples: the least that a box is taken to have


class Seen(NamedTuple):
    """Arrays are (box, row, col)."""

    blurred: Array
    """The image under the blur."""
    left: Array
    """What the prior kept out of it, and is still in the residuals."""
    noise: float
    """The variance of their sum."""
    scale: Array

    @classmethod
    def by(cls, estimate: Estimate, fold: Fold) -> "Seen":
        """Return what the frames of a fold show."""
        blurred = fold.blur(estimate.image())
        planes = blurred, fold.sums - fold.weighted(blurred), fold.weighted(np.ones_like(blurred))
        seen, left, density = map(estimate.region.boxes, planes)
        density = density.mean(axis=(2, 3), keepdims=True)
        density = np.maximum(density, _THINNEST * density.mean() + 1e-6)
        noise = float(estimate.camera.sigma**2 * np.mean(1 / density) / len(blurred))
        return cls(seen.mean(axis=1), (left / density).mean(axis=1), noise, estimate.scale)
