"""Asking the other frames, place by place, whether the scene is still.

A few jurors are compared with the estimate. Where most of them stray from it, one frame that does too is not at fault.
Either the estimate is still rough, and all get more tolerance; or the scene changes, and the reference's moment is shown.
"""

import os
from dataclasses import replace

import numpy as np

from fastsr.core.arrays import Array
from fastsr.core.grid import affine
from fastsr.losses import Loss, Robust
from fastsr.model.blur import Blur
from fastsr.model.sampler import Sampler
from fastsr.solve.estimate import Estimate, Verdict
from fastsr.solve.interpolation import splat
from fastsr.solve.region import STEP, Batch
from fastsr.solve.residuals import Residuals, residuals_of


def T(n,d): return float(os.environ.get(n,d))

_JURORS = 7
_POOLING = T('POOL',0.7)  # cells squared: the variance of the window over which a juror's residuals are pooled
_CHANGING = T('C0',2.0), T('C1',4.0)  # times the expected energy, from which the scene starts to count as changing, and does so fully
_EXACT = T('EX',0.03)


def judged(estimate: Estimate, loss: Loss) -> Estimate:
    """Return the estimate with the verdict of the other frames, and with the reference's moment where that is due."""
    camera = estimate.camera
    others = camera.frames[camera.frames != camera.reference]
    if not isinstance(loss, Robust) or not len(others):
        return estimate
    image = estimate.image()
    scenes = [blur(image) for blur in estimate.blurs]
    blank = Verdict.blank(estimate.region)
    jurors = others[np.unique(np.linspace(0, len(others) - 1, _JURORS).round().astype(int))]
    unrest = _unrest(estimate, scenes, jurors, blank) / loss.tolerance**2
    change = np.zeros_like(unrest)
    if camera.reference is not None and not estimate.interpolated:
        change = _ramp(unrest / camera.noise.tails, *_CHANGING)
    if camera.reference is not None and camera.moment is not None:
        change = np.maximum(change, _own_moment(estimate, scenes, blank, unrest, loss))
    verdict = replace(blank, values=(1 - change) * np.maximum(unrest - 1, 0) - change)
    estimate = replace(estimate, verdict=verdict)
    return _with_the_moment(estimate, scenes, replace(blank, values=change)) if change.any() else estimate


def _ramp(values: Array, low: float, high: float) -> Array:
    ramp: Array = np.clip((values - low) / (high - low), 0, 1)
    return ramp


def _expected(estimate: Estimate, found: Residuals, frames: Array, slack: float) -> Array:
    """Return the squared residual that noise, and a displacement of `slack` frame pixels, explain."""
    noise, module = estimate.camera.noise, estimate.burst.module
    variances = module.asarray(noise.sigmas[frames, None, None, None] ** 2, found.levels.dtype)
    return np.asarray(variances * noise.growth(found.levels) + found.steepness * slack**2)


def _unrest(estimate: Estimate, scenes: list[Array], jurors: Array, blank: Verdict) -> Array:
    """Return, for each cell, the median over the jurors of their residuals' energy over the expected one."""
    camera, ratios = estimate.camera, []
    slack = min(camera.noise.misalignment, _EXACT) if camera.motion.dense else camera.noise.misalignment
    slack = T('S1',0.35) if estimate.interpolated else slack
    for scene, group in zip(scenes, estimate.groups, strict=True):
        for batch in estimate.region.batches(jurors[np.isin(jurors, group.frames)], STEP):
            found = residuals_of(estimate, scene, batch)
            pairs = np.stack([np.square(found.residuals), _expected(estimate, found, batch.frames, slack)], axis=1)
            energy, expected = _pooled(estimate, blank, batch, (pairs * found.usable[:, None]).mean(axis=2))
            ratios.append(np.where(expected > 0, energy / (expected + 1e-30), np.nan))
    return _median(np.concatenate(ratios))


