"""Weighing each sample against an estimate of the image, and folding the weighed samples."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from fastsr.core import parallel
from fastsr.core.arrays import Array
from fastsr.kernels import weights as kernels
from fastsr.losses import Loss, Robust
from fastsr.model.fold import Fold
from fastsr.model.sampler import Sampler
from fastsr.solve.estimate import Estimate
from fastsr.solve.flow_trust import with_flow_trust
from fastsr.solve.reference import towards_reference
from fastsr.solve.region import Batch

# In frame pixels, the SLACK and LENIENCE of `fastsr.kernels.weights`: against an interpolation, and afterwards.
_INTERPOLATED, _LENIENCE = (0.35, 5.0), 0.1
_FLOW_ERROR = 0.01


class Weighed(NamedTuple):
    """A batch of views with the weight of each sample."""

    group: int
    batch: Batch
    sampler: Sampler
    weights: Array
    constants: Array
    """Each view's data term for an image of zero."""


class DataTerm(NamedTuple):
    """The weighted squares of the residuals: a fold for each group of frames, and the value for an image of zero."""

    folds: list[Fold]
    constant: float


def _table(estimate: Estimate, loss: Loss) -> Array:
    """Return each frame's parameters for `fastsr.kernels.weights`."""
    camera, noise, pixel = estimate.camera, estimate.camera.noise, np.sqrt(estimate.scale.prod())
    table = np.empty((estimate.burst.count, kernels.ROUNDING + 1), estimate.burst.dtype)
    table[:, :2], table[:, kernels.VARIANCE] = camera.lighting.table, noise.sigmas**2
    slack, lenience = _INTERPOLATED if estimate.interpolated else (noise.misalignment, _LENIENCE)
    flow_error = _FLOW_ERROR if camera.motion.dense and isinstance(loss, Robust) else 0
    displacements = slack * pixel, lenience * pixel, flow_error * pixel
    table[:, kernels.SLOPE :] = noise.slope, noise.level, *displacements, *loss.limits(protected=False)
    if camera.reference is not None:
        table[camera.reference, kernels.FLOW_ERROR :] = 0, *loss.limits(protected=True)
    return table


def weigh(estimate: Estimate, loss: Loss) -> Iterator[Weighed]:
    """Yield each batch with the weights that it deserves against an estimate.

    Under a robust loss the image is first corrected towards the reference, which so wins even against all others.
    """
    image, table, unit = estimate.image(), _table(estimate, loss), estimate.camera.sigma**2
    scenes = [blur(image) for blur in estimate.blurs]
    change = towards_reference(estimate, loss, denoised=False, scenes=scenes)
    for group, scene in enumerate(scenes):
        if change is not None:
            scene += change
        for batch, sampler in estimate.passes(estimate.groups[group].frames):
            values, masks = batch.views
            masks = with_flow_trust(masks, sampler, estimate, loss)
            weights = estimate.burst.module.empty(sampler.shape, values.dtype)
            sums = np.empty(sampler.shape[0] * sampler.shape[1])
            arguments = scene, sampler.geometry, values, weights[:0] if masks is None else masks, table[batch.frames]
            parallel.run(kernels.weigh, len(sums), values.size * 20, *arguments, unit, weights, sums)
            yield Weighed(group, batch, sampler, weights, sums.reshape(len(weights), -1).sum(axis=1) * unit)


def empty_folds(estimate: Estimate) -> list[Fold]:
    """Return a fold of no frames for each group."""
    burst, shape = estimate.burst, estimate.region.shape
    return [
        Fold.empty(blur, shape, burst.planes, burst.planes // burst.channels, burst.module) for blur in estimate.blurs
    ]


def fold_frames(estimate: Estimate, loss: Loss, watch: Callable[[Weighed], object] | None = None) -> DataTerm:
    """Weigh every sample against an estimate, and fold them all. `watch` sees each batch."""
    folds, constant, lighting = empty_folds(estimate), 0.0, estimate.camera.lighting.table
    for each in weigh(estimate, loss):
        folds[each.group].add(each.sampler, each.batch.views.values, each.weights, lighting[each.batch.frames])
        constant += each.constants.sum()
        if watch:
            watch(each)
    return DataTerm(folds, constant)
