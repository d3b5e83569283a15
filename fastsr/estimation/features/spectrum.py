"""The power of the blurred scene and of the noise in bands of frequency, and how its waves lock to its edges."""

import numpy as np

from fastsr.core.arrays import Array
from fastsr.estimation.features.seen import Seen

# Radians a frame pixel; a frame shows up to pi.
_EDGES = np.array([0.15, 0.45, 0.85, 1.3, 1.8, 2.35, 2.9, 3.5, 4.3, 5.4])
_ANCHOR = 1  # the band that the others are set against: it has many waves, which little blur reaches
_OVER_NOISE, _WITH_PEAKS = (_ANCHOR, 4, 7), (1, 3, 5, 7)  # the bands that have each of those features
_WIDE_BANDS = 1, 3, 5, 7, 8  # the first of each run of bands in which correlations are taken


class Spectrum:
    """The cosine waves of boxes, up to the last band."""

    def __init__(self, seen: Seen) -> None:
        sizes = zip(seen.blurred.shape[1:], seen.scale, strict=True)
        lines = (np.pi * np.arange(size) / size * scale for size, scale in sizes)
        down, right = (line[line <= _EDGES[-1]] for line in lines)
        self._shape = len(down), len(right)
        self.frequencies = np.hypot(down[:, None], right).ravel().astype(seen.blurred.dtype)
        self._bands = np.searchsorted(_EDGES, self.frequencies)
        self.counts = self.sums(None)
        self.blurred, self.left = self.waves(seen.blurred), self.waves(seen.left)

    def waves(self, boxes: Array) -> Array:
        """Return (box, wave) amplitudes times their frequencies, as which those of most scenes fall."""
        from scipy.fft import dct

        rows, columns = self._shape
        waves = dct(dct(boxes, axis=2, norm="ortho")[..., :columns], axis=1, norm="ortho")[:, :rows]
        return np.asarray(waves.reshape(len(waves), -1) * self.frequencies)

    def sums(self, values: Array | None) -> Array:
        """Add up one value for each wave in each band."""
        return np.bincount(self._bands, values, len(_EDGES) + 1)[1:-1]

    def means(self, values: Array) -> Array:
        """Average them. Beyond the grid's finest waves, the last band that has any stands for the rest."""
        filled = np.maximum.accumulate(np.where(self.counts > 0, np.arange(len(self.counts)), 0))
        return np.asarray((self.sums(values) / np.maximum(self.counts, 1))[filled])


def spectrum_features(spectrum: Spectrum, noise: float) -> dict[str, float]:
    """Return the shape of the spectrum, and how far it lies above noise of some variance."""
    powers = np.square(spectrum.blurred + spectrum.left) + 1e-12
    # A mean of logarithms ignores a pattern's few peaks.
    usual, total = spectrum.means(np.log(powers).mean(axis=0)), np.log(spectrum.means(powers.mean(axis=0)) + 1e-12)
    noises = np.log(noise * spectrum.means(spectrum.frequencies**2) + 1e-12)
    return {
        **{f"band {band}": usual[band] - usual[_ANCHOR] for band in range(len(usual)) if band != _ANCHOR},
        **{f"band {band} over noise": usual[band] - noises[band] for band in _OVER_NOISE},
        **{f"peaks of band {band}": total[band] - usual[band] for band in _WITH_PEAKS},
    }


def bleeding_features(spectrum: Spectrum, bleeding: Array) -> dict[str, float]:
    """Return the correlation of the scene, and of what the image leaves of it, with how a gamma would make it bleed.

    A scene's own lopsided edges correlate in every band. A gamma acts after the lens, so it shows in the finest.
    """

    def products(first: Array, second: Array) -> Array:
        return np.add.reduceat(spectrum.sums(np.einsum("bn,bn->n", first, second)), _WIDE_BANDS)

    waves, features = spectrum.waves(bleeding), dict[str, float]()
    power = products(waves, waves)
    for name, each in ("blurred", spectrum.blurred), ("left", spectrum.left):
        own = products(each, each)
        correlations = products(each, waves) / np.sqrt(own * power + 1e-24)
        features |= {f"bleeding of {name} {band}": value for band, value in enumerate(correlations.tolist())}
        features[f"bleeding over {name}"] = float(np.log((power[2:].sum() + 1e-9) / (own[2:].sum() + 1e-9)))
    return features
