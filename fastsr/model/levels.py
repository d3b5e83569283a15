"""How a burst's values are normalised, so that no step depends on their units."""

from typing import NamedTuple

import numpy as np

from fastsr.core.arrays import MEAN_TO_SIGMA, Array, spread
from fastsr.model.stack import Sample, Stack

_SAMPLE = 8000  # pixels on which the levels are measured
_WITNESSES = 8  # frames in which clipping is looked for
_CLIPPED = 1e-3  # the share of the samples that must have the greatest value
_COINCIDENCE = 3  # samples that must have it besides
_ALIKE = 0.5  # the difference of neighbours over their sum, about the mean. It is 1 for white noise
_NOISY = 0.4  # the mean step between neighbours, normalised: 1.1 in white noise, and up to 0.3 in photographs
_STEEPEST = 8.0  # a pixel over its neighbour, in a star under a PSF of half a pixel
_FLARE = 0.12  # of the range of values: the darkest of a photograph lie near 25 of 255
_BRIGHTEST = 1e4  # normalised; more would leave float32 too few digits for the rest of a thumbnail
_TAME, _USUAL = (0.002, 0.998), (0.02, 0.98)  # the quantiles on which `extremes` and `limits` are based
_FEW_VALUES = 256  # those of eight bits
# Channels have units of their own if their steps between neighbours have a lower ratio than the first of these, or if
# their means lie more standard deviations apart than the second.
_LIKE_STEPS, _LIKE_MEANS = 0.3, 20


def telling_sample(stack: Stack) -> Sample:
    """Return a sample of an early frame whose neighbouring pixels are alike, or else of a frame of usual contrast."""
    samples, frame, count = [], 0, stack.shape[0]
    while frame < count:
        if (sample := stack.sample(frame, _SAMPLE)) is not None:
            here, there = (each - each.mean(axis=0) for each in sample[:2])
            if np.abs(here - there).sum() < _ALIKE * np.abs(here + there).sum():
                return sample
            samples.append((np.abs(here).mean(), sample))
        # Steps that double get past a long blank start, and read few frames of a burst that is all faint.
        frame = max(min(2 * frame, count - 1), frame + 1) if samples else frame + 1
    if not samples:
        raise ValueError("every pixel of every frame is masked, NaN or infinite")
    varying = sorted((each for each in samples if each[0] > 0), key=lambda each: each[0]) or samples
    return varying[len(varying) // 2][1]


def is_clipped(count: int, total: int) -> bool:
    """Return whether so many of some samples have the greatest value that a sensor must have clipped them."""
    return _CLIPPED * total + _COINCIDENCE <= count < total / 2


def saturation_of(stack: Stack) -> float:
    """Return the stored value at which a few frames pile up, or else the greatest that their type holds."""
    frames = spread(np.arange(stack.shape[0]), _WITNESSES).tolist()
    samples = [sample.values for frame in frames if (sample := stack.sample(frame, _SAMPLE)) is not None]
    values = np.concatenate(samples or [telling_sample(stack).values], axis=None)
    piled = is_clipped(int(np.sum(values == values.max())), values.size)
    return float(values.max()) if piled else greatest_value(stack)


def greatest_value(stack: Stack) -> float:
    """Return the greatest value that frames of integers can hold, and infinity for others."""
    stored = np.dtype(stack.frames.dtype)
    return float(np.iinfo(stored).max) if stored.kind in "ui" else np.inf


class Levels(NamedTuple):
    """How values are normalised: to ``(value - centres) / units``, with one of each for each channel."""

    centres: Array
    units: Array
    centre: float
    unit: float
    """With `centre`, those of the channel in whose units the noise and the prior are given."""
    limits: tuple[float, float]
    """The normalised range outside which a value is wild, unless its neighbours share it."""
    extremes: tuple[float, float]
    """The range outside which it is wild even then."""
    noisy: bool
    """Whether most pixels show only noise."""
    black: float
    """The value that no light would have, as far as the darkest ones tell. It is in the units of the frames."""
    step: float
    """That between the values, in the same units, if they are as few as those of a picture of eight bits; else 0."""

    @classmethod
    def of(cls, telling: Sample) -> "Levels":
        """Measure the levels on a `telling_sample`."""
        sample, beside, _ = telling
        channels = sample.shape[1]
        # A few wild pixels must not set the levels.
        low, high = np.quantile(sample, _TAME, axis=0)
        black, gaps = float(low.min() - _FLARE * (high.max() - low.min())), np.diff(np.unique(sample))
        step = float(gaps.min()) if 0 < len(gaps) < _FEW_VALUES else 0.0
        low, high = (2 * low - high, 2 * high - low) if (high > low).all() else (sample.min(axis=0), sample.max(axis=0))
        sample = np.clip(sample, low, high)
        centres, scales = np.full(channels, sample.mean()), np.ones(channels)
        # One noise level serves all channels, so bands in units of their own are brought to like ones.
        steps = np.abs(sample - np.clip(beside, low, high)).sum(axis=0)
        ratios = np.where(steps > 0, steps / (steps.max() or 1), 1)
        if ratios.min() < _LIKE_STEPS or np.ptp(sample.mean(axis=0)) > _LIKE_MEANS * sample.std(axis=0).max():
            centres, scales = sample.mean(axis=0), ratios
        centre = float(centres[np.argmax(scales)])
        unit = float(np.abs((sample - centres) / scales).mean() * MEAN_TO_SIGMA) or abs(centre) or 1.0
        units = unit * scales
        usual = np.quantile(sample, _USUAL, axis=0)
        limits, extremes = (
            (float(np.min((first - centres) / units)) - 1, float(np.max((last - centres) / units)) + 1)
            for first, last in (2 * usual - usual[::-1], (low, high))
        )
        # If the sample is mostly noise, what the frames show is rarer than any quantile of it, and may be far brighter.
        noisy = bool(np.mean(steps / units) / len(sample) > _NOISY)
        extremes = (-_BRIGHTEST, _BRIGHTEST) if noisy else extremes
        return cls(centres, units, centre, unit, limits, extremes, noisy, black, step)

    def tame(self, images: Array, weights: Array | None) -> None:
        """Clip the wild pixels of (view, row, col) images, in place. Stars are kept, for they light neighbours."""
        height, width = images.shape[1:]
        for sign, limit, extreme in zip((-1, 1), self.limits, self.extremes, strict=True):
            if (images.max() <= limit) if sign > 0 else (images.min() >= limit):
                continue
            places = np.flatnonzero(images > limit if sign > 0 else images < limit)
            views, rows, columns = places // (height * width), places // width % height, places % width
            own, around = np.minimum(sign * images[views, rows, columns], sign * extreme), []
            for down, right in ((-1, 0), (1, 0), (0, -1), (0, 1)):
                at = views, np.clip(rows + down, 0, height - 1), np.clip(columns + right, 0, width - 1)
                neighbours = sign * images[at]
                around.append(neighbours if weights is None else np.where(weights[at] > 0, neighbours, own))
            lit = np.clip(np.minimum(np.maximum(*around[:2]), np.maximum(*around[2:])), 0, _BRIGHTEST)
            images[views, rows, columns] = sign * np.minimum(own, _STEEPEST * lit)
