"""Plain interpolation of samples onto the image: the solver's start, and the way back from a frame's residuals."""

from collections.abc import Callable, Iterable

import numpy as np

from fastsr.core.arrays import Array
from fastsr.model.blur import Blur
from fastsr.model.camera import Camera
from fastsr.model.sampler import Sampler
from fastsr.solve.region import Batch, Region

_FAINT = 1e-4  # a total weight below which a pixel has no samples


def splat(
    region: Region,
    passes: Iterable[tuple[Batch, Sampler]],
    values: Callable[[Batch, Sampler], Array] | None,
    lighting: Array | None = None,
) -> Array:
    """Return the weighted sum around each pixel of some values of the samples, or of ones.

    With the (K, 2) gains and offsets of the frames, those are taken off the values.
    """
    burst = region.burst
    sums = burst.module.zeros((burst.planes if values else burst.planes // burst.channels, *region.shape), burst.dtype)
    for batch, sampler in passes:
        views = values(batch, sampler) if values else burst.module.ones(sampler.shape, burst.dtype)[:, None]
        sampler.fold(
            views, sums, None, batch.views.weights, None if lighting is None else lighting[batch.frames] ** (-1, 1)
        )
    return Blur.tent(region.grid.scale * burst.pitch, burst.dtype)(sums)


def _mean(region: Region, camera: Camera, frames: Array) -> tuple[Array, Array]:
    """Return the weighted sums of some frames around each pixel, and those of their weights."""
    sums = splat(
        region, region.passes(frames, camera.motion), lambda batch, _: batch.views.values, camera.lighting.table
    )
    return sums, splat(region, region.passes(frames, camera.motion), None)


def first_image(region: Region, camera: Camera, frames: Array) -> Array:
    """Return a blurred image from some frames, to start from.

    It is the median of the bilinear interpolations of three frames that lie far apart in time, so it shows no wild
    pixel or passing thing of one of them.
    """
    if len(frames) < 3:
        return region.extended(filled(*_mean(region, camera, frames)))
    a, b, c = (_divided(*_mean(region, camera, frames[[len(frames) * sixths // 6]])) for sixths in (1, 3, 5))
    median: Array = np.maximum(np.minimum(a, b), np.minimum(np.maximum(a, b), c))
    # Where one is missing the darker is taken, since wild pixels are mostly bright.
    gaps = np.isnan(median)
    median[gaps] = np.fmin(np.fmin(a[gaps], b[gaps]), c[gaps])
    if (gaps := np.isnan(region.extended(median))).any():
        median[gaps] = filled(*_mean(region, camera, frames))[gaps]
    return median


def _divided(sums: Array, totals: Array) -> Array:
    """Return sums over totals, and NaN where the totals vanish."""
    totals[totals < _FAINT] = np.nan
    sums /= totals
    return sums


def filled(sums: Array, totals: Array) -> Array:
    """Return sums over totals, filled in from ever coarser grids where the totals vanish. Both are overwritten."""
    faint = totals.dtype.type(_FAINT)
    gaps = totals < faint
    if min(sums.shape[1:]) > 1 and gaps.any():
        blur, rows = Blur.gaussian(2.0, sums.dtype), range(0, sums.shape[1], 3)
        coarse = filled(*(blur(planes, rows=rows)[..., ::3].copy() for planes in (sums, totals)))
        for plane, (values, fallback) in enumerate(zip(sums, coarse, strict=True)):
            down, right = np.divmod(np.flatnonzero(gaps[plane % len(gaps)]), values.shape[1])
            values[down, right] += (faint - totals[plane % len(gaps), down, right]) * fallback[down // 3, right // 3]
    sums /= np.maximum(totals, faint, out=totals)
    return sums
