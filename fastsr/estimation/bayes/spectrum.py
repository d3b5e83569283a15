"""The evidence for the width of the PSF, in the time of one cosine transform.

If samples are taken to lie evenly, every matrix is diagonal in that basis, and the evidence is Whittle's likelihood of
the power spectrum: a scene whose power falls as the squared frequency, times the PSF's power, plus the noise's.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastsr.core.arrays import Array
from fastsr.model.blur import Blur
from fastsr.model.fold import Fold
from fastsr.psf import Gaussian, rebased
from fastsr.solve.estimate import Estimate

_BINS = 12  # along each axis
_RATIO = 1.25
_SIGMAS = 0.2 * _RATIO ** np.arange(13)


class _Spectrum(NamedTuple):
    """Bins of the blurred scene's spectrum. Powers are times the squared frequency, which makes the prior flat."""

    down: Array
    right: Array
    power: Array
    noise: Array


def _spectrum(estimate: Estimate, folds: list[Fold], group: int) -> _Spectrum:
    from scipy.fft import dctn

    region = estimate.region
    fold, image = folds[group], estimate.image()
    blurred, stencil = fold.blur(image), replace(fold, blur=Blur.gaussian(0, image.dtype)).normal
    # What the prior kept out of the estimate is still in its residuals.
    seen, left, density = (
        np.stack([region.crop(planes, patch) for patch in range(len(region.corners))])
        for planes in (blurred, fold.sums - stencil(blurred), stencil(np.ones_like(image)))
    )
    density = density.mean(axis=(2, 3), keepdims=True)
    density = np.maximum(density, 0.1 * density.mean() + 1e-6)
    # Finer waves than so many frames sample well are left out.
    reach = max(np.sqrt(len(estimate.groups[group][0])) / 2, 1) / estimate.burst.pitch / estimate.scale
    counts, box = np.minimum(_BINS, region.box), np.array(region.box)
    widths = np.maximum(box * np.minimum(reach, 1) // counts, 1).astype(int)
    down, right = np.meshgrid(*(np.pi * np.arange(widths[i] * counts[i]) / box[i] for i in range(2)), indexing="ij")
    seen, left = (
        dctn(planes.mean(axis=1), axes=(1, 2), norm="ortho")[:, : down.shape[0], : down.shape[1]]
        for planes in (seen, left / density)
    )
    sampling, roughness = (2 + np.cos(down)) * (2 + np.cos(right)) / 9, 4 - 2 * np.cos(down) - 2 * np.cos(right)
    power = np.mean((seen + left / sampling) ** 2, axis=0) * roughness
    noise = estimate.camera.sigma**2 * np.mean(1 / density) / len(image) / sampling * roughness
    bins = counts[0], widths[0], counts[1], widths[1]
    return _Spectrum(*(values.reshape(bins).mean(axis=(1, 3)) for values in (down, right, power, noise)))


def peak(values: Array) -> float:
    """Return the index of the greatest of three or more values, to a fraction."""
    best = int(np.clip(np.argmax(values), 1, len(values) - 2))
    before, middle, after = values[best - 1 : best + 2]
    return float(best + np.clip((after - before) / max(2 * (2 * middle - before - after), 1e-12), -1, 1))


def likeliest_width(estimate: Estimate, folds: list[Fold]) -> float:
    """Return the sigma, in frame pixels, of the blur under which the folded frames are likeliest."""
    group, scale = int(np.argmax([len(each.frames) for each in estimate.groups])), estimate.scale
    down, right, power, noise = _spectrum(estimate, folds, group)
    present = (estimate.camera.psfs[estimate.groups[group].frames[0]],)
    psfs = (rebased(present, lambda _, sigma=sigma: Gaussian(sigma, fill=1))[0] for sigma in _SIGMAS)  # type: ignore[misc]
    transfers = [psf.transfer(down * scale[0], right * scale[1], scale) for psf in psfs]
    # Bilinear sampling is part of the PSF, but has not yet acted on the blurred scene.
    shapes = (np.square(transfers) * np.exp((down**2 + right**2) / 6)).reshape(len(_SIGMAS), -1) + 1e-12
    power, noise = power.ravel() + 1e-12, noise.ravel() + 1e-12
    levels = power.sum() / shapes.sum(axis=1)
    for _ in range(8):  # Fisher scoring of the scene's contrast
        weights = shapes / (levels[:, None] * shapes + noise) ** 2
        levels = np.clip((weights * (power - noise)).sum(1) / (weights * shapes).sum(1), levels / 4, levels * 4)
    expected = levels[:, None] * shapes + noise
    return float(_SIGMAS[0] * _RATIO ** peak(-np.sum(np.log(expected) + power / expected, axis=1)))
