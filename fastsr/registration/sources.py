"""Scenes that are a few sources on a ground of noise: stars, a small planet, fluorescent spots."""

from typing import NamedTuple

import numpy as np

from fastsr.core.arrays import MEDIAN_TO_SIGMA, Array
from fastsr.model.blur import Blur
from fastsr.model.burst import Views

_GROUND = 8.0  # pixels of a reference, the sigma over which the ground is smooth
_SIGNIFICANT = 3.5  # deviations from which a pixel belongs to a source
_CERTAIN = 6.0  # deviations that the strongest source must reach
_MOST_COVERED = 0.35  # the share of a frame that the sources and their surroundings may cover
_TOWERING, _FEW = 10.0, 0.15  # the same two, on a ground that may be faint detail or compressed noise
_WHITE = 0.37  # the most coarse detail, over the fine, that a ground of noise has; white noise gives 0.30
_KNEE = 5.0  # deviations at which a source counts half as much as the brightest
_ROUNDS = 3  # of leaving the sources out of the ground
_PRIOR_WEIGHT = 0.02  # that of the last round's ground, against 1 for a place without sources
_QUIETEST = 1e-3  # added to a deviation of the noise, for images without any
_SAMPLE = 1500  # pixels on which a median is taken, about
_SPOT = 1.5  # pixels of a reference: the sigma of the blur that parts fine detail from coarse, and shows broad spots
_HANDICAP = 0.5  # deviations by which a single pixel must exceed what a broad spot needs
_NEAR = 1 / 6  # the share of the pixels around a place that must belong to sources for it to be kept whole


class Relief(NamedTuple):
    """Images without their smooth ground, which may be vignetting or glow that stays with the sensor."""

    ground: Array
    """The mean of what was taken off each."""
    heights: Array
    significance: Array
    """The heights in deviations of the noise."""

    @classmethod
    def of(cls, views: Views, step: int = 1) -> "Relief":
        """Split (view, row, col) thumbnails that hold every `step`-th pixel of a reference."""
        images, blur = views.values[:, 0], Blur.gaussian((_GROUND / step) ** 2)
        usable = views.usable()
        ground = _medians(images, usable)
        noise = _deviations(images - ground, usable)
        for _ in range(_ROUNDS):
            weights = (usable & (np.abs(images - ground) < _SIGNIFICANT * noise)).astype(np.float32)
            ground = ground + blur((images - ground) * weights) / (blur(weights) + _PRIOR_WEIGHT)
            noise = _deviations(images - ground, usable)
        return cls(ground.mean(axis=(1, 2), keepdims=True), images - ground, (images - ground) / noise * usable)

    @property
    def marks(self) -> Array:
        """The significance with all strong sources made alike, so that they count by number and not by flux."""
        return np.asarray(self.significance / (np.abs(self.significance) + _KNEE))


def _medians(images: Array, usable: Array) -> Array:
    samples = (image[mask] for image, mask in zip(images, usable, strict=True))
    medians = [np.median(each[:: len(each) // _SAMPLE | 1]) if len(each) else 0 for each in samples]
    return np.array(medians, np.float32)[:, None, None]


def _deviations(images: Array, usable: Array) -> Array:
    """Return the standard deviation of each image's noise about zero, which a few sources do not raise."""
    return MEDIAN_TO_SIGMA * _medians(np.abs(images), usable) + _QUIETEST


class Sources(NamedTuple):
    """A reference without the noise between its sources, whose slopes would hold every frame where it is."""

    thumbnail: Views
    marks: Array
    """The (1, row, col) `Relief.marks` of the sources alone."""


def find_sources(thumbnail: Views, *, doubtful: bool) -> Sources | None:
    """Return the sources of a reference, or None if it shows more. A `doubtful` ground need not be white noise."""
    image, smooth = thumbnail.values[:, 0], Blur.gaussian(_SPOT**2)
    usable = thumbnail.usable()
    fine = smooth(image)
    white = _medians(np.abs(fine - smooth(fine)), usable) < _WHITE * _medians(np.abs(image - fine), usable) + 1e-4
    if not (white or doubtful):
        return None
    relief = Relief.of(thumbnail)
    # Broad, faint spots show only after more blur.
    broad = smooth(relief.significance.clip(-_SIGNIFICANT, _SIGNIFICANT))
    broad /= _deviations(broad, usable)
    strength = np.maximum(np.abs(relief.significance) - _HANDICAP, np.abs(broad))
    near = np.minimum(1 / _NEAR * smooth((strength > _SIGNIFICANT).astype(np.float32)), 1)
    highest, covered = (_CERTAIN, _MOST_COVERED) if white else (_TOWERING, _FEW)
    if strength.max() < highest or (near * usable).sum() > covered * usable.sum():
        return None
    cleaned = relief.ground + near * relief.heights
    return Sources(Views(cleaned[:, None], thumbnail.weights), near * relief.marks)