def _pooled(estimate: Estimate, blank: Verdict, batch: Batch, values: Array, pooling: float = _POOLING) -> Array:
    """Return the local sums of (view, kind, row, col) values on the cells, as (kind, frame, row, col)."""
    region, (rows, columns) = estimate.region, blank.values.shape
    frames, numbers = np.unique(batch.frames, return_inverse=True)
    # One fold serves all frames: each has a band of rows to itself.
    bands = affine(shift=np.outer(numbers, (rows, 0))) @ blank.placement
    bounds = region.bounds[batch.patches] * np.repeat(blank.zoom, 2) + np.repeat(bands[:, 1::-1, 2], 2, axis=1)
    sums = region.burst.module.zeros((values.shape[1], len(frames) * rows, columns), values.dtype)
    Sampler(
        estimate.camera.motion,
        (values.shape[2], values.shape[3]),
        (len(frames) * rows, columns),
        bands @ region.placements[batch.patches],
        frames=batch.frames,
        origins=batch.origins,
        step=batch.step,
        bounds=bounds,
    ).fold(np.ascontiguousarray(values), sums)
    return Blur.gaussian(pooling, values.dtype)(sums.reshape(len(sums), len(frames), rows, columns))


def _median(ratios: Array) -> Array:
    """Return the lower median along the first axis of those that are not NaN, or zero."""
    ordered, counts = np.sort(ratios, axis=0), np.count_nonzero(ratios == ratios, axis=0)
    return np.nan_to_num(np.take_along_axis(ordered, np.maximum(counts[None] - 1, 0) // 2, axis=0)[0])


def _scene_of_reference(estimate: Estimate, scenes: list[Array]) -> Array:
    return next(scene for scene, group in zip(scenes, estimate.groups, strict=True) if estimate.camera.reference in group.frames)


def _own_moment(estimate: Estimate, scenes: list[Array], blank: Verdict, unrest: Array, loss: Robust) -> Array:
    """Return where the reference shows something broad that the estimate lacks, if it is to be kept there."""
    camera, noise = estimate.camera, estimate.camera.noise
    (batch,) = estimate.region.batches(np.array([camera.reference]))
    found = residuals_of(estimate, _scene_of_reference(estimate, scenes), batch)
    slack = T('S1',0.35) if estimate.interpolated else noise.misalignment
    expected = _expected(estimate, found, batch.frames, slack) * loss.tolerance**2 * noise.tails
    strays = np.minimum((np.square(found.residuals) / expected).mean(axis=1), 9) * found.usable[:, 0]
    sums, counts = _pooled(estimate, blank, batch, np.stack([strays, found.usable[:, 0]], axis=1), 0.1)[:, 0]
    seeds = _ramp(sums / (counts + 1e-3) / np.sqrt(np.maximum(unrest, 1)), T('M0',3.5), T('M1',5))
    return np.minimum(4 * Blur.gaussian(1.0, seeds.dtype)(seeds), 1)


def _despiked(values: Array, step: int) -> Array:
    """Return (..., row, col) values, each limited to the range of the eight that lie `step` pixels away."""
    padded = np.pad(values, [(0, 0)] * (values.ndim - 2) + [(step, step)] * 2)
    limits = []
    for extreme in (np.minimum, np.maximum):
        sides = extreme(padded[..., : -2 * step], padded[..., 2 * step :])
        triples = extreme(sides, padded[..., step:-step])
        limits.append(
            extreme(extreme(triples[..., : -2 * step, :], triples[..., 2 * step :, :]), sides[..., step:-step, :])
        )
    limited: Array = np.minimum(np.maximum(values, limits[0]), limits[1])
    return limited


def _with_the_moment(estimate: Estimate, scenes: list[Array], change: Verdict) -> Estimate:
    """Return the estimate moved to what the reference shows, as far as the scene changes, for the solver to start from."""
    region, camera, pitch = estimate.region, estimate.camera, estimate.burst.pitch
    frames, (gain, offset) = np.array([camera.reference]), camera.lighting.table[camera.reference].tolist()

    def errors(batch: Batch, sampler: Sampler) -> Array:
        seen = sampler.sample(_scene_of_reference(estimate, scenes), np.nan)
        differences = _despiked(np.nan_to_num((batch.views.values - offset) / gain - seen), pitch)
        # Interpolation and the camera both blur what is added, so it is sharpened first.
        return np.asarray(T('SH',2) * differences - (T('SH',2)-1)*Blur.gaussian(0.8 * pitch**2, seen.dtype)(differences))

    sums = splat(region, estimate.passes(frames), errors)
    sums *= change.enlarged(region.shape) / (splat(region, estimate.passes(frames), None) + float(0.01 / estimate.scale.prod()))
    return replace(estimate, variable=estimate.variable + estimate.basis.variable(sums))
