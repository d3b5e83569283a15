"""White noise that depends only on its place, so that overlapping tiles draw the same."""

import itertools

import numpy as np
from numpy.typing import ArrayLike

from fastsr.core.arrays import Array
from fastsr.core.grid import Box

_BLOCK = 96  # pixels a side that share a seed
_FAR = 1 << 20  # blocks; seeds may not be negative


def normals(key: tuple[int, ...], corner: ArrayLike, shape: tuple[int, ...]) -> Array:
    """Return the (plane, row, col) window at `corner` of the endless standard normal planes that `key` names."""
    first, skipped = np.divmod(corner, _BLOCK)
    rows, columns = -(-(skipped + shape[1:]) // _BLOCK)
    blocks = np.empty((shape[0], rows, _BLOCK, columns, _BLOCK), np.float32)
    for row, column in itertools.product(range(rows), range(columns)):
        rng = np.random.default_rng([*key, _FAR + first[0] + row, _FAR + first[1] + column])
        blocks[:, row, :, column] = rng.standard_normal((shape[0], _BLOCK, _BLOCK), np.float32)
    window = Box.between(skipped, skipped + shape[1:]).slices()
    return blocks.reshape(shape[0], rows * _BLOCK, -1)[:, *window]
