"""A sample of what a reconstruction leaves of the frames."""

from functools import partial
from typing import NamedTuple

import numpy as np

from fastsr.core import parallel
from fastsr.core.arrays import Array
from fastsr.estimation.exposures import Exposures, fit_exposures
from fastsr.kernels.weights import SIDE
from fastsr.model.blur import Blur
from fastsr.solve.estimate import Estimate
from fastsr.solve.region import STEP, Batch
from fastsr.solve.residuals import residuals_of

_MOSTLY = 0.8  # the share of the samples beyond which those that are left would be too few
_LEVEL = 0.25  # of the noise: under it, one pixel in a thousand is as close to four others
_FEW = 5000  # pixels of a frame, up to which all are looked at
_FEWEST_KEPT = 100  # samples of each frame and channel, however many frames there are
_CHANGING = -0.5  # the verdict below which a place more likely changes than not


class Misfit(NamedTuple):
    """For each used frame, arrays of shape (channel, sample) in which residuals that say nothing are NaN."""

    residuals: Array
    means: Array
    """Of the residuals of all channels in a neighbourhood, as the weights take them."""
    levels: Array
    steepness: Array
    """The squared slope of the blurred image, to a frame pixel."""
    values: Array
    """Those of the frame, at the same pixels of the sensor in each."""


def misfit_of(estimate: Estimate, scenes: list[Array], samples: int) -> tuple[Misfit, Exposures]:
    """Compare every frame with the blurred image of its group, and keep about so many samples of all together."""
    frames, parts = [], []
    most = max(samples // len(estimate.camera.frames) // estimate.burst.channels, _FEWEST_KEPT)
    for scene, group in zip(scenes, estimate.groups, strict=True):
        grey = scene if estimate.burst.channels == 1 else scene.mean(axis=0, keepdims=True)
        for batch, sampler in estimate.passes(group.frames):
            gains, offsets = estimate.camera.lighting.table[batch.frames].astype(scene.dtype).T[..., None, None]
            seen = sampler.sample(grey, np.nan)[:, 0]
            errors = batch.views.grey() - (seen * gains + offsets)
            sampling = partial(_sampled, estimate, scene, batch, errors, most)
            parts.append(parallel.both(partial(fit_exposures, estimate, batch, seen, errors), sampling))
            frames.append(np.unique(batch.frames))
    order = np.argsort(np.concatenate(frames))
    exposures, misfit = (
        [np.concatenate(arrays)[order] for arrays in zip(*each, strict=True)] for each in zip(*parts, strict=True)
    )
    return Misfit(*misfit), Exposures(*exposures)


def sampling_step(batch: Batch) -> int:
    """Return the frame pixels between the residuals of a batch that are looked at."""
    return STEP if batch.views.values[:, 0].size > _FEW * len(np.unique(batch.frames)) else 1


def _sampled(estimate: Estimate, scene: Array, batch: Batch, errors: Array, most: int) -> Misfit:
    """Return up to about `most` samples of each frame of a batch, whose grey residuals are `errors`."""
    count, (values, masks) = len(np.unique(batch.frames)), batch.views
    step = sampling_step(batch)
    sparse = batch.every(step)
    compared, sampled = residuals_of(estimate, scene, sparse), sparse.views.values
    # Clipped pixels have no noise to measure, nor have those that compression flattened alike in every frame,
    usable = (compared.usable > 0) & (sampled > sampled.min()) & (sampled < sampled.max())
    usable &= ~_in_a_plateau(values, step, estimate.burst.pitch, _LEVEL * estimate.camera.sigma)
    if estimate.verdict is not None:  # nor do those that show a change of the scene
        cells, verdict = estimate.verdict
        changing = cells.sampler(sparse, estimate.camera.motion).sample(verdict[None]) < _CHANGING
        usable &= ~changing | (changing.mean() > _MOSTLY)

    gains, offsets = estimate.camera.lighting.table[batch.frames].astype(values.dtype).T[..., None, None]
    # Dark frames alone see the highlights, and would seem noisier for them.
    usable &= (compared.levels - offsets[:, None]) / gains[:, None] < estimate.camera.brightest
    errors = errors if masks is None else errors * (masks > 0)
    box = Blur([(np.full(SIDE, 1 / SIDE),) * 2], values.dtype)
    means = box(errors, rows=range(0, errors.shape[1], step))[:, None, :, ::step]

    def by_frame(array: Array) -> Array:
        samples = np.moveaxis(array.reshape(count, -1, *array.shape[1:]), 2, 1).reshape(count, array.shape[1], -1)
        return samples[..., :: samples.shape[2] // most | 1].copy()

    scales = np.sqrt(estimate.camera.noise.precisions(values.shape[1])).astype(values.dtype)[:, None, None]
    residuals = np.where(usable, compared.residuals / scales, np.nan)
    return Misfit(*map(by_frame, (residuals, means, compared.levels, compared.steepness / scales**2, sampled)))


def _in_a_plateau(values: Array, step: int, pitch: int, tolerance: float) -> Array:
    """Return which of every `step`-th pixel equal the like ones above, below and beside them."""
    padded = np.pad(values, [(0, 0), (0, 0), (pitch, pitch), (pitch, pitch)], "edge")
    (rows, columns), centres = values.shape[2:], values[..., ::step, ::step]
    corners = (0, pitch), (2 * pitch, pitch), (pitch, 0), (pitch, 2 * pitch)
    neighbours = (padded[..., top : top + rows : step, left : left + columns : step] for top, left in corners)
    return np.asarray(np.all([np.abs(neighbour - centres) < tolerance for neighbour in neighbours], axis=0))
