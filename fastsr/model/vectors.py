"""Arithmetic on whole images, in parallel and in a fixed order, which BLAS does not promise."""

import numpy as np

from fastsr.core import parallel
from fastsr.core.arrays import Array
from fastsr.kernels import vectors


def _rows(array: Array) -> Array:
    return array.reshape(-1, array.shape[-1])


def combine(a: float, x: Array, b: float, y: Array, out: Array) -> Array:
    """Write ``a * x + b * y`` to `out`, which may be either of them, and return it."""
    rows = _rows(out)
    parallel.run(vectors.combine, len(rows), out.size, float(a), _rows(x), float(b), _rows(y), rows)
    return out


def dot(x: Array, y: Array) -> float:
    """Return the sum of ``x * y``."""
    sums = np.empty(x.size // x.shape[-1])
    parallel.run(vectors.dot, len(sums), x.size, _rows(x), _rows(y), sums)
    return float(sums.sum())


def advance(length: float, direction: Array, product: Array, x: Array, gradient: Array) -> list[float]:
    """Move `x` along a direction and `gradient` along its `product`, and return three dot products, in one pass.

    They are those of the direction with the old gradient, with the product and with itself.
    """
    sums = np.empty((3, x.size // x.shape[-1]))
    arrays = map(_rows, (direction, product, x, gradient))
    parallel.run(vectors.advance, sums.shape[1], 2 * x.size, float(length), *arrays, sums)
    return list(sums.sum(axis=1).tolist())
