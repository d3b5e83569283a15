"""Bilinear sampling S of an image at the pixels of each view, and the fold of views back onto it."""

from typing import Any

from numpy.typing import NDArray

from fastsr.kernels.geometry import FIRST, Geometry, clip_range, sloping
from fastsr.kernels.placing import Line, cells_of, empty_line, place, placed
from fastsr.kernels.simd.compiling import helper, kernel
from fastsr.kernels.simd.indexing import Indices, scatter_add
from fastsr.kernels.simd.lanes import WIDTH, Lanes, first_lane, where
from fastsr.kernels.simd.memory import load, store, zeros

CENTRE, RIGHT, DOWN, DIAGONAL = range(4)
"""The planes of the stencil S' diag(weights) S: the weight of a pixel, and of its ties to its neighbours."""

Rows = tuple[Indices, Indices, Lanes, Lanes]
"""The flat indices of the upper and the lower row of a sample's cell, and its share in each."""

_ROUNDING = 0.01  # image pixels by which a band is widened, so that rounding loses no sample at its edge


@kernel
def sample(
    start: int,
    stop: int,
    image: NDArray[Any],
    geometry: Geometry,
    outside: float,
    slopes: NDArray[Any],
    out: NDArray[Any],
) -> None:
    """Fill rows of `out` (view, channel, row, col) from `image` (plane, row, col).

    Unless it is empty, `slopes` (2, view, channel, row, col) gets those of the image there, in y and x.
    Rows are counted with the views varying fastest, so that the part of the image that they share stays in the cache.
    """
    _, channels, height, width = out.shape
    located = empty_line(width, out.dtype)
    for line in range(start, stop):
        row, view = line // len(out), line % len(out)
        place(geometry, view, row, FIRST, width, image.shape[-2:], located)
        for channel in range(channels):
            plane, at = channel * image.shape[1] * image.shape[2], ((view * channels + channel) * height + row) * width
            for column in range(0, width, WIDTH):
                index, down, right, counts = placed(located, column)
                value, slope_y, slope_x = sloping(image, plane, index, down, right)
                store(out, at + column, width - column, where(counts > 0, value, outside))
                if slopes.size:
                    store(slopes, at + column, width - column, slope_y)
                    store(slopes, out.size + at + column, width - column, slope_x)


@helper
def _rows_between(
    geometry: Geometry, view: int, low: float, high: float
) -> tuple[float, float, float, float, float, float]:
    """Return the half-planes ``a * col + b * row + c >= 0`` of a view whose matrix gives ``low <= y <= high``."""
    m = geometry.matrices
    return (
        m[view, 1, 0] - low * m[view, 2, 0],
        m[view, 1, 1] - low * m[view, 2, 1],
        m[view, 1, 2] - low * m[view, 2, 2],
        high * m[view, 2, 0] - m[view, 1, 0],
        high * m[view, 2, 1] - m[view, 1, 1],
        high * m[view, 2, 2] - m[view, 1, 2],
    )


@helper
def _owned(located: Line, column: int, first: int, last: int, stride: int) -> Rows:
    """Return the `Rows` of some samples. Other threads own those outside `first` to `last`: not even zeros go there."""
    (index, pitch), down, _, counts = placed(located, column)
    top, _ = cells_of(located, column)
    row = int(first_lane(top))
    if pitch and first <= row < last - 1:
        return (index, pitch), (index + stride, pitch), counts - counts * down, counts * down
    upper, lower = (top >= first) & (top < last), (top >= first - 1) & (top < last - 1)
    above = where(upper, index, first * stride), pitch * (first <= row < last)
    below = where(lower, index + stride, first * stride), pitch * (first <= row + 1 < last)
    return above, below, where(upper, counts - counts * down, 0.0), where(lower, counts * down, 0.0)


@helper
def add_value(image: NDArray[Any], start: int, rows: Rows, right: Lanes, value: Lanes) -> None:
    """Share a sample's value among the corners of its cell."""
    (above, below, upper, lower), near, far = rows, value - value * right, value * right
    scatter_add(image, start, above, (upper * near, upper * far))
    scatter_add(image, start, below, (lower * near, lower * far))


@helper
def add_ties(stencil: NDArray[Any], rows: Rows, down: Lanes, right: Lanes, weight: Lanes) -> None:
    """Add the products of a sample's shares in the corners of its cell."""
    (above, below, upper, lower), size, left = rows, stencil.size // 4, 1.0 - right
    near, both, far = left * left * weight, left * right * weight, right * right * weight
    upper, across, lower = upper - upper * down, upper * down, lower * down
    scatter_add(stencil, CENTRE * size, above, (upper * near, upper * far))
    scatter_add(stencil, RIGHT * size, above, (upper * both,))
    scatter_add(stencil, DOWN * size, above, (across * near, across * far))
    scatter_add(stencil, DIAGONAL * size, above, (across * both,))
    scatter_add(stencil, CENTRE * size, below, (lower * near, lower * far))
    scatter_add(stencil, RIGHT * size, below, (lower * both,))


@kernel
def fold(
    start: int,
    stop: int,
    views: NDArray[Any],
    weights: NDArray[Any],
    lighting: NDArray[Any],
    geometry: Geometry,
    reach: float,
    band: int,
    image: NDArray[Any],
    stencil: NDArray[Any],
) -> None:
    """Add ``gain * S' weights (views - offset)`` to rows of `image`, and ``gain² S' weights S`` to `stencil`.

    `views` is (view, channel, row, col), `weights` (view, row, col) and `lighting` (view, 2). `stencil` is
    (4, plane, row, col), with the planes of the mosaic. `weights` may be empty for ones, and `stencil` to skip it.
    `reach` bounds the flow. Rows are taken `band` at a time, so that what is added to stays in the cache.
    """
    count, channels, height, width = views.shape
    stride, size = image.shape[2], image.size // channels
    located = empty_line(width, image.dtype)
    for first in range(start, stop, band):
        last = min(first + band, stop)
        for view in range(count):
            low = (first - 1 if first else geometry.bounds[view, 0]) - reach - _ROUNDING
            high = (last if last < image.shape[1] else geometry.bounds[view, 1]) + reach + _ROUNDING
            (a, b, c, d, e, f), gain = _rows_between(geometry, view, low, high), lighting[view, 0]
            row_start, row_stop = clip_range(FIRST, height, b, c + max(a * width, 0.0))
            for row in range(*clip_range(row_start, row_stop, e, f + max(d * width, 0.0))):
                begin, end = clip_range(FIRST, width, a, b * row + c)
                begin, end = clip_range(begin, end, d, e * row + f)
                if begin == end:
                    continue
                # Lanes cover the same columns in every band, which fixes the runs and the order of the sums.
                begin, end, line = begin - begin % WIDTH, min(end + -end % WIDTH, width), (view * height + row) * width
                place(geometry, view, row, begin, end, image.shape[-2:], located)
                for channel in range(channels):
                    at = ((view * channels + channel) * height + row) * width
                    for column in range(begin, end, WIDTH):
                        value = (load(views, at + column, width - column) - lighting[view, 1]) * gain
                        if weights.shape[0]:
                            value *= load(weights, line + column, width - column)
                        rows = _owned(located, column, first, last, stride)
                        add_value(image, channel * size, rows, placed(located, column)[2], value)
                for column in range(begin, end if stencil.size else begin, WIDTH):
                    weight = load(weights, line + column, width - column) if weights.shape[0] else zeros(image) + 1.0
                    _, down, right, _ = placed(located, column)
                    add_ties(stencil, _owned(located, column, first, last, stride), down, right, weight * gain**2)
