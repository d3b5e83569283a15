"""The sharpest texture anywhere in the patches.

Scenes have less power at fine waves than at coarse ones, and a blur of the variance v lowers the power at the
frequency f further, by ``exp(-v f**2)``, so a sharp subject that stands alone on a soft ground sets a bound on v.
"""

from collections.abc import Mapping

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fastsr.core.arrays import Array
from fastsr.estimation.features.seen import Seen

_SIDE = 20  # frame pixels of a block, which leaves about 20 independent waves in the coarse band
_EDGES = np.array([0.4, 1.4, 2.1, 2.7, 3.4])  # radians a frame pixel, between the coarse band and three finer ones
_NOISY = 2.5  # times its mean, which the noise of a band exceeds in no block
_FAINTEST = 1e-4  # the ratio of powers that stands for none
# Logarithms of power: the most of a sharp block in a soft ground, and by how much a subject exceeds that. Photographs
# under a soft lens, stripes included, seldom meet both.
_SOFT, _ALONE = -8.0, 4.3
_RANKS = {"sharpest": 1.0, "sharp": 0.9, "usual": 0.5}  # quantiles of the blocks


def texture_features(seen: Seen) -> dict[str, float]:
    """Return the logarithm of each fine band's power over the coarse one's, in the sharpest block and in others."""
    boxes = seen.blurred + seen.left
    height, width = np.minimum((_SIDE * seen.scale).astype(int), boxes.shape[1:]).tolist()
    (down, vertical), (right, horizontal) = map(_cosines, (height, width), seen.scale)
    blocks = sliding_window_view(boxes, (height, width), axis=(1, 2))[:, :: height // 2, :: width // 2]
    # A block at a time, since a larger product would start the threads of BLAS, which then spin on the other cores.
    waves = vertical.T.astype(boxes.dtype) @ blocks @ horizontal.astype(boxes.dtype)
    bands = np.searchsorted(_EDGES, np.hypot(down[:, None], right).ravel()) == np.arange(1, len(_EDGES))[:, None]
    shares = (bands / np.maximum(bands.sum(axis=1, keepdims=True), 1)).astype(boxes.dtype)
    coarse, *fine = np.vecdot(shares[:, None], np.square(waves).reshape(-1, bands.shape[1]))
    ratios = np.log(np.sort((np.array(fine) - _NOISY * seen.noise) / (coarse + seen.noise)).clip(0) + _FAINTEST)
    return {
        f"{name} texture {band}": float(each[int(rank * (len(each) - 1))])
        for name, rank in _RANKS.items()
        for band, each in enumerate(ratios)
    }


def _cosines(side: int, scale: float) -> tuple[Array, Array]:
    """Return the frequencies up to the last band, and their (place, wave) tapered cosines, which ignore a constant."""
    steps = np.pi / side * np.arange(side)
    steps = steps[steps * scale <= _EDGES[-1]]
    window = np.hanning(side + 2)[1:-1, None]
    basis = window * np.cos(np.outer(np.arange(side) + 0.5, steps))
    basis[:, 1:] -= window * basis[:, 1:].sum(axis=0) / window.sum()
    return steps * scale, basis / np.linalg.norm(basis, axis=0)


def widest_sigma(features: Mapping[str, float]) -> float:
    """Return the bound on the PSF, in frame pixels, that a small sharp subject on a soft ground sets; else infinity.

    Where many blocks have fine waves, the sharpest is merely the one whose texture has most, and bounds nothing.
    """
    sharpest, sharp = (features[f"{name} texture 2"] for name in ("sharpest", "sharp"))
    if sharp > _SOFT or sharpest - sharp < _ALONE:
        return np.inf
    coarse, fine = (np.mean(np.square(edges)) for edges in (_EDGES[:2], _EDGES[-2:]))
    damping = -sharpest - np.log(fine / coarse)  # the power of the subject itself falls as the squared frequency
    return float(np.sqrt(max(damping, 0) / (fine - coarse)))
