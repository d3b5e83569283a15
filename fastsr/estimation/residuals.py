"""A sample of what a reconstruction leaves of the frames, and what it says about the model."""

from typing import NamedTuple

import numpy as np

from fastsr.core.arrays import Array
from fastsr.solve.refinement import Comparisons

_SAMPLES = 50_000  # that are kept, of all frames together


class Residuals(NamedTuple):
    """Arrays of shape (frame, sample), in which residuals that say nothing are NaN."""

    frames: Array
    residuals: Array
    levels: Array
    steepness: Array
    """The squared slope of the blurred image, to a frame pixel."""
    warping: float
    """The RMS displacement, in frame pixels, that neighbouring blocks of samples agree on."""
    significance: float
    """How many standard deviations that agreement is from chance."""


def sample_residuals(comparisons: Comparisons, warping: bool) -> Residuals:
    """Return the residuals of every third pixel of the views, or of all if they are small; `warping` only if asked."""
    frames, parts, agreed, weight = [], [], np.zeros(2), np.full(2, 1e-30)
    scale, most = comparisons.estimate.scale, max(_SAMPLES // len(comparisons.estimate.camera.frames), 100)
    for scene, batch, sampler, table in comparisons:
        count = len(owners := np.unique(batch.frames))
        step = 3 if batch.views.values[:, 0].size > 5000 * count else 1
        values, (gains, offsets, tolerances) = (
            batch.views.values[..., ::step, ::step],
            table[:, :3].astype(scene.dtype).T[..., None, None, None],
        )
        sparse = sampler.every(step)
        levels, down, right = (sparse.sample(planes, np.nan) * gains for planes in scene)
        levels += offsets
        # Clipped pixels have no noise to measure.
        usable = (values > values.min()) & (values < values.max())
        if batch.views.weights is not None:
            usable &= batch.views.weights[:, None, ::step, ::step] > 0
        residuals, slopes = (
            np.where(usable, values - levels, np.nan),
            np.stack([down * float(scale[0]), right * float(scale[1])]),
        )
        steepness = np.square(slopes).sum(axis=0)
        frames.append(owners)
        parts.append(
            [
                array.reshape(count, -1)[:, :: array.size // count // most | 1].copy()
                for array in (residuals, levels, steepness)
            ]
        )

        if not warping:
            continue
        tolerances = tolerances**2 + steepness
        trust = np.nan_to_num(np.square(tolerances / (tolerances + residuals**2)) / np.sqrt(tolerances))
        slopes, side = np.nan_to_num(slopes), 6 // step
        evidence, strengths = (
            _blocks(slopes * (trust * np.nan_to_num(residuals)), side),
            _blocks(slopes**2 * trust, side),
        )
        agreed, weight = agreed + _neighbours(evidence), weight + _neighbours(strengths)
    samples = min(part[0].shape[1] for part in parts)
    residuals, levels, steepness = (
        np.concatenate([array[:, :samples] for array in arrays]) for arrays in zip(*parts, strict=True)
    )
    return Residuals(
        np.concatenate(frames),
        residuals,
        levels,
        steepness,
        float(np.sqrt(max(agreed[0], 0) / weight[0])),
        float(agreed[0] / np.sqrt(agreed[1] + 1e-30)),
    )


def _blocks(values: Array, side: int) -> Array:
    """Sum (axis, view, channel, row, col) values over the channels and over square blocks."""
    rows, columns = (size // side * side for size in values.shape[-2:])
    strips = sum(values[..., first:rows:side, :columns] for first in range(side))
    return np.asarray(sum(np.asarray(strips)[..., first::side] for first in range(side))).sum(axis=2)  # type: ignore[no-any-return]


def _neighbours(blocks: Array) -> Array:
    """Sum the products of diagonal neighbours, which seldom lie along one straight edge, and their squares."""
    products = (blocks[..., 1:, 1:] * blocks[..., :-1, :-1] + blocks[..., 1:, :-1] * blocks[..., :-1, 1:]).sum(
        axis=0, dtype=float
    )
    return np.array([products.sum(), np.square(products).sum()])
