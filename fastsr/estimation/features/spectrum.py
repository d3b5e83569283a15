"""The power of the blurred scene and of the noise, in bands of frequency."""

from dataclasses import replace

import numpy as np

from fastsr.core.arrays import Array
from fastsr.model.blur import Blur
from fastsr.model.fold import Fold
from fastsr.solve.estimate import Estimate

_EDGES = np.array(
    [0.15, 0.45, 0.85, 1.3, 1.8, 2.35, 2.9, 3.5, 4.3, 5.4]
)  # radians a frame pixel; a frame shows up to pi
_ANCHOR = 1  # the band that the others are set against: it has many waves, which little blur reaches


def seen_by(estimate: Estimate, fold: Fold) -> tuple[Array, float]:
    """Return the grey (box, row, col) blurred scene as the frames of a fold show it, and the variance of its noise."""
    blurred, stencil = fold.blur(estimate.image()), replace(fold, blur=Blur.gaussian(0, fold.blur.dtype)).normal
    # What the prior kept out of the estimate is still in its residuals.
    planes = blurred, fold.sums - stencil(blurred), stencil(np.ones_like(blurred))
    seen, left, density = map(estimate.region.boxes, planes)
    density = density.mean(axis=(2, 3), keepdims=True)
    density = np.maximum(density, 0.1 * density.mean() + 1e-6)
    return (seen + left / density).mean(axis=1), float(estimate.camera.sigma**2 * np.mean(1 / density) / len(blurred))


def spectrum_features(estimate: Estimate, fold: Fold) -> dict[str, float]:
    """Return the shape of the spectrum that the frames of a fold show, and how far it lies above the noise."""
    from scipy.fft import dctn

    region, (boxes, noise) = estimate.region, seen_by(estimate, fold)
    lines = (np.pi * np.arange(size) / size * scale for size, scale in zip(region.box, estimate.scale, strict=True))
    down, right = (line[line <= _EDGES[-1]] for line in lines)
    waves = dctn(dctn(boxes, axes=2, norm="ortho")[..., : len(right)], axes=1, norm="ortho")[:, : len(down)]
    frequencies = np.hypot(down[:, None], right).ravel()
    bands = np.searchsorted(_EDGES, frequencies)
    counts = np.bincount(bands, minlength=len(_EDGES) + 1)[1:-1]

    def by_band(values: Array) -> Array:
        return np.asarray(np.bincount(bands, values, len(_EDGES) + 1)[1:-1] / np.maximum(counts, 1))

    # The power of most scenes falls as the squared frequency. A mean of logarithms ignores a pattern's few peaks.
    powers = np.square(waves).reshape(len(waves), -1) * frequencies**2 + 1e-12
    usual, total = by_band(np.log(powers).mean(axis=0)), np.log(by_band(powers.mean(axis=0)) + 1e-12)
    noises = np.log(by_band(noise * frequencies**2) + 1e-12)
    # Beyond the grid's finest waves, the last band that has any stands for the rest.
    filled = np.maximum.accumulate(np.where(counts > 0, np.arange(len(counts)), 0))
    usual, total, noises = usual[filled], total[filled], noises[filled]
    return {
        **{f"band {band}": usual[band] - usual[_ANCHOR] for band in range(len(usual)) if band != _ANCHOR},
        **{f"band {band} over noise": usual[band] - noises[band] for band in (_ANCHOR, 4, 7)},
        **{f"peaks of band {band}": total[band] - usual[band] for band in (1, 3, 5, 7)},
    }
