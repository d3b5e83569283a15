"""Frames folded into a few planes, after which a solver's step costs the same for any number of frames."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from fastsr.core import parallel
from fastsr.core.arrays import Array, Shape
from fastsr.kernels import filtering
from fastsr.model.blur import Blur
from fastsr.model.sampler import Sampler


@dataclass(frozen=True, eq=False)
class Fold:
    """The normal equations ``B' G B x = B' sums`` of the views that share the blur B.

    With S the bilinear sampling of a view, G is the sum of ``S' diag(weights) S``: a symmetric 9-point stencil
    whatever the motion and the weights are.
    """

    blur: Blur
    stencil: Array
    """(4, plane, row, col); one plane serves every channel, unless the views are a mosaic."""
    sums: Array
    """(channel, row, col)."""

    @classmethod
    def empty(cls, blur: Blur, shape: Shape, channels: int = 1, planes: int = 1, module: Any = np) -> "Fold":
        """Return the fold of no views, in arrays of NumPy or CuPy."""
        return cls(blur, module.zeros((4, planes, *shape), blur.dtype), module.zeros((channels, *shape), blur.dtype))

    def add(self, sampler: Sampler, views: Array, weights: Array | None = None, lighting: Array | None = None) -> None:
        """Fold in (view, channel, row, col) samples, with (view, row, col) weights and (view, 2) gain and offset."""
        sampler.fold(views, self.sums, self.stencil, weights, lighting)

    def normal(self, image: Array, out: Array | None = None) -> Array:
        """Return ``B' G B image``."""
        out, blur = np.empty_like(image) if out is None else out, self.blur
        work = image.size * (2 * blur.work + 4)
        parallel.run(filtering.normal, image.shape[1], work, image, blur.forward, self.stencil, blur.backward, out)
        return out

    def right_side(self) -> Array:
        """Return ``B' sums``."""
        return self.blur(self.sums, adjoint=True)

    def densest(self, variance: float) -> float:
        """Return the greatest weight of samples to a pixel, after a Gaussian blur of the given variance."""
        step = max(int(2 * np.sqrt(variance)), 1)
        planes = Blur.gaussian(variance, self.blur.dtype)(self.stencil, rows=range(0, self.stencil.shape[2], step))[
            ..., ::step
        ]
        return float(_weights(planes).max())

    def total_weight(self) -> float:
        """Return that of all samples."""
        return float(_weights(self.stencil.sum(axis=(1, 2, 3), dtype=float)))


def _weights(stencil: Array) -> Array:
    """Return the sum of each pixel's row of the stencil."""
    weights: Array = stencil[0] + 2 * (stencil[1] + stencil[2]) + 4 * stencil[3]
    return weights
