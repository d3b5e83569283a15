"""An image at ever coarser resolution, to be sampled anywhere."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import NDArray

STEP = 2**0.5  # so any zoom is within a fifth of the ratio of two levels
_SMALLEST_SIDE = 24  # pixels
_FIRST_BLUR = 0.9  # pixels: the sigma of the finest level


@dataclass(frozen=True, eq=False)
class Pyramid:
    """Levels whose pixel (row, col) lies at ``STEP**level * (row, col)``, each blurred by about one of its pixels.

    The levels lie end to end in `values`, so that one gather samples them all. NaN marks what is unknown.
    """

    values: NDArray[np.float32]
    shapes: NDArray[np.intp]
    starts: NDArray[np.intp]

    @classmethod
    def of(cls, image: NDArray[np.float32], usable: NDArray[np.bool_]) -> Pyramid:
        """Build the levels of an image that is zero where it is not usable."""
        # Blurring the mask alongside and dividing by it bridges small holes without drawing edges around them.
        planes = image[None] if usable.all() else np.stack([image, usable])
        levels: list[NDArray[np.float32]] = []
        while True:
            sigma = 1 / STEP if levels else _FIRST_BLUR
            planes = scipy.ndimage.gaussian_filter(planes, sigma, truncate=3, axes=(1, 2))
            levels.append(planes[0] if len(planes) == 1 else planes[0] / np.where(planes[1] > 0.5, planes[1], np.nan))
            if min(planes.shape[1:]) < _SMALLEST_SIDE * STEP:
                break
            planes = _shrink(_shrink(planes, 1), 2)
        shapes = np.array([level.shape for level in levels])
        return cls(np.concatenate(levels, axis=None), shapes, np.r_[0, shapes.prod(axis=1).cumsum()])

    def level(self, index: int) -> NDArray[np.float32]:
        """Return one level as an image."""
        return self.values[self.starts[index] : self.starts[index + 1]].reshape(self.shapes[index])

    def sample(self, levels: NDArray[np.intp], points: NDArray[np.complex128]) -> NDArray[np.float32]:
        """Interpolate each row of `points`, ``x + iy`` in pixels of the image, in its level; NaN outside."""
        rows, cols = self.shapes[levels].T[..., None]
        factor = STEP ** -levels[:, None]
        x, y = points.real * factor, points.imag * factor
        inner_x, inner_y = np.clip(x, 0, cols - 1.001), np.clip(y, 0, rows - 1.001)
        left, top = inner_x.astype(np.intp), inner_y.astype(np.intp)
        across, down = (inner_x - left).astype(np.float32), (inner_y - top).astype(np.float32)
        index = self.starts[levels, None] + top * cols + left
        upper, lower = (self.values[i] * (1 - across) + self.values[1:][i] * across for i in (index, index + cols))
        return np.where((x == inner_x) & (y == inner_y), upper + down * (lower - upper), np.float32(np.nan))


def _shrink(planes: NDArray[np.float32], axis: int) -> NDArray[np.float32]:
    positions = np.arange(0, planes.shape[axis] - 1, STEP)
    before = positions.astype(np.intp)
    share = (positions - before).astype(np.float32).reshape(-1, *[1] * (2 - axis))
    return np.asarray(planes.take(before, axis) * (1 - share) + planes.take(before + 1, axis) * share)


def standardised(patches: NDArray[np.float32]) -> NDArray[np.float32]:
    """Give each row zero mean and unit length, which removes gain and offset. Unknown samples become zero."""
    known = np.isfinite(patches)
    filled = np.where(known, patches, np.float32(0))
    filled -= known * (filled.sum(axis=1) / known.sum(axis=1, dtype=np.float32).clip(1))[:, None]
    return np.asarray(filled / np.sqrt(np.vecdot(filled, filled) + 1e-20)[:, None])
