"""Weighing each sample against an estimate of the image, and folding the weighed samples."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastsr.core import parallel
from fastsr.core.arrays import Array
from fastsr.kernels import weights as kernels
from fastsr.losses import Loss, Robust
from fastsr.model.fold import Fold
from fastsr.model.sampler import Sampler
from fastsr.model.vectors import combine, dot
from fastsr.solve.estimate import Estimate
from fastsr.solve.flow_trust import with_flow_trust
from fastsr.solve.region import Batch
from fastsr.solve.residuals import slack_of

_FLOW_ERROR = 0.01  # frame pixels
_PROTECTION = 8.0  # the reference's residuals are added to the start in a smoothed form, which leaves some of them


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
    table = np.zeros((estimate.burst.count, kernels.COLUMNS), estimate.burst.dtype)
    table[:, :2], table[:, kernels.VARIANCE] = camera.lighting.table, noise.sigmas**2
    table[:, kernels.SLOPE], table[:, kernels.LEVEL] = noise.slope, noise.level
    table[:, kernels.SLACK] = pixel * slack_of(estimate)
    table[:, kernels.SHARE] = camera.shares
    table[:, kernels.FLOW_ERROR] = pixel * _FLOW_ERROR * (camera.motion.dense and isinstance(loss, Robust))
    table[:, kernels.SPIKE : kernels.ROUNDING + 1] = loss.limits()
    table[:, kernels.TAILS : kernels.CORRELATION + 1] = noise.tails, noise.scatter, noise.correlation
    # Channels share a weight. Where one is clipped in every frame, the darkest frames must still give the others.
    table[:, kernels.CEILING] = np.where(camera.darkest & (estimate.burst.channels > 1), np.inf, camera.ceiling)
    if camera.reference is not None:
        table[camera.reference, [kernels.FLOW_ERROR, kernels.PROTECTION]] = 0, _PROTECTION
    return table


def _verdict_by_pixel(estimate: Estimate) -> Array:
    """Return the verdict in the middle of each cell of the image, for each plane of a mosaic; or nothing if it is 0."""
    burst, verdict = estimate.burst, estimate.verdict
    if verdict is None or not verdict.values.any():
        return estimate.variable[:0]
    cells, planes = verdict.cells, np.stack([verdict.values] * (burst.planes // burst.channels))
    return replace(cells, shift=cells.shift + cells.zoom / 2).enlarged(planes)


def weigh(estimate: Estimate, loss: Loss) -> Iterator[Weighed]:
    """Yield each batch with the weights that it deserves against an estimate."""
    table, unit = _table(estimate, loss), estimate.camera.sigma**2
    precisions = estimate.camera.noise.precisions(estimate.burst.channels).astype(table.dtype)
    verdict = _verdict_by_pixel(estimate)
    for group, scene in enumerate(estimate.scenes()):
        for batch, sampler in estimate.passes(estimate.groups[group].frames):
            values, masks = batch.views.values, estimate.camera.unclipped(batch.views, batch.frames)
            masks = with_flow_trust(masks, sampler, estimate, loss)
            weights = estimate.burst.module.empty(sampler.shape, values.dtype)
            sums = np.empty(sampler.shape[0] * sampler.shape[1])
            samples = scene, sampler.geometry, values, weights[:0] if masks is None else masks
            settings = table[batch.frames], precisions, verdict, unit
            parallel.run(kernels.weigh, len(sums), values.size * 20, *samples, *settings, weights, sums)
            yield Weighed(group, batch, sampler, weights, sums.reshape(len(weights), -1).sum(axis=1) * unit)


def empty_folds(estimate: Estimate) -> list[Fold]:
    """Return a fold of no frames for each group."""
    burst, shape = estimate.burst, estimate.region.shape
    return [
        Fold.empty(blur, shape, burst.planes, burst.planes // burst.channels, burst.module) for blur in estimate.blurs
    ]


def fold_frames(estimate: Estimate, loss: Loss, watch: Callable[[Weighed], object] | None = None) -> DataTerm:
    """Weigh every sample against an estimate, and fold them all. `watch` sees each batch."""
    return without_excess(fold_as_stored(estimate, loss, watch), estimate)


def fold_as_stored(estimate: Estimate, loss: Loss, watch: Callable[[Weighed], object] | None = None) -> DataTerm:
    """Do as `fold_frames`, but leave in what a gamma adds."""
    folds, constant, lighting = empty_folds(estimate), 0.0, estimate.camera.lighting.table
    for each in weigh(estimate, loss):
        folds[each.group].add(each.sampler, each.batch.views.values, each.weights, lighting[each.batch.frames])
        constant += each.constants.sum()
        if watch:
            watch(each)
    return DataTerm(folds, constant)


def without_excess(term: DataTerm, estimate: Estimate) -> DataTerm:
    """Return the data term of frames that have what a gamma adds to an estimate taken off."""
    if not estimate.excesses:
        return term
    folds, constant = [], term.constant
    precisions = estimate.camera.noise.precisions(estimate.burst.channels) * np.ones(estimate.burst.planes)
    for fold, excess in zip(term.folds, estimate.excesses, strict=True):
        weighted = fold.weighted(excess)
        folds.append(replace(fold, sums=combine(1, fold.sums, -1, weighted, weighted)))
        for plane, precision in enumerate(precisions):
            part = np.s_[plane : plane + 1]
            constant -= precision * (dot(excess[part], fold.sums[part]) + dot(excess[part], folds[-1].sums[part])) / 2
    return DataTerm(folds, constant)
