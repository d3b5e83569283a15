"""Starting the solver from what the reference shows, where the scene changes."""

from dataclasses import replace

import numpy as np

from fastsr.core.arrays import Array
from fastsr.core.grid import Box
from fastsr.model.blur import Blur
from fastsr.solve.cells import Cells
from fastsr.solve.estimate import Estimate
from fastsr.solve.interpolation import splat
from fastsr.solve.region import STEP

_SOFTENING = 0.8  # frame pixels squared: the blur of the camera and of interpolating, there and back
_AROUND = 5  # cells, beyond which neither that blur nor interpolating reaches from one that changes
_THINNEST = 0.01  # of one frame's density of samples; it is added, so that the change fades where there are none


def moved_to_the_reference(estimate: Estimate, scene: Array, cells: Cells, change: Array) -> Estimate:
    """Add the reference's residuals against its blurred `scene` to the image, times the share of `change` in each cell.

    The frames that agree with the reference then keep their weight, and the solver weighs it as any of them.
    """
    region, camera, pitch = estimate.region, estimate.camera, estimate.burst.pitch
    gain, offset = camera.lighting.table[camera.reference].tolist()
    # Mostly just a few specks change, so all that follows is done in a box around them.
    (whole,) = region.batches(np.array([camera.reference]))
    touched = cells.sampler(whole.every(STEP), camera.motion).sample(change[None]).max(axis=(0, 1))
    if not touched.any():
        return estimate
    window, box = Box.around(touched, _AROUND).times(STEP), cells.pixels(Box.around(change, _AROUND))
    batch = whole.cropped(Box.between(np.array(window.corner) // 2 * 2, window.stop))  # which keeps a mosaic

    (values, masks), seen = batch.views, region.sampler(batch, camera.motion).sample(scene, np.nan)
    differences = np.nan_to_num((values - offset) / gain - seen)
    differences *= (values < camera.ceiling) | (differences > 0)  # a clipped sample is only a bound
    differences = _despiked(differences if masks is None else differences * (masks[:, None] > 0), pitch)
    sharpened = 2 * differences - Blur.gaussian(_SOFTENING * pitch**2, scene.dtype)(differences)

    part = region.cropped(box)
    passes, shares = [(batch, part.sampler(batch, camera.motion))], cells.enlarged(change[None], box)
    sums, variable = splat(part, passes, lambda *_: sharpened), estimate.variable.copy()
    sums *= shares / (splat(part, passes, None) + float(_THINNEST / estimate.scale.prod()))
    variable[:, *box.slices()] += estimate.basis.variable(sums)
    return replace(estimate, variable=variable)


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
