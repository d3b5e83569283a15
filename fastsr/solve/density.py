"""How much weight of samples each part of a region has. Masks, clipping, zoom and moving things make it uneven."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from fastsr.core.arrays import Array
from fastsr.model.blur import Blur
from fastsr.model.fold import Fold
from fastsr.solve.region import Region

THIN = 1 / 16
"""The share of the usual density that a second preconditioner is made for."""

_WINDOW = 2.0  # frame pixels: the sigma over which samples are counted
_THINNING = 0.35  # the share below which it takes over. Its steps then stay shorter than those at the usual density.
_MISSED = 1.3  # times: how much lower the density can be between the places that are looked at first


@dataclass(frozen=True, eq=False)
class Density:
    """The weight of the samples at each pixel of a region."""

    shares: Array
    """Of the weight where every frame counts in full. The margins are taken to have that."""
    window: Blur
    greatest: float
    """The greatest local mean of the shares, at every few pixels."""
    least: float

    @classmethod
    def of(cls, region: Region, folds: Sequence[Fold], usual: float) -> "Density":
        """Add up the folds, which have a `usual` weight to a pixel."""
        weights = reduce(np.add, (fold.density() for fold in folds))
        shares = np.ones_like(weights)
        for patch in range(len(region.corners)):
            np.divide(region.crop(weights, patch), float(usual), out=region.crop(shares, patch))
        sigma = _WINDOW * float(np.sqrt(region.grid.scale.prod()))
        window, step = Blur.gaussian(sigma**2, shares.dtype), max(int(2 * sigma), 1)
        means = window(shares, rows=range(0, len(shares), step))[:, ::step]
        return cls(shares, window, float(means.max()), float(means.min()))

    def thin(self) -> Array | None:
        """Return for how much, from 0 to 1, the second preconditioner counts at each pixel; None if for nothing."""
        if self.least > _THINNING * _MISSED:
            return None
        # That one takes steps up to 1 / THIN times as long.
        thin: Array = np.clip((_THINNING / (self.window(self.shares) + 1e-6) - 1) / (1 / THIN - 1), 0, 1)
        return thin if thin.any() else None
