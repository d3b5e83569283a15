"""A short filter that roughly inverts the mean curvature of the cost.

It does as well as dividing cosine transforms by the curvature, at the price of a blur, and it is local.
"""

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastsr.core.arrays import Array
from fastsr.core.grid import Box
from fastsr.model.blur import FREQUENCIES, Blur

_MOST_RANK = 3  # separable terms
_MOST_RADIUS = 6  # output pixels
_FLATTEST = 1e-3  # of the greatest curvature; no frequency is boosted as if it had less
_WORTHWHILE = 1.3  # the factor by which one more term must lower the condition number


def filter_radius(scale: float) -> int:
    """Return the radius of an `inverse_filter` in output pixels: one more than a frame pixel spans, up to a limit."""
    return min(int(scale + 1.5), _MOST_RADIUS)


@cache
def _cosines(radius: int) -> tuple[Array, Array]:
    """Return the waves of the taps of a symmetric filter, and the products of each pair of them."""
    waves = np.cos(np.outer(FREQUENCIES, np.arange(radius + 1))) * np.r_[1, [2] * radius]
    return waves, (waves[:, :, None] * waves[:, None]).reshape(len(waves), -1)


def inverse_filter(curvature: Array, radius: int, dtype: DTypeLike) -> Blur:
    """Return a positive definite filter whose response times `curvature` is as near one as its size allows."""
    return _fitted(np.asarray(curvature, float).tobytes(), radius, np.dtype(dtype))


@lru_cache(maxsize=8)  # all tiles and rounds ask for the same few
def _fitted(spectrum: bytes, radius: int, dtype: np.dtype[Any]) -> Blur:
    curvature = np.frombuffer(spectrum).reshape(len(FREQUENCIES), -1)
    curvature = np.maximum(curvature, _FLATTEST * curvature.max()) + 1e-20
    (waves, pairs), size = _cosines(radius), radius + 1
    normal = (pairs.T @ curvature**2 @ pairs).reshape((size,) * 4).swapaxes(1, 2).reshape(size**2, -1)
    quadrant = np.linalg.solve(normal, (waves.T @ curvature @ waves).ravel()).reshape(size, size)
    # Truncate where errors matter most, at low frequencies, by scaling each axis with the curvature along it.
    rows, columns = (np.linalg.cholesky(waves.T * line @ waves).T for line in (curvature[:, 0], curvature[0]))
    down, strengths, right = np.linalg.svd(rows @ quadrant @ columns.T)
    down, right = np.linalg.solve(rows, down * strengths), np.linalg.solve(columns, right.T)
    best = curvature.max() / curvature.min(), np.full((1, 1), 1 / curvature.mean()), np.ones((1, 1))
    for rank in range(1, min(_MOST_RANK, size) + 1):
        product = (waves @ down[:, :rank]) @ (waves @ right[:, :rank]).T * curvature
        if product.min() > 0 and product.max() / product.min() < best[0] / _WORTHWHILE:
            best = product.max() / product.min(), down[:, :rank], right[:, :rank]
    halves = zip(best[1].T, best[2].T, strict=True)
    return Blur([(np.r_[a[:0:-1], a], np.r_[b[:0:-1], b]) for a, b in halves], dtype)


def filtering(filters: Sequence[Blur]) -> Callable[[Array, Array], Array]:
    """Return the preconditioner that has a filter for each plane."""

    def precondition(gradient: Array, out: Array) -> Array:
        for plane, inverse in enumerate(filters):
            inverse(gradient[plane], out=out[plane])
        return out

    return precondition


def blending(first: Sequence[Blur], second: Sequence[Blur], shares: Array) -> Callable[[Array, Array], Array]:
    """Return the preconditioner in which the `second` filters count for (row, col) `shares`. It stays symmetric."""
    # Such places are mostly a strip along an edge. Beyond a filter's reach of them, the first filters act alone.
    radius, alone = max(each.radius for each in (*first, *second)), filtering(first)
    changed, read = (Box.around(shares, reach) for reach in (radius, 2 * radius))
    near, far = np.sqrt(1 - shares[read.slices()]), np.sqrt(shares[read.slices()])

    def precondition(gradient: Array, out: Array) -> Array:
        if changed.shape != shares.shape:
            alone(gradient, out)
        for plane, (one, other) in enumerate(zip(first, second, strict=True)):
            part = gradient[plane][read.slices()]
            blend = one(part * near) * near + other(part * far) * far
            out[plane][changed.slices()] = blend[changed.slices(read.corner)]
        return out

    return precondition
