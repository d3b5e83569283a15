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


def sample_residuals(comparisons: Comparisons) -> Residuals:
    """Return the residuals of every third pixel of the views, or of all if they are small."""
    frames, parts = [], []
    scale, most = comparisons.estimate.scale, max(_SAMPLES // len(comparisons.estimate.camera.frames), 100)
    for scene, batch, sampler, table in comparisons:
        count = len(owners := np.unique(batch.frames))
        step = 3 if batch.views.values[:, 0].size > 5000 * count else 1
        values, (gains, offsets) = (
            batch.views.values[..., ::step, ::step],
            table[:, :2].astype(scene.dtype).T[..., None, None, None],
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
    samples = min(part[0].shape[1] for part in parts)
    residuals, levels, steepness = (
        np.concatenate([array[:, :samples] for array in arrays]) for arrays in zip(*parts, strict=True)
    )
    return Residuals(np.concatenate(frames), residuals, levels, steepness)
