"""Finding out that frames were enlarged from a sensor with fewer pixels, and by how much.

Enlarging n pixels mirrors their cosine waves at the wave n: the amplitudes of n - j and n + j have opposite signs.
A scene does that only by chance, and the differences of frames do not even repeat its chance.
"""

import numpy as np

from fastsr.core.arrays import Array, spread
from fastsr.core.devices import to_module
from fastsr.model.burst import Burst

# Blocks of 8 pixels that kept only their first 7, 6 or 5 waves in compression look enlarged too.
_LEAST, _OF_BLOCKS, _MOST = 1.4, 8 / 5, 6.1
_NEAR = 0.02  # the share within which a factor is taken for that of blocks
_FRAMES = 6
_LINES, _SLOW = 64, 16  # of a strip along each axis; and its waves across, which a sensor of a quarter the size has
_PAIRS = 6  # of waves, on the two sides of a mirror
_MIRRORED = 0.4  # pairs with opposite signs less those with like ones, as a share. Photographs reach 0.25 by chance
# The waves of a lone edge or of a grid keep step with each other at every n, while a sensor's size stands out.
_NEIGHBOURS, _OUTSTANDING = 4, 3.0  # on each side; and times their RMS


def find_enlargement(burst: Burst) -> float:
    """Return how many pixels of the frames, along each side, were made of one of the sensor; 1 if they were not."""
    longest, frames = max(burst.shape), spread(np.arange(burst.count), _FRAMES)
    factors = longest / np.arange(np.ceil(longest / _MOST), longest / _LEAST)
    factors = factors[(min(burst.shape) / factors > 2 * _PAIRS) & (np.abs(factors / _OF_BLOCKS - 1) > _NEAR)]
    for axis, size in enumerate(burst.shape):
        if len(frames) < 2 or not len(factors):
            return 1.0
        opposed, sizes = _opposed(_signs(burst, frames, axis)), np.rint(size / factors).astype(int)
        around = opposed[sizes + np.r_[-_NEIGHBOURS:0, 1 : _NEIGHBOURS + 1][:, None]]
        factors = factors[opposed[sizes] >= np.maximum(_OUTSTANDING * np.sqrt(np.mean(around**2, axis=0)), _MIRRORED)]
    # The mirror repeats at multiples of the sensor's size.
    return float(factors.max(initial=1.0))


def _signs(burst: Burst, frames: Array, axis: int) -> Array:
    """Return the (wave, line) signs of the cosine waves along an axis, in the differences of a strip of some frames."""
    from scipy.fft import dct

    rows, columns = (size if each == axis else min(size, _LINES) for each, size in enumerate(burst.shape))
    origins = np.tile(np.subtract(burst.shape, (rows, columns)) // 2, (len(frames), 1))
    strips = to_module(burst.in_grey().views(frames, origins, (rows, columns)).values)[:, 0]
    across = dct(np.moveaxis(np.diff(strips, axis=0), axis + 1, 0), axis=2)[..., :_SLOW]
    return np.asarray(np.sign(dct(across, axis=0)).reshape(len(across), -1))


def _opposed(signs: Array) -> Array:
    """Return, for each wave, by what share the pairs around it have opposite signs more often than like ones."""
    padded, count = np.pad(signs, [(_PAIRS, _PAIRS), (0, 0)]), len(signs)
    pairs = ((padded[_PAIRS - j :][:count], padded[_PAIRS + j :][:count]) for j in range(1, _PAIRS + 1))
    return np.asarray(-sum(np.einsum("nl,nl->n", *pair) for pair in pairs) / (_PAIRS * signs.shape[1]))
