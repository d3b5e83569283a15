"""Estimating the noise: first from the smooth areas of one frame, then from what a reconstruction leaves."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastsr.core.arrays import MEDIAN_TO_SIGMA, Array
from fastsr.estimation.misfit import Misfit
from fastsr.kernels.weights import SIDE
from fastsr.model.burst import Views
from fastsr.model.noise import Noise

_MISALIGNMENT = 0.03, 0.15  # frame pixels; bilinear sampling alone causes the least, and more is no longer alignment

# The floor of the noise.
_OF_ROUNDING = 0.3  # of the step between values; rounding alone has an RMS of 1 / sqrt(12) of it
_OF_SMOOTH_AREAS, _OF_STILL_AREAS = 0.15, 0.7  # of the noise of smooth areas: if the frames move, and if they do not
_LEAST_NOISE = 2e-4  # normalised
_STEP_SAMPLES = 4096  # in which the step between values is sought
_FEWEST_STEPS = 16  # between distinct values; fewer are the tones of a drawing, and no sign of rounding

_BLOCK = 6  # pixels a side
_SMOOTHEST, _SMOOTHEST_ENERGY = 0.1, 0.55  # a quantile of the blocks, and its energy over their mean in pure noise

# Each frame's noise against the usual one, as logarithms of their ratio.
_QUIETEST = -0.35  # the least; a frame that the image follows too closely must not gain much by it
_NOISIEST_SOUND = 0.4  # the most of a frame on which the usual noise is measured
_ALIKE, _CHANCE = 0.1, 3  # what is ignored: the first, plus the second over the root of the number of samples

_FEWEST = 20  # usable residuals, below which nothing is measured
_FLAT, _STEEP = 0.5, 0.8  # the quantiles of steepness up to which a sample is flat, and from which it is on an edge

# The growth of the noise with the level.
_LEVELS = 0.15, 0.4, 0.65, 0.85, 0.96, 0.99  # the quantiles between the bands of brightness
_BINS, _FEWEST_BANDS = 3, 3  # of steepness in each band; and the bands that a slope is fitted to
_LEAST_IN_A_BIN = 30  # samples
_MEDIAN_ERROR = 2.4  # over sqrt(n), the relative error of a variance that comes from the median of n sizes
_BIN_ERROR = 0.05  # the relative error that a bin's variance keeps, however many samples it has
_SIGNIFICANT = 3  # standard errors

_CALM, _WILD = 2.5, 6.0  # standard deviations: of a local mean that noise explains, and of a sample that it never does
_TAIL, _GAUSSIAN_TAIL = 0.99, 2.576  # a quantile of the sizes, and its standard deviations in Gaussian noise
_FEWEST_FOR_TAILS = 300  # samples, of which three lie beyond that quantile
_REPEATED = 0.5  # the correlation of a frame's noise with the next one's, beyond which that repeats it


class ModelError(NamedTuple):
    """What edges add to the residuals, through errors of motion, interpolation, the PSF and compression."""

    size: float = 0.0
    """Its RMS on ordinary edges."""
    displacement: float = 0.0
    """The shift, in frame pixels, that would cause as much on the strongest edges."""


def _quantum(values: Array) -> float:
    """Return the least step between values, which for whole numbers is that of their rounding."""
    steps = np.diff(np.unique(values.ravel()[:: values.size // _STEP_SAMPLES | 1]))
    return float(steps.min()) if len(steps) >= _FEWEST_STEPS else 0.0


def noise_floor(views: Views, smooth: float, *, still: bool) -> float:
    """Return the least that the noise can be, given that of the `smooth` areas.

    Frames that repeat each other hide their noise from the residuals, and rounding hides any below its step.
    """
    share = _OF_STILL_AREAS if still else _OF_SMOOTH_AREAS
    return max(_OF_ROUNDING * _quantum(views.values), share * smooth, _LEAST_NOISE)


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
    return float(np.sqrt(_quantile(energies, _SMOOTHEST) / _SMOOTHEST_ENERGY)) if len(energies) else 0.0


def _quantile(values: Array, share: float) -> float:
    """Return one of the values; this takes a tenth of the time of `numpy.quantile` on a few thousand."""
    index = int(share * len(values))
    return float(np.partition(values, index)[index])


def _ratios(sizes: Array, chosen: Array, floor: float) -> Array:
    """Return the logarithm of each row's median chosen size over the typical row's, less what chance explains."""
    sizes, chosen = sizes.reshape(len(sizes), -1), chosen.reshape(len(sizes), -1)
    counts, ordered = chosen.sum(axis=1), np.sort(np.where(chosen, sizes, np.inf), axis=1)
    medians = np.log(np.maximum(ordered[np.arange(len(ordered)), counts // 2], floor))
    typical = np.sort(medians)[(np.count_nonzero(counts) - 1) // 2]
    ratios = np.where(counts, medians - typical, 0)
    chance = _ALIKE + _CHANCE / np.sqrt(counts + 1)
    return np.asarray(np.maximum(ratios - np.clip(ratios, -chance, chance), _QUIETEST))


def _frame_ratios(sizes: Array, flat: Array, edges: Array, floor: float) -> Array:
    """Return the logarithm of each frame's noise over the usual one.

    A noisy frame stands out where the image is flat. One whose blur or motion is not modelled well does at edges, and
    as such errors do not average out they count double.
    """
    noisy, blurred = _ratios(sizes, flat, floor), _ratios(sizes, edges, floor)
    return np.where(blurred > 0, np.maximum(noisy, 2 * blurred - noisy), noisy)


def measure_noise(misfit: Misfit, inflation: float, floor: float, guess: float) -> tuple[Noise, ModelError]:
    """Return the noise of the used frames and the model's error.

    A fit absorbs part of the noise: `inflation` times. The `guess` stands if the residuals say nothing.
    """
    sizes, count = np.abs(misfit.residuals) * (MEDIAN_TO_SIGMA * inflation), len(misfit.residuals)
    usable, levels, steepness = np.isfinite(sizes), misfit.levels, misfit.steepness
    if usable.sum() < _FEWEST:
        return Noise(np.full(count, guess)), ModelError()
    flat = usable & (steepness <= _quantile(steepness[usable], _FLAT))
    channels = _channels(sizes, flat, floor)
    if channels is not None:
        sizes, steepness = sizes / channels[:, None], steepness / channels[:, None] ** 2
    edges = usable & (steepness >= _quantile(steepness[usable], _STEEP))
    ratios = _frame_ratios(sizes, flat, edges, floor)
    sound = ((ratios > _QUIETEST) & (ratios <= max(_NOISIEST_SOUND, np.median(ratios))))[:, None, None]
    # The sound frames may see only a part of the scene.
    usable, flat, edges = (each & sound if (each & sound).any() else each for each in (usable, flat, edges))

    middle, sigma = _quantile(levels[flat], 0.5), max(_quantile(sizes[flat], 0.5), floor)
    slope = _slope(sizes[usable], levels[usable] - middle, steepness[usable], sigma)
    noise = Noise(sigma * np.exp(ratios), slope, middle, channels=channels, shares=_shares(misfit.values, sigma))
    deviations = sigma * np.sqrt(noise.growth(levels))
    error = _model_error(sizes[edges] ** 2 - deviations[edges] ** 2, steepness[edges] + 1e-12)
    means = np.abs(misfit.means) * (inflation * SIDE) / deviations[:, :1]
    correlation = _correlation(means[flat[:, :1] & np.isfinite(means)])
    # Things that pass by, and wild pixels, are no tail of the noise.
    calm = flat & (means < _CALM * np.sqrt(correlation))
    tails = _tails(sizes[calm] / deviations[calm] / MEDIAN_TO_SIGMA)
    misalignment = float(np.clip(error.displacement / inflation, *_MISALIGNMENT))
    return replace(noise, misalignment=misalignment, correlation=correlation, tails=tails), error


def _model_error(excess: Array, steepness: Array) -> ModelError:
    """Return the error at edges, whose squared residuals are in `excess` of the noise."""
    size = float(np.sqrt(max(_quantile(excess, 0.5), 0)))
    # The median by steepness finds the few stars of a dark sky.
    order = np.argsort(shifts := excess / steepness)
    totals = np.cumsum(steepness[order], dtype=float)
    displacement = float(np.sqrt(max(shifts[order[np.searchsorted(totals, totals[-1] / 2)]], 0)))
    return ModelError(size, displacement)


def _channels(sizes: Array, flat: Array, floor: float) -> Array | None:
    """Return each channel's noise over the usual one's, if any differs by more than chance."""
    if sizes.shape[1] == 1:
        return None
    ratios = _ratios(sizes.swapaxes(0, 1), flat.swapaxes(0, 1), floor)
    return np.exp(ratios) if ratios.any() else None


def _slope(sizes: Array, levels: Array, steepness: Array, sigma: float) -> float:
    """Return the relative slope of the variance with the level, which is zero unless it is plain.

    Bright things are mostly steep too, so the variance is fitted to both, in bins that reach out to the brightest.
    """
    rows, samples = [], np.stack([sizes, levels, steepness])
    for band in np.split(np.argsort(levels), (len(levels) * np.array(_LEVELS)).astype(int)):
        if (count := len(band) // _BINS) >= _LEAST_IN_A_BIN:
            bins = samples.take(band[np.argsort(steepness[band])[: _BINS * count]], axis=1).reshape(-1, _BINS, count)
            rows += [(count, *medians) for medians in np.sort(bins)[..., count // 2].T]
    if len(rows) < _FEWEST_BANDS * _BINS:
        return 0.0
    counts, deviations, centres, edges = np.transpose(rows)
    variances = np.maximum(deviations, sigma / 2) ** 2
    errors = variances * (_MEDIAN_ERROR / np.sqrt(counts) + _BIN_ERROR)
    terms = np.stack([np.ones_like(centres), centres, edges], axis=1)
    for _ in range(2):
        design = terms / errors[:, None]
        covariance = np.linalg.pinv(design.T @ design, hermitian=True)
        base, slope, slack = covariance @ design.T @ (variances / errors)
        # The error of the model is only roughly that of a displacement, so bins that it rules say little.
        errors = errors + max(slack, 0) * edges
    # Levels that span little more than the noise say nothing of how it grows.
    if abs(slope) < _SIGNIFICANT * np.sqrt(covariance[1, 1]) or base <= 0 or np.ptp(centres) < 2 * sigma:
        return 0.0
    return float(slope / base)


def _correlation(means: Array) -> float:
    """Return the variance of local means, whose sizes are given in standard deviations of those of white noise."""
    return max((_quantile(means, 0.5) * MEDIAN_TO_SIGMA) ** 2, 1.0) if len(means) >= _LEAST_IN_A_BIN else 1.0


def _tails(sizes: Array) -> float:
    """Return how much more than Gaussian ones the largest hundredth of standardised residuals are, squared."""
    sizes = sizes[sizes < _WILD]
    return max((_quantile(sizes, _TAIL) / _GAUSSIAN_TAIL) ** 2, 1.0) if len(sizes) >= _FEWEST_FOR_TAILS else 1.0


def _shares(values: Array, sigma: float) -> Array | None:
    """Return for how much of an independent frame each counts, if some repeat the one before.

    With the correlation r of each frame's noise with the next, the best mean of a chain takes r / (1 + r) off the
    weight of both. A frame that is shown twice so counts once.
    """
    differences = np.abs(np.diff(values, axis=0)).mean(axis=(1, 2))
    # Independent noise differs by a mean of 2 sigma / sqrt(pi).
    correlations = 1 - np.square(differences / (2 * sigma / np.sqrt(np.pi)))
    if not (repeated := correlations > _REPEATED).any():
        return None
    losses = np.pad(np.where(repeated, correlations / (1 + np.abs(correlations)), 0), 1)
    shares = 1 - losses[:-1] - losses[1:]
    runs = np.cumsum(np.r_[0, ~repeated])
    return np.asarray((np.bincount(runs, shares) / np.bincount(runs))[runs])
