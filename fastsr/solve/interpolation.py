"""Plain interpolation of samples onto the image: the solver's start, and the way back from a frame's residuals."""

from collections.abc import Callable, Iterable

import numpy as np

from fastsr.core.arrays import Array
from fastsr.model.blur import Blur
from fastsr.model.camera import Camera
from fastsr.model.sampler import Sampler
from fastsr.model.vectors import combine
from fastsr.solve.cells import Cells, quantile, spread_in_time
from fastsr.solve.region import Batch, Region

WITNESSES = 5
"""How many frames the first image is the median of."""

_COARSER = 3  # times: each grid from which gaps are filled, against the one before
_COARSENING = 2.0  # pixels squared: the variance of the blur before a grid is thinned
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
        inverse = None if lighting is None else lighting[batch.frames] ** (-1, 1)
        sampler.fold(views, sums, None, batch.views.weights, inverse)
    return Blur.tent(region.grid.scale * burst.pitch, burst.dtype)(sums)


def interpolated(region: Region, camera: Camera, frames: Array) -> Array:
    """Return the bilinear interpolation of the samples of some frames."""
    lighting = camera.lighting.table
    sums = splat(region, region.passes(frames, camera.motion), lambda batch, _: batch.views.values, lighting)
    totals = splat(region, region.passes(frames, camera.motion), None)
    return region.extended(filled(sums, totals, region.corners[0] - region.margin))


def sharpened(interpolation: Array, variance: float) -> Array:
    """Return an interpolation with a blur of some variance undone. A bilinear one is then about as good as bicubic."""
    blurred = Blur.gaussian(variance, interpolation.dtype)(interpolation)
    return combine(2, interpolation, -1, blurred, blurred)


def first_image(region: Region, camera: Camera, frames: Array, *, crisp: bool = True) -> Array:
    """Return a soft image to start from. As the median of a few frames, it has no wild pixel or passing thing.

    Unless it is to be `crisp`, it is nowhere darker or brighter than the frames.
    """
    if len(frames) < 3:
        return interpolated(region, camera, frames)
    burst, cells, layers = region.burst, Cells.of(region, 1), list[Array]()
    # Highlights come from the darkest frames, which alone are taken as they are.
    witnesses, darkest = spread_in_time(frames, WITNESSES), camera.darkest
    witnesses = witnesses if darkest[witnesses].any() else np.union1d(witnesses, frames[darkest[frames]][:1])
    for batch in region.batches(witnesses):
        values, masks = batch.views.values, camera.unclipped(batch.views, batch.frames)
        weights = np.ones_like(values[:, :1]) if masks is None else masks[:, None]
        both = np.concatenate([values if masks is None else values * weights, weights], axis=1)
        both = cells.sums(batch, camera.motion, both, burst.mosaic)
        sums, totals = both[: burst.planes], both[burst.planes :]
        if masks is not batch.views.weights:  # beside a highlight, what is left of a bright frame is too dark
            lost = (1 if batch.views.weights is None else batch.views.weights[:, None]) - weights
            whole = cells.sums(batch, camera.motion, lost, burst.mosaic) == 0
            sums, totals = sums * whole, totals * whole
        if burst.mosaic is not None:
            sums, totals = (Blur.tent(np.full(2, 2), burst.dtype)(each) for each in (sums, totals))
        gains, offsets = camera.lighting.table[np.unique(batch.frames)].T.tolist()
        for number, (gain, offset) in enumerate(zip(gains, offsets, strict=True)):
            layer, total = sums[:, number], totals[:, number]
            np.copyto(total, np.nan, where=total < _FAINT)
            total *= gain
            layer /= total
            layer -= offset / gain
            layers.append(layer)
    middle = quantile(layers, 0.5)
    known = np.isfinite(middle)
    np.copyto(middle, 0, where=~known)
    known = known[: burst.planes // burst.channels]
    middle = filled(middle, known.astype(burst.dtype), cells.origin)
    # Gathering on the cells and enlarging them each blur by a sixth of a cell squared.
    image = cells.enlarged(sharpened(middle, 2 * burst.pitch**2 / 6) if crisp else middle)
    if len(frames) > len(witnesses) and not known[:, *cells.inner.slices()].all():
        unseen = region.extended(cells.enlarged(known.astype(burst.dtype))) == 0
        if unseen.any():
            np.copyto(image, interpolated(region, camera, np.setdiff1d(frames, witnesses)), where=unseen)
    return region.extended(image)


def filled(sums: Array, totals: Array, origin: Array) -> Array:
    """Return sums over totals, filled in from ever coarser grids where the totals vanish. Both are overwritten.

    `origin` is the place of their first element on a grid that all tiles share, and so do the coarser grids.
    """
    faint = totals.dtype.type(_FAINT)
    gaps = totals < faint
    if min(sums.shape[1:]) > 1 and gaps.any():
        top, left = np.minimum(-origin % _COARSER, np.subtract(sums.shape[1:], 1)).tolist()
        blur, rows = Blur.gaussian(_COARSENING, sums.dtype), range(top, sums.shape[1], _COARSER)
        fewer_sums, fewer_totals = (blur(each, rows=rows)[..., left::_COARSER].copy() for each in (sums, totals))
        coarse = filled(fewer_sums, fewer_totals, -(-origin // _COARSER))
        for plane, (values, fallback) in enumerate(zip(sums, coarse, strict=True)):
            down, right = np.divmod(np.flatnonzero(gaps[plane % len(gaps)]), values.shape[1])
            nearest = tuple(
                np.clip((place - first + _COARSER // 2) // _COARSER, 0, size - 1)
                for place, first, size in zip((down, right), (top, left), fallback.shape, strict=True)
            )
            values[down, right] += (faint - totals[plane % len(gaps), down, right]) * fallback[nearest]
    sums /= np.maximum(totals, faint, out=totals)
    return sums
