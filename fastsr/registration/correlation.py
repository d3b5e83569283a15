"""Cross-correlation of frames with the reference: a first guess of the shift, and a test of the final fit."""

import numpy as np

from fastsr.core.arrays import Array
from fastsr.core.grid import affine
from fastsr.model.blur import Blur
from fastsr.model.motion import Motion
from fastsr.registration.pyramid import Level


def _detail(images: Array, usable: Array) -> Array:
    """Return what a blur takes away, which ignores shading, with a few strong features tamed."""
    blur = Blur.gaussian(4.0)
    detail = (images - blur(images * usable) / (blur(usable) + 1e-6)) * usable
    typical = np.abs(detail).sum(axis=(-2, -1), keepdims=True) / (usable.sum(axis=(-2, -1), keepdims=True) + 1e-6)
    return np.asarray(detail / (np.abs(detail) + 4 * typical + 1e-5))


def _usable(images: Array, weights: Array | None) -> Array:
    return np.ones_like(images) if weights is None else np.ascontiguousarray(weights)


def best_shifts(level: Level, start: Array) -> Array:
    """Return the (K, 3, 3) matrices that follow one matrix `start` with the shift that fits each view best."""
    rows, columns = level.shape
    sampler = level.sampler(Motion(start[None]))
    usable = sampler.sample(_usable(level.reference.values[0], level.reference.weights))[:, 0]
    reference = _detail(sampler.sample(level.reference.values[0])[:, 0], usable)
    views = _detail(level.views.values[:, 0], _usable(level.views.values[:, 0], level.views.weights))
    size = rows * 3 // 2 // 8 * 8 + 8, columns * 3 // 2 // 8 * 8 + 8
    scores = np.fft.irfft2(np.fft.rfft2(reference, size) * np.fft.rfft2(views, size).conj(), size)
    down, right = (np.fft.fftfreq(length, 1 / length) for length in size)
    overlaps = np.outer(1 - np.abs(down) / rows, 1 - np.abs(right) / columns)
    within = np.outer(np.abs(down) <= 0.45 * rows, np.abs(right) <= 0.45 * columns)
    # Dividing by the root of the overlap leaves a pull towards small shifts, which settles periodic patterns.
    scores *= within / np.sqrt(np.abs(overlaps) + 1e-3)
    peaks = np.unravel_index(scores.reshape(len(scores), -1).argmax(axis=1), size)
    return np.asarray(start @ affine(shift=np.stack([down[peaks[0]], right[peaks[1]]], axis=1) * level.step))


def agreement(level: Level, matrices: Array) -> Array:
    """Return the correlation of each view's detail with the reference's; NaN if the reference has none."""
    sampler = level.sampler(Motion(matrices))
    seen = sampler.sample(level.reference.values[0], np.nan)[:, 0]
    values, weights = level.seen(sampler)
    usable = np.isfinite(seen) * _usable(seen, weights)
    theirs, ours = _detail(np.nan_to_num(seen), usable), _detail(values[:, 0], usable)
    products = [np.einsum("kij,kij->k", *pair) for pair in ((theirs, ours), (theirs, theirs), (ours, ours))]
    scores = products[0] / np.sqrt(products[1] * products[2] + 1e-12)
    # Too small an overlap can agree by chance.
    scores *= np.minimum((usable > 0).mean(axis=(1, 2)) / 0.15, 1)
    return np.asarray(scores if np.ptp(level.reference.values) > 1e-4 else scores * np.nan)
