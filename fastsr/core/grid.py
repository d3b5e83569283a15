"""How the pixels of the frames and of the output relate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from fastsr.core.arrays import Array, Shape, finite
from fastsr.core.devices import to_module

Scale: TypeAlias = float | Sequence[float]

_BOTH = np.ones(2)


def affine(factor: ArrayLike = 1.0, shift: ArrayLike = 0.0) -> Array:
    """Return the matrices on (x, y, 1) of ``factor * point + shift``, both given as (..., 2) in (row, col)."""
    factor, shift = np.multiply(factor, _BOTH), np.multiply(shift, _BOTH)
    matrix = np.zeros((*max(factor.shape, shift.shape, key=len)[:-1], 3, 3))
    matrix[..., 0, 0], matrix[..., 1, 1], matrix[..., 2, 2] = factor[..., 1], factor[..., 0], 1
    matrix[..., :2, 2] = shift[..., ::-1]
    return matrix


def resizing(factor: ArrayLike) -> Array:
    """Return the matrix that takes a point of an image to the same point of one `factor` times as large."""
    return affine(factor, (np.asarray(factor) - 1) / 2)


def transform(matrices: Array, points: Array) -> Array:
    """Apply matrices (..., 3, 3) to points (..., n, 2) in (row, col)."""
    mapped = points[..., ::-1] @ matrices[..., :2].swapaxes(-1, -2) + matrices[..., None, :, 2]
    return np.asarray(mapped[..., 1::-1] / mapped[..., 2:])


def corners(shape: ArrayLike) -> Array:
    """Return the centres of the four corner pixels of an image, in (row, col)."""
    return np.asarray(np.array([[0, 0], [0, 1], [1, 0], [1, 1]]) * (np.asarray(shape) - 1.0))


@dataclass(frozen=True)
class Grid:
    """The shape of the output, and the box of the reference frame that it covers exactly."""

    frame_shape: Shape
    image_shape: Shape
    box: "Box"
    oversampling: int = 1
    """How many of its pixels, along each axis, are averaged into one of the `output`."""

    @classmethod
    def of(cls, frame_shape: Sequence[int], scale: Scale, box: "Box | None" = None) -> "Grid":
        """Return the grid that enlarges frames by `scale`, to the nearest whole number of pixels."""
        factors = finite(scale, "scale")
        if factors.shape not in ((), (2,)) or (factors < 1).any():
            raise ValueError(f"scale must be a number of at least 1, or a (row, col) pair of them, not {scale!r}")
        if len(frame_shape) != 2 or any(size != int(size) or size < 2 for size in frame_shape):
            raise ValueError(f"a frame's shape must be (rows, cols) with at least 2 of each, not {tuple(frame_shape)}")
        whole = Box.between((0, 0), frame_shape)
        rows, columns = (round(float(size)) for size in np.multiply((box or whole).shape, factors))
        return cls(whole.shape, (rows, columns), box or whole)

    def oversampled(self, factor: int) -> "Grid":
        """Return the grid that is `factor` times as fine as the output."""
        rows, columns = (size // self.oversampling * factor for size in self.image_shape)
        return replace(self, image_shape=(rows, columns), oversampling=factor)

    def of_frames(self, frame_shape: Shape) -> "Grid":
        """Return the grid of the same output over all of frames of another shape."""
        return replace(self, frame_shape=frame_shape, box=Box((0, 0), frame_shape))

    @property
    def output(self) -> "Grid":
        """The grid of the image that is delivered."""
        return self.oversampled(1)

    @cached_property
    def scale(self) -> Array:
        """Output pixels to a frame pixel, in (row, col)."""
        return np.asarray(np.divide(self.image_shape, self.box.shape))

    @cached_property
    def placement(self) -> Array:
        """The matrix that takes a point of the reference frame to the output."""
        return np.asarray(resizing(self.scale) @ affine(shift=np.negative(self.box.corner)))


@dataclass(frozen=True)
class Box:
    """A rectangle of whole pixels, by its first pixel and its shape."""

    corner: Shape
    shape: Shape

    @classmethod
    def between(cls, first: ArrayLike, stop: ArrayLike) -> "Box":
        """Return the box from the pixel `first` up to `stop`, which is left out."""
        (top, left), (rows, columns) = np.asarray(first).tolist(), np.subtract(stop, first).tolist()
        return cls((int(top), int(left)), (int(rows), int(columns)))

    @classmethod
    def around(cls, values: Array, spare: int) -> "Box":
        """Return the part of a (row, col) array that holds all its values but zeros, with `spare` pixels around."""
        places = (np.flatnonzero(to_module(values.any(axis=axis))) for axis in (1, 0))
        first, last = np.transpose([each[[0, -1]] for each in places])
        return cls.between(np.maximum(first - spare, 0), np.minimum(last + 1 + spare, values.shape))

    @property
    def stop(self) -> Array:
        """The first row and column past the box."""
        return np.asarray(np.add(self.corner, self.shape))

    def times(self, factor: int) -> "Box":
        """Return the same box on a grid that is `factor` times as fine."""
        return Box.between(np.multiply(self.corner, factor), self.stop * factor)

    def slices(self, origin: ArrayLike = 0) -> tuple[slice, slice]:
        """Return the index of the box in an array that starts at `origin`."""
        top, left = np.subtract(self.corner, origin).tolist()
        return slice(top, top + self.shape[0]), slice(left, left + self.shape[1])
