"""How the reference frame wins where the frames disagree about the scene."""

import numpy as np

from fastsr.core.arrays import Array
from fastsr.losses import Loss, Robust
from fastsr.model.blur import Blur
from fastsr.model.camera import Camera
from fastsr.model.sampler import Sampler
from fastsr.solve.estimate import Estimate
from fastsr.solve.interpolation import splat
from fastsr.solve.region import Batch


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


def _beyond_noise(errors: Array, seen: Array, camera: Camera, step: int) -> Array:
    """Return the part of the reference's errors that is too smooth and too strong to be its noise."""
    assert camera.reference is not None
    smoothing, pooling, noise = (
        Blur.gaussian(0.8 * step**2, errors.dtype),
        Blur.gaussian(6.0 * step**2, errors.dtype),
        camera.noise,
    )
    passed = np.sum(smoothing.terms[0][0] ** 2) ** 2
    expected = np.maximum(1 + noise.slope * (seen - noise.level), 0.25) * float(
        noise.sigmas[camera.reference] ** 2 * passed
    )
    ratio = (pooling(np.square(smoothing(errors))) / expected).mean(axis=1, keepdims=True)
    # Where the scene is known to change shape, less evidence will do.
    share = np.clip((ratio - 0.9) / 0.6 if camera.motion.model == "dense" else ratio - 2, 0, 1)
    # Interpolation and the camera both blur what is added, so it is sharpened first.
    kept: Array = share * (2 * errors - smoothing(errors))
    return kept


def towards_reference(
    estimate: Estimate, loss: Loss, *, denoised: bool, scenes: list[Array] | None = None
) -> Array | None:
    """Return what must be added to the blurred image for it to show what the reference shows, if that is to win.

    Lone wild pixels of the reference are left out of it, and if asked its noise too.
    """
    region, camera = estimate.region, estimate.camera
    if not isinstance(loss, Robust) or camera.reference is None:
        return None
    group = next(index for index, group in enumerate(estimate.groups) if camera.reference in group.frames)
    blurred = scenes[group] if scenes else estimate.blurs[group](estimate.image())
    frames, (gain, offset) = np.array([camera.reference]), camera.lighting.table[camera.reference].tolist()

    def errors(batch: Batch, sampler: Sampler) -> Array:
        seen = sampler.sample(blurred, np.nan)
        differences = (batch.views.values - offset) / gain - seen
        unusable = np.isnan(seen)
        if batch.views.weights is not None:
            unusable |= batch.views.weights[:, None] == 0
        differences[unusable] = seen[unusable] = 0
        despiked = _despiked(differences, region.burst.pitch)
        return _beyond_noise(despiked, seen, camera, region.burst.pitch) if denoised else despiked

    sums = splat(region, estimate.passes(frames), errors)
    sums *= 1 / (splat(region, estimate.passes(frames), None) + float(0.01 / region.grid.scale.prod()))
    return sums
