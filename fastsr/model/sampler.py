"""Bilinear sampling S of an image at the pixels of a set of views, and the fold of views onto the image."""

import copy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from fastsr.core import parallel
from fastsr.core.arrays import MOST_PIXELS, Array, Shape
from fastsr.core.devices import module_of
from fastsr.core.grid import affine
from fastsr.kernels import sampling
from fastsr.kernels.geometry import Geometry
from fastsr.model.motion import Motion

ANYWHERE = (-1e9, 1e9, -1e9, 1e9)
"""Bounds within which every sample counts."""

_NO_FLOW = np.zeros((0, 2, 2, 2), np.float32)
_TWO_PASSES, _SMALL = 1 / 4, 100_000  # the step, and the pixels, beyond which enlarging an axis at a time is faster
_SLACK = 1e-4  # a sample on the image's edge counts, whichever way it was rounded
_BAND = 192  # rows of the image that are folded onto at once, so that they stay in the cache
_BAND_GROWTH = 8  # more for each row that a flow reaches, since samples within that reach of two bands are placed twice


class Sampler:
    """Where the pixels of some views fall on an image. A view is a frame, or a window or finer grid laid on one.

    Parameters
    ----------
    motion : Motion
        From each frame to the reference.
    view_shape, image_shape : (int, int)
    placement : (3, 3) or (view, 3, 3) ndarray
        The scaling and shift from the reference to the image.
    frames : (view,) ndarray, optional
        The frame of each view; by default there is one view of each.
    origins, step : array_like
        In (row, col) frame pixels, the first pixel of each view and the distance between its pixels.
    bounds : (4,) or (view, 4) array_like, optional
        The least and greatest row, then column, of the image at which samples count; by default all of it.
    mosaic : (2, 2) array_like, optional
        The image plane that a pixel sees, by the parity of its row and column.
    """

    def __init__(
        self,
        motion: Motion,
        view_shape: Shape,
        image_shape: Shape,
        placement: Array,
        *,
        frames: Array | None = None,
        origins: ArrayLike = 0,
        step: ArrayLike = 1,
        bounds: ArrayLike | None = None,
        mosaic: ArrayLike | None = None,
    ) -> None:
        frames = np.arange(len(motion)) if frames is None else frames
        self.shape, self.image_shape, self.placement = (len(frames), *view_shape), image_shape, placement
        limits, lattice, pattern = np.empty((len(frames), 4)), np.empty((len(frames), 3, 2)), np.zeros((2, 2))
        whole = -_SLACK, image_shape[0] - 1 + _SLACK, -_SLACK, image_shape[1] - 1 + _SLACK
        limits[:] = whole if bounds is None else bounds
        lattice[:, 0], lattice[:, 1] = np.divide(step, motion.spacing), np.divide(origins, motion.spacing)
        lattice[:, 2] = placement[..., (1, 0), (1, 0)]
        pattern[:] = 0 if mosaic is None else mosaic
        self.planes = int(pattern.max()) + 1
        if self.planes * image_shape[0] * image_shape[1] > MOST_PIXELS:
            raise ValueError(f"an image of {image_shape[0]} by {image_shape[1]} pixels is too large for one operator")
        matrices = placement @ motion.matrices[frames] @ affine(step, origins)
        flow = _NO_FLOW if motion.nodes is None else motion.nodes
        self.geometry = Geometry(matrices, limits, flow, frames.astype(np.int64), lattice, pattern)
        self._cost = 10 if motion.nodes is None else 25

    def every(self, step: int) -> "Sampler":
        """Return the sampler of every `step`-th pixel of the views. An odd step keeps a mosaic."""
        sparse, geometry = copy.copy(self), self.geometry
        sparse.shape = self.shape[0], -(-self.shape[1] // step), -(-self.shape[2] // step)
        sparse.geometry = geometry._replace(
            matrices=geometry.matrices @ affine(step), lattice=geometry.lattice * [[step], [1], [1]]
        )
        return sparse

    def node_windows(self, spare: int = 0) -> tuple[Array, Array]:
        """Return the (view, 2, row, col) nodes of the flow that each view sees, and the (view, 2) first of them.

        The windows have one shape and `spare` nodes all round. They may overhang the flow, which repeats its edge.
        """
        flow, lattice = self.geometry.flow, self.geometry.lattice
        corners = np.floor(lattice[:, 1]).astype(np.int64) - spare
        shape = (np.subtract(self.shape[1:], 1) * lattice[0, 0]).astype(int) + 3 + 2 * spare
        rows, columns = (np.clip(corners[:, [i]] + np.arange(shape[i]), 0, flow.shape[2 + i] - 1) for i in range(2))
        windows = np.empty((len(corners), 2, *shape), np.float32)
        for window, frame, down, right in zip(windows, self.geometry.frames, rows, columns, strict=True):
            part = flow[frame, :, down[0] : down[-1] + 1, right[0] : right[-1] + 1]
            window[:] = part.take(down - down[0], axis=1).take(right - right[0], axis=2)
        return windows, corners

    def from_nodes(self, values: Array, corners: Array) -> Array:
        """Interpolate (view, row, col) values on `node_windows` at the pixels of the views."""
        (count, rows, columns), lattice = values.shape, self.geometry.lattice
        origins = lattice[:, 1] - corners + np.outer(np.arange(count), (rows, 0))
        places = Motion(affine(lattice[0, 0], origins))
        sampler = Sampler(places, self.shape[1:], (count * rows, columns), np.eye(3), bounds=ANYWHERE)
        return sampler.sample(values.reshape(1, -1, columns))[:, 0]

    def within(self, bounds: ArrayLike, module: Any = np) -> Array:
        """Return which (view, row, col) samples fall within some bounds, which are those of all or of each."""
        other = copy.copy(self)
        other.geometry = self.geometry._replace(bounds=np.full((self.shape[0], 4), bounds, float))
        return other.sample(module.ones((self.planes, 2, 2), np.float32))[:, 0] > 0

    def sample(self, image: Array, outside: float = 0.0, out: Array | None = None) -> Array:
        """Return the (view, channel, row, col) samples of a (plane, row, col) image."""
        out = module_of(image).empty(self._shape_for(image), image.dtype) if out is None else out
        self._sample(image, outside, out[None][:0], out)
        return out

    def with_slopes(self, image: Array, outside: float = 0.0) -> tuple[Array, Array]:
        """Return the samples, and the (2, view, channel, row, col) slopes of the image at them, in (row, col)."""
        both = module_of(image).empty((3, *self._shape_for(image)), image.dtype)
        self._sample(image, outside, both[1:], both[0])
        return both[0], both[1:]

    def _shape_for(self, image: Array) -> tuple[int, ...]:
        return self.shape[0], len(image) // self.planes, *self.shape[1:]

    def _sample(self, image: Array, outside: float, slopes: Array, out: Array) -> None:
        count = self.shape[0] * self.shape[1]
        parallel.run(sampling.sample, count, out.size * self._cost, image, self.geometry, outside, slopes, out)

    def fold(
        self,
        views: Array,
        image: Array,
        stencil: Array | None = None,
        weights: Array | None = None,
        lighting: Array | None = None,
    ) -> None:
        """Add ``gain * S' weights (views - offset)`` to `image`, and ``gain² S' weights S`` to `stencil`."""
        # The kernel checks no bounds, and would write past the end of either.
        if len(image) != (planes := views.shape[1] * self.planes):
            raise ValueError(f"the views fold onto {planes} planes, but the image has {len(image)}")
        if stencil is not None and stencil.shape != (needed := (4, self.planes, *image.shape[1:])):
            raise ValueError(f"the stencil must have shape {needed}, not {stencil.shape}")
        weights = image[:0] if weights is None else weights
        stencil = image[None, :0] if stencil is None else stencil
        lighting = np.full((len(views), 2), (1, 0)) if lighting is None else lighting
        geometry, reach = self.geometry, 0.0
        if len(geometry.flow):
            reach = float(np.abs(self.node_windows()[0][:, 0]).max() * geometry.lattice[:, 2, 0].max())
        band = _BAND + int(_BAND_GROWTH * reach)
        arguments = views, weights, lighting.astype(image.dtype), geometry, reach, band, image, stencil
        parallel.run(sampling.fold, image.shape[1], views.size * self._cost * 2, *arguments)


def enlarged(planes: Array, shape: Shape, step: ArrayLike, origin: ArrayLike = 0) -> Array:
    """Interpolate (plane, row, col) at ``origin + step * index`` for the indices of `shape`; the edges extend."""
    (down, right), (top, left) = np.broadcast_to(step, 2), np.broadcast_to(origin, 2)
    if down <= _TWO_PASSES and right != 1 and shape[0] * shape[1] > _SMALL and shape[1] > 1:
        # Only the pass along the rows has to gather. The second is far larger, and reads whole runs.
        planes, right, left = enlarged(planes, (planes.shape[1], shape[1]), (1, right), (0, left)), 1, 0
    places = Motion(affine((down, right), (top, left))[None])
    result: Array = Sampler(places, shape, planes.shape[1:], np.eye(3), bounds=ANYWHERE).sample(planes)[0]
    return result
