"""Cross-correlation of frames with the reference: a first guess of the shift, and tests of the final fit."""

from typing import NamedTuple

import numpy as np

from fastsr.core.arrays import Array
from fastsr.core.grid import affine
from fastsr.model.blur import Blur
from fastsr.model.motion import Motion
from fastsr.registration.pyramid import Level

_LEAST_OVERLAP = 0.15  # of a frame; a smaller one can agree by chance
_LEAST_SOURCES = 0.3  # the same, as a share of the reference's sources
_PEAK = 6  # pixels around a peak of the correlation that belong to it
_FURTHEST = 0.45  # of a side: the greatest shift that is tried. Padding by half a side keeps it from wrapping round
_SHADING = 2.0  # pixels: the sigma of the blur that leaves no detail
_KNEE = 4  # mean sizes of the detail at which a feature counts half as much as the strongest


class Pair(NamedTuple):
    """The features of the reference as each view should see them, those of the views, and where both have some."""

    expected: Array
    seen: Array
    usable: Array


def _detail(images: Array, usable: Array) -> Array:
    """Return what a blur takes away, which ignores shading, with a few strong features tamed."""
    blur = Blur.gaussian(_SHADING**2)
    detail = (images - blur(images * usable) / (blur(usable) + 1e-6)) * usable
    typical = np.abs(detail).sum(axis=(-2, -1), keepdims=True) / (usable.sum(axis=(-2, -1), keepdims=True) + 1e-6)
    return np.asarray(detail / (np.abs(detail) + _KNEE * typical + 1e-5))


def _usable(images: Array, weights: Array | None) -> Array:
    return np.ones_like(images) if weights is None else np.ascontiguousarray(weights)


def _paired(level: Level, matrices: Array) -> Pair:
    sampler = level.sampler(Motion(matrices))
    expected = sampler.sample(level.reference.values[0] if level.marks is None else level.marks[0], np.nan)[:, 0]
    values, weights = level.seen(sampler)
    usable, expected = np.isfinite(expected) * _usable(expected, weights), np.nan_to_num(expected)
    if level.marks is None:
        return Pair(_detail(expected, usable), _detail(values[:, 0], usable), usable)
    return Pair(expected * usable, level.marks[1] * usable, usable)


def _correlations(reference: Array, views: Array) -> tuple[Array, Array, Array]:
    """Return the correlation at every shift of up to almost half a view, and the shifts of its rows and columns."""
    rows, columns = views.shape[1:]
    size = rows * 3 // 2 // 8 * 8 + 8, columns * 3 // 2 // 8 * 8 + 8
    scores = np.fft.irfft2(np.fft.rfft2(reference, size) * np.fft.rfft2(views, size).conj(), size)
    down, right = (np.fft.fftfreq(length, 1 / length) for length in size)
    overlaps = np.outer(1 - np.abs(down) / rows, 1 - np.abs(right) / columns)
    within = np.outer(np.abs(down) <= _FURTHEST * rows, np.abs(right) <= _FURTHEST * columns)
    # Dividing by the root of the overlap leaves a pull towards small shifts, which settles periodic patterns.
    scores *= within / np.sqrt(np.abs(overlaps) + 1e-3)
    return scores, down, right


def best_shifts(level: Level, start: Array) -> Array:
    """Return the (K, 3, 3) matrices that follow one matrix `start` with the shift that fits each view best."""
    sampler = level.sampler(Motion(start[None]))
    if level.marks is None:
        usable = sampler.sample(_usable(level.reference.values[0], level.reference.weights))[:, 0]
        reference = _detail(sampler.sample(level.reference.values[0])[:, 0], usable)
        views = _detail(level.views.values[:, 0], _usable(level.views.values[:, 0], level.views.weights))
    else:
        reference, views = sampler.sample(level.marks[0])[:, 0], level.marks[1]
    scores, down, right = _correlations(reference, views)
    peaks = np.unravel_index(scores.reshape(len(scores), -1).argmax(axis=1), scores.shape[1:])
    return np.asarray(start @ affine(shift=np.stack([down[peaks[0]], right[peaks[1]]], axis=1) * level.step))


def agreement(level: Level, matrices: Array) -> Array:
    """Return how well each view agrees with the reference, up to 1; NaN if the reference is flat.

    It is the correlation of their detail or, if the reference is a few sources, the share of them that a view shows.
    """
    expected, seen, usable = _paired(level, matrices)
    if level.marks is not None:
        shown = np.minimum(seen * np.sign(expected), np.abs(expected)) * np.abs(expected)
        least = _LEAST_SOURCES * np.square(level.marks[0]).sum() / 4  # a view has a quarter of the pixels
        return np.asarray(shown.sum(axis=(1, 2)) / np.maximum(np.square(expected).sum(axis=(1, 2)), least))
    products = [np.einsum("kij,kij->k", *pair) for pair in ((expected, seen), (expected, expected), (seen, seen))]
    scores = products[0] / np.sqrt(products[1] * products[2] + 1e-12)
    scores *= np.minimum((usable > 0).mean(axis=(1, 2)) / _LEAST_OVERLAP, 1)
    return np.asarray(scores if np.ptp(level.reference.values) > 1e-4 else scores * np.nan)


def significance(level: Level, matrices: Array) -> tuple[Array, Array]:
    """Return each view's correlation with the reference over its deviation at other shifts, and over the highest there.

    Those shifts show what noise and unrelated detail give by chance, however much of either there is.
    """
    expected, seen, _ = _paired(level, matrices)
    scores, down, right = _correlations(expected, seen)
    elsewhere = np.maximum.outer(np.abs(down), np.abs(right)) > min(_PEAK, min(level.shape) // 4)
    chance, peaks = scores[:, elsewhere], scores[:, 0, 0]
    deviations = np.sqrt(np.square(chance).sum(axis=1) / np.maximum(np.count_nonzero(chance, axis=1), 1))
    return peaks / (deviations + 1e-6), peaks / (chance.max(axis=1, initial=0) + 1e-6)
