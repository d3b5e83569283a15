"""Starting the solver from what the reference shows, where the scene changes."""

from dataclasses import replace

import numpy as np

from fastsr.core.arrays import Array
from fastsr.model.blur import Blur
from fastsr.model.sampler import Sampler
from fastsr.solve.estimate import Estimate
from fastsr.solve.interpolation import splat
from fastsr.solve.region import Batch

_SOFTENING = 0.8  # frame pixels squared: the blur of the camera and of interpolating, there and back


def moved_to_the_reference(estimate: Estimate, scene: Array, shares: Array) -> Estimate:
    """Add the reference's residuals against its blurred `scene` to the image, times each pixel's share.

    The frames that agree with the reference then keep their weight, and the solver weighs it as any of them.
    """
    region, camera, pitch = estimate.region, estimate.camera, estimate.burst.pitch
    frames, (gain, offset) = np.array([camera.reference]), camera.lighting.table[camera.reference].tolist()

    def residuals(batch: Batch, sampler: Sampler) -> Array:
        values, masks = batch.views
        differences = np.nan_to_num((values - offset) / gain - sampler.sample(scene, np.nan))
        differences *= (values < camera.ceiling) | (differences > 0)  # a clipped sample is only a bound
        differences = _despiked(differences if masks is None else differences * (masks[:, None] > 0), pitch)
        sharpened: Array = 2 * differences - Blur.gaussian(_SOFTENING * pitch**2, scene.dtype)(differences)
        return sharpened

    sums = splat(region, estimate.passes(frames), residuals)
    sums *= shares / (splat(region, estimate.passes(frames), None) + float(0.01 / estimate.scale.prod()))
    return replace(estimate, variable=estimate.variable + estimate.basis.variable(sums))


def _despiked(values: Array, step: int) -> Array:
    """Return (..., row, col) values, each limited to the range of the eight that lie `step` pixels away."""
    padded = np.pad(values, [(0, 0)] * (values.ndim - 2) + [(step, step)] * 2)
    limits = []
    for extreme in (np.minimum, np.maximum):
        sides = extreme(padded[..., : -2 * step], padded[..., 2 * step :])
        triples = extreme(sides, padded[..., step:-step])
        above_and_below = extreme(triples[..., : -2 * step, :], triples[..., 2 * step :, :])
        limits.append(extreme(above_and_below, sides[..., step:-step, :]))
    limited: Array = np.minimum(np.maximum(values, limits[0]), limits[1])
    return limited
