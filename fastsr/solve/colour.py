"""The colour basis in which a prior acts.

Channels share their edges, so their differences are far smoother than any one of them. Along the principal axes of
the reference's detail, scaled to be equally rough, one prior suits every plane, and edges get no colour fringes.
"""

import numpy as np

from fastsr.core import parallel
from fastsr.core.arrays import Array
from fastsr.kernels import vectors

_SMOOTHEST = 0.1  # of the roughest axis


def colour_basis(image: Array) -> Array:
    """Return the matrix that makes channels from equally rough planes, given a (channel, row, col) frame."""
    channels = len(image)
    steps = np.concatenate([np.diff(image, axis=axis).reshape(channels, -1) for axis in (1, 2)], axis=1).astype(float)
    powers, axes = np.linalg.eigh(np.einsum("ai,bi->ab", steps, steps) / steps.shape[1])
    axes = axes[:, ::-1] * np.where(axes[:, ::-1].sum(axis=0) < 0, -1, 1)
    powers = np.maximum(powers[::-1], 1e-12)
    return np.asarray(axes * np.clip((powers / powers[0]) ** 0.5, _SMOOTHEST, 1))


def mix(matrix: Array, image: Array, out: Array | None = None) -> Array:
    """Return the planes ``matrix @ image`` of a (plane, row, col) image. `out` may not be `image`."""
    out = np.empty_like(image) if out is None else out
    parallel.run(
        vectors.mix, image.shape[1], image.size * len(image), np.ascontiguousarray(matrix, image.dtype), image, out
    )
    return out
