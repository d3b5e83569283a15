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
_INTERPOLATION = (
    0.08  # likewise for frames without aliasing against their interpolation; at 0.04 passers-by leave ghosts
)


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


def residuals_of(estimate: Estimate, scene: Array, batch: Batch) -> Residuals:
    """Compare a batch with a blurred image of the estimate's region."""
    camera, module, (values, masks) = estimate.camera, estimate.burst.module, batch.views.below(estimate.camera.ceiling)
    sampler = estimate.region.sampler(batch, camera.motion)
    lighting = camera.lighting.table[batch.frames].astype(values.dtype)
    gains, offsets = to_module(lighting, module).T[..., None, None, None]
    seen, slopes = sampler.with_slopes(scene, np.nan)
    usable = seen[:, :1] == seen[:, :1]
    usable = usable if masks is None else usable & (masks[:, None] > 0)
    np.copyto(seen, 0, where=~usable)
    scales = to_module(np.sqrt(camera.noise.precisions(values.shape[1])).astype(values.dtype), module)[:, None, None]
    down, right = (
        np.square(each * (gains * scales * scale)) for each, scale in zip(slopes, estimate.scale.tolist(), strict=True)
    )
    levels, counts = seen * gains + offsets, usable.astype(values.dtype)
    return Residuals((values - levels) * counts * scales, levels, down + right, counts)
