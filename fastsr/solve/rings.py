"""Removing the dark rings that undoing a blur leaves around bright points on a dark ground, such as stars."""

import numpy as np

from fastsr.core.arrays import Array
from fastsr.model.blur import Blur


def without_rings(image: Array, seen: Array, noise: float, scale: float) -> Array:
    """Smooth a (plane, row, col) image, in place, wherever it is darker than anything `seen` nearby.

    Flux only moves between neighbours, so that of each star is kept.
    """
    bound = seen - noise
    for axis in (1, 2) * int(1.3 * scale):
        lines = np.moveaxis(bound, axis, 0)
        pairs = np.minimum(lines[1:], lines[:-1])
        lines[1:] = pairs
        np.minimum(lines[:-1], pairs, out=lines[:-1])
    blur = Blur.gaussian(0.55, image.dtype)
    for _ in range(int(2 * scale**2) + 2):
        # How far to trust the smoothed image grows steadily with the shortfall, so that tiles agree.
        shares = np.minimum(8 * blur(np.clip((bound - image) / (2 * noise), 0, 1)), 1)
        if not shares.any():
            break
        image += blur(shares * blur(image)) - blur(shares) * image
    return image
