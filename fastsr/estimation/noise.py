"""Estimating the noise: first from the smooth areas of one frame, then from what a reconstruction leaves."""

from typing import NamedTuple

import numpy as np

from fastsr.core.arrays import Array
from fastsr.model.burst import Views
from fastsr.model.noise import Noise

_MISALIGNMENT = 0.03, 0.15  # frame pixels; bilinear sampling alone causes the least, and more is no longer alignment

_MEDIAN_TO_SIGMA = 1.4826
_BLOCK = 6


class ModelError(NamedTuple):
    """What edges add to the residuals, through errors of motion, interpolation, the PSF and compression."""

    size: float = 0.0
    """Its RMS on ordinary edges."""
    displacement: float = 0.0
    """The shift, in frame pixels, that would cause as much on the strongest edges."""


def _quantum(values: Array) -> float:
    """Return the least step between values, which for whole numbers is that of their rounding."""
    steps = np.diff(np.unique(values.ravel()[:: values.size // 4096 | 1]))
    return float(steps.min()) if len(steps) > 15 else 0.0


def noise_floor(views: Views, smooth: float, *, still: bool) -> float:
    """Return the least that the noise can be, given that of the `smooth` areas.

    Frames that repeat each other hide their noise from the residuals, and rounding hides any below its step.
    """
    return max(0.3 * _quantum(views.values), (0.7 if still else 0.15) * smooth, 2e-4)


def smooth_area_noise(views: Views, pitch: int) -> float:
    """Return the noise in the smoothest blocks of some views, whose like pixels lie `pitch` apart."""
    values = views.values[..., ::pitch, ::pitch]
    if views.weights is not None:
        values = np.where(views.weights[:, None, ::pitch, ::pitch] > 0, values, np.nan)
    # This filter ignores shading and straight edges, and multiplies white noise by six.
    rough = np.diff(np.diff(values, 2, axis=2), 2, axis=3) / 6
    side = max(min(_BLOCK, *rough.shape[2:]), 1)
    rows, columns = (size // side for size in rough.shape[2:])
    blocks = rough[..., : rows * side, : columns * side].reshape(len(rough) * rough.shape[1], rows, side, columns, side)
    energies = np.square(blocks).mean(axis=(2, 4)).ravel()
    energies = energies[energies > 1e-12]  # neither masked nor clipped
    # The tenth percentile of blocks of pure noise lies this far below their mean.
    return float(np.sqrt(_quantile(energies, 0.1) / 0.55)) if len(energies) else 0.0


def _quantile(values: Array, share: float) -> float:
    """Return one of the values; this takes a tenth of the time of `numpy.quantile` on a few thousand."""
    index = int(share * len(values))
    return float(np.partition(values, index)[index])


def _ratios(sizes: Array, chosen: Array, floor: float) -> Array:
    """Return the logarithm of each row's median chosen size over the typical row's, less what chance explains."""
    counts, ordered = chosen.sum(axis=1), np.sort(np.where(chosen, sizes, np.inf), axis=1)
    medians = np.log(np.maximum(ordered[np.arange(len(ordered)), counts // 2], floor))
    typical = np.sort(medians)[(np.count_nonzero(counts) - 1) // 2]
    ratios, chance = np.where(counts, medians - typical, 0), 0.1 + 3 / np.sqrt(counts + 1)
    # A frame that the image follows too closely must not gain much by it.
    return np.asarray(np.maximum(ratios - np.clip(ratios, -chance, chance), -0.35))


def residual_noise(
    residuals: Array, levels: Array, steepness: Array, inflation: float, floor: float
) -> tuple[Noise, ModelError]:
    """Return the noise and the model's error that (frame, sample) residuals show; those that are NaN say nothing.

    `levels` are the predicted values and `steepness` the squared slopes in frame pixels. A fit absorbs part of the
    noise, which `inflation` gives back.
    """
    sizes, usable = np.abs(residuals) * (_MEDIAN_TO_SIGMA * inflation), np.isfinite(residuals)
    if usable.sum() < 20:
        return Noise(np.full(len(residuals), floor)), ModelError()
    flat, edges = (
        usable & (steepness <= _quantile(steepness[usable], 0.5)),
        usable & (steepness >= _quantile(steepness[usable], 0.8)),
    )
    # A noisy frame stands out where the image is flat. A blurred one does at edges, and as its errors do not average
    # out they count double.
    noisy, blurred = _ratios(sizes, flat, floor), _ratios(sizes, edges, floor)
    ratios = np.where(blurred > 0, np.maximum(noisy, 2 * blurred - noisy), noisy)
    flat, edges = (chosen & (ratios <= max(0.4, np.median(ratios)))[:, None] for chosen in (flat, edges))
    if not (flat.any() and edges.any()):
        return Noise(np.full(len(residuals), floor)), ModelError()

    middle = _quantile(levels[flat], 0.5)
    sigma, slope = _dependence(sizes[flat], levels[flat] - middle, floor)
    excess, steep = (
        sizes[edges] ** 2 - sigma**2 * np.maximum(1 + slope * (levels[edges] - middle), 0.25),
        steepness[edges] + 1e-12,
    )
    size = np.sqrt(max(_quantile(excess, 0.5), 0))
    # The median by steepness finds the few stars of a dark sky.
    order = np.argsort(shifts := excess / steep)
    totals = np.cumsum(steep[order], dtype=float)
    displacement = float(np.sqrt(max(shifts[order[np.searchsorted(totals, totals[-1] / 2)]], 0)))
    misalignment = np.clip(max(size / np.sqrt(_quantile(steep, 0.5)), displacement) / inflation, *_MISALIGNMENT)
    return Noise(sigma * np.exp(ratios), slope, middle, float(misalignment)), ModelError(float(size), displacement)


def _dependence(sizes: Array, levels: Array, floor: float) -> tuple[float, float]:
    """Return the noise at level zero and the relative slope of its variance, which is zero unless it is plain."""
    sigma, bins = max(_quantile(sizes, 0.5), floor), 6
    if len(sizes) < 100 * bins:
        return sigma, 0.0
    order = np.argsort(levels)[: len(levels) // bins * bins].reshape(bins, -1)
    variances, centres = (
        np.maximum([_quantile(sizes[part], 0.5) for part in order], floor) ** 2,
        levels[order].mean(axis=1),
    )
    errors = (variances + sigma**2) / 2 * (2.4 / np.sqrt(order.shape[1]) + 0.05)
    design = np.stack([np.ones(bins), centres], axis=1) / errors[:, None]
    covariance = np.linalg.inv(design.T @ design + 1e-9 * np.eye(2) / errors.min() ** 2)
    base, slope = covariance @ design.T @ (variances / errors)
    # Levels that span little more than the noise say nothing of how it grows.
    if slope < 4 * np.sqrt(covariance[1, 1]) or base <= 0 or np.ptp(centres) < 5 * sigma:
        return sigma, 0.0
    return max(float(np.sqrt(base)), floor), float(slope / base)
