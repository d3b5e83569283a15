"""Frames folded into a few planes, after which a solver's step costs the same for any number of frames."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastsr.core import parallel
from fastsr.core.arrays import Array, Shape
from fastsr.kernels import filtering
from fastsr.model.blur import Blur
from fastsr.model.sampler import Sampler
from fastsr.model.vectors import combine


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

    def weighted(self, scene: Array) -> Array:
        """Return ``G scene``, which is what `sums` would be if the views showed an image that is blurred already."""
        return replace(self, blur=Blur.gaussian(0, self.blur.dtype)).normal(scene)

    def right_side(self) -> Array:
        """Return ``B' sums``."""
        return self.blur(self.sums, adjoint=True)

    def density(self) -> Array:
        """Return the (row, col) weight of samples to a pixel, over all planes."""
        own, right, down, diagonal = self.stencil[:, 0] if self.stencil.shape[1] == 1 else self.stencil.sum(axis=1)
        density = combine(1, own, 4, diagonal, np.empty_like(own))
        return combine(1, combine(1, density, 2, right, density), 2, down, density)
