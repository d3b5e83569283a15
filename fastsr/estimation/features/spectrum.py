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


def spectrum_features(estimate: Estimate, fold: Fold) -> dict[str, float]:
    """Return the shape of the spectrum that the frames of a fold show, and how far it lies above the noise."""
    from scipy.fft import dctn

    region = estimate.region
    blurred, stencil = fold.blur(estimate.image()), replace(fold, blur=Blur.gaussian(0, fold.blur.dtype)).normal
    # What the prior kept out of the estimate is still in its residuals.
    seen, left, density = map(region.boxes, (blurred, fold.sums - stencil(blurred), stencil(np.ones_like(blurred))))
    density = density.mean(axis=(2, 3), keepdims=True)
    density = np.maximum(density, 0.1 * density.mean() + 1e-6)
    waves = dctn((seen + left / density).mean(axis=1), axes=(1, 2), norm="ortho")

    down, right = (
        np.pi * np.arange(size) / size * scale for size, scale in zip(region.box, estimate.scale, strict=True)
    )
    frequencies = np.hypot(down[:, None], right).ravel()
    bands = np.searchsorted(_EDGES, frequencies)
    counts = np.bincount(bands, minlength=len(_EDGES) + 1)[1:-1]

    def by_band(powers: Array) -> Array:
        # The power of most scenes falls as the squared frequency.
        sums = np.bincount(bands, powers * frequencies**2, len(_EDGES) + 1)[1:-1]
        return np.asarray(np.log(sums / np.maximum(counts, 1) + 1e-12))

    noise = estimate.camera.sigma**2 * np.mean(1 / density) / len(blurred)
    powers, noises = by_band(np.square(waves).mean(axis=0).ravel()), by_band(np.full(len(frequencies), noise))
    # A few peaks are a pattern in the scene, whose spectrum says nothing of the blur.
    sizes = np.abs(waves).reshape(len(waves), -1)[:, (bands > 0) & (bands < 6)] + 1e-9
    return {
        **{f"band {band}": powers[band] - powers[_ANCHOR] for band in range(len(powers)) if band != _ANCHOR},
        **{f"band {band} over noise": powers[band] - noises[band] for band in (_ANCHOR, 4, 7)},
        "peaks": float(np.log(np.sqrt(np.square(sizes).mean()) / sizes.mean())) if sizes.size else 0.0,
    }
