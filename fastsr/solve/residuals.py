"""What an estimate leaves unexplained of some views."""

from typing import NamedTuple

import numpy as np

from fastsr.core.arrays import Array
from fastsr.core.devices import to_module
from fastsr.solve.estimate import Estimate
from fastsr.solve.region import Batch

# Displacements in frame pixels. The first explains how far aliased samples stray from an interpolation, and the second
# what is left of that after the first round, which is also the error of bilinear sampling itself.
_ALIASING, _UNSETTLED = 0.25, 0.02
# Likewise for frames without aliasing against their interpolation; at 0.04 passers-by leave ghosts.
_INTERPOLATION = 0.08


class Residuals(NamedTuple):
    """Arrays of shape (view, channel, row, col). Each channel is scaled to have the noise of its frame."""

    residuals: Array
    levels: Array
    """The values that were predicted."""
    steepness: Array
    """Their squared slope, to a frame pixel."""
    usable: Array
    """One or zero, and for a single channel."""


def slack_of(estimate: Estimate) -> float:
    """Return the displacement, in frame pixels, that explains the residuals of a still scene at edges."""
    error = _INTERPOLATION if estimate.as_seen else _UNSETTLED
    return _ALIASING if estimate.interpolated else float(np.hypot(estimate.camera.noise.misalignment, error))


def _lighting(estimate: Estimate, batch: Batch) -> Array:
    """Return the gains and the offsets of a batch, to be broadcast against its values."""
    table = estimate.camera.lighting.table[batch.frames].astype(batch.views.values.dtype)
    return to_module(table, estimate.burst.module).T[..., None, None, None]


def plain_residuals(estimate: Estimate, scene: Array, batch: Batch) -> Array:
    """Return a batch's values less those that a blurred image predicts; NaN outside, or if masked or clipped."""
    values, masks = batch.views.below(estimate.camera.ceiling)
    gains, offsets = _lighting(estimate, batch)
    seen = estimate.region.sampler(batch, estimate.camera.motion).sample(scene, np.nan)
    residuals: Array = values - seen * gains - offsets
    return residuals if masks is None else np.where(masks[:, None] > 0, residuals, np.nan)


def residuals_of(estimate: Estimate, scene: Array, batch: Batch) -> Residuals:
    """Compare a batch with a blurred image, and return also what the expected size of each residual depends on."""
    camera, module = estimate.camera, estimate.burst.module
    values, masks = batch.views.below(camera.ceiling)
    gains, offsets = _lighting(estimate, batch)
    sampler = estimate.region.sampler(batch, camera.motion)
    seen, slopes = sampler.with_slopes(scene, np.nan)
    usable = seen[:, :1] == seen[:, :1]  # not NaN
    usable = usable if masks is None else usable & (masks[:, None] > 0)
    np.copyto(seen, 0, where=~usable)
    scales = to_module(np.sqrt(camera.noise.precisions(values.shape[1])).astype(values.dtype), module)[:, None, None]
    down, right = (
        np.square(each * (gains * scales * scale)) for each, scale in zip(slopes, estimate.scale.tolist(), strict=True)
    )
    levels, counts = seen * gains + offsets, usable.astype(values.dtype)
    return Residuals((values - levels) * counts * scales, levels, down + right, counts)
