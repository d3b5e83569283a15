"""Removing the dark rings that undoing a blur leaves around bright points on a dark ground, such as stars."""

import numpy as np

from fastsr.core.arrays import Array
from fastsr.model.blur import Blur

_NEARBY = 1.3  # frame pixels each way, within which the darkest that was seen is the bound
_DIFFUSION = 0.55  # output pixels squared: the variance of one pass of smoothing
_PASSES = 2  # for each output pixel within a frame pixel, and as many besides
_SHORTFALL = 2  # times the noise below the bound, at which a pixel counts in full as part of a ring
_SPREAD = 8  # the gain on the blurred shortfall, by which the neighbours of such a pixel are smoothed too


def without_rings(image: Array, seen: Array, noise: float, scale: float) -> Array:
    """Smooth a (plane, row, col) image, in place, wherever it is darker than anything `seen` nearby.

    Flux only moves between neighbours, so that of each star is kept.
    """
    bound = seen - noise
    for axis in (1, 2) * int(_NEARBY * scale):
        lines = np.moveaxis(bound, axis, 0)
        pairs = np.minimum(lines[1:], lines[:-1])
        lines[1:] = pairs
        np.minimum(lines[:-1], pairs, out=lines[:-1])
    blur = Blur.gaussian(_DIFFUSION, image.dtype)
    for _ in range(int(_PASSES * scale**2) + _PASSES):
        # How far to trust the smoothed image grows steadily with the shortfall, so that tiles agree.
        shares = np.minimum(_SPREAD * blur(np.clip((bound - image) / (_SHORTFALL * noise), 0, 1)), 1)
        if not shares.any():
            break
        image += blur(shares * blur(image)) - blur(shares) * image
    return image
