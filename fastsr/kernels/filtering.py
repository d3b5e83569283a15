"""The blur B, and the folded normal operator B' G B in one pass."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsr.kernels.geometry import FIRST
from fastsr.kernels.sampling import CENTRE, DIAGONAL, DOWN, RIGHT
from fastsr.kernels.simd.compiling import helper, kernel
from fastsr.kernels.simd.lanes import WIDE, WIDTH, Lanes
from fastsr.kernels.simd.memory import flat, load_wide, padded, prefetch, scratch, store, zeros_wide

_WHOLE: Any = np.int64(-1)  # a ring that holds every row; like FIRST, it is no literal


class Terms(NamedTuple):
    """A correlation with a sum of separable kernels, on an image that is mirrored about its edges."""

    taps: NDArray[Any]
    """(term, axis, tap), in the image's type. Each starts at index 0 and has ``2 * radius + 1`` taps."""
    radii: NDArray[np.int64]
    """(term, axis)."""
    signs: NDArray[Any]
    """(term, axis): the sign of the mirror image. The adjoint of an odd kernel needs -1."""


@helper
def mirror(index: int, size: int) -> tuple[int, bool]:
    """Return the pixel seen at `index` when the edges are mirrors, and whether it is seen mirrored."""
    if 0 <= index < size:
        return index, False
    index %= 2 * size
    return (index, False) if index < size else (2 * size - 1 - index, True)


@helper
def blur_row(
    source: NDArray[Any],
    origin: int,
    pitch: int,
    ring: int,
    row: int,
    height: int,
    width: int,
    terms: Terms,
    line: NDArray[Any],
    places: NDArray[np.int64],
    out: NDArray[Any],
    at: int,
    wanted: NDArray[Any],
    first: int,
    second: int,
) -> None:
    """Write one blurred row to `out` from `at` on.

    Row r of the input lies in `source` at ``origin + (r & ring) * pitch``. `line` and `places` are scratch space:
    `line` holds the row after the vertical pass, and before it the taps of that pass. Meanwhile the rows of `wanted` at
    `first` and `second` are fetched, which hides the wait for memory behind the arithmetic.
    """
    taps, radii, signs = terms
    start = padded(2 * taps.shape[2]) - WIDE
    for term in range(taps.shape[0]):
        radius = radii[term, 0]
        for tap in range(2 * radius + 1):
            seen, mirrored = mirror(row + tap - radius, height)
            places[tap] = origin + (seen & ring) * pitch
            line[tap] = taps[term, 0, tap] * signs[term, 0] if mirrored else taps[term, 0, tap]
        for column in range(0, width, WIDE):
            prefetch(wanted, first + column)
            value = zeros_wide(line)
            for tap in range(2 * radius + 1):
                value += load_wide(source, places[tap] + column, width - column) * line[tap]
            store(line, start + column, WIDE, value)
        radius = radii[term, 1]
        for step in range(2 * radius):
            column = step - radius if step < radius else width + step - radius
            seen, mirrored = mirror(column, width)
            line[start + column] = line[start + seen] * signs[term, 1] if mirrored else line[start + seen]
        for column in range(0, width, WIDE):
            prefetch(wanted, second + column)
            value = load_wide(out, at + column, width - column) if term else zeros_wide(line)
            for tap in range(2 * radius + 1):
                value += load_wide(line, start + column + tap - radius, WIDE) * taps[term, 1, tap]
            store(out, at + column, width - column, value)


@kernel
def blur(start: int, stop: int, image: NDArray[Any], terms: Terms, first: int, step: int, out: NDArray[Any]) -> None:
    """Fill rows of `out`, counted across planes, with every `step`-th blurred row of `image` (plane, row, col)."""
    _, height, width = image.shape
    reach = terms.taps.shape[2]
    line, places = scratch(padded(width + 3 * reach) + WIDTH, out.dtype), np.zeros(reach, np.int64)
    for index in range(start, stop):
        origin, row = index // out.shape[1] * height * width, first + index % out.shape[1] * step
        blur_row(
            flat(image),
            origin,
            width,
            _WHOLE,
            row,
            height,
            width,
            terms,
            line,
            places,
            flat(out),
            index * width,
            flat(image),
            origin + (row + reach // 2 + 1) * width,
            origin + (row + reach // 2 + 2) * width,
        )


@helper
def tied(
    stencil: NDArray[Any], index: int, count: int, blurred: NDArray[Any], above: int, here: int, below: int
) -> Lanes:
    """Return G z at a pixel, given where it and the pixels above and below it lie in z, which zeros frame."""
    width, size = stencil.shape[3], stencil.size // 4
    # Ties that leave the last row or column are zero, so reading back over the start of a row adds nothing.
    value = load_wide(stencil, CENTRE * size + index, count) * load_wide(blurred, here, WIDE)
    value += load_wide(stencil, RIGHT * size + index, count) * load_wide(blurred, here + 1, WIDE)
    value += load_wide(stencil, RIGHT * size + index - 1, count) * load_wide(blurred, here - 1, WIDE)
    value += load_wide(stencil, DOWN * size + index, count) * load_wide(blurred, below, WIDE)
    value += load_wide(stencil, DOWN * size + index - width, count) * load_wide(blurred, above, WIDE)
    index += DIAGONAL * size
    value += load_wide(stencil, index, count) * load_wide(blurred, below + 1, WIDE)
    value += load_wide(stencil, index - 1, count) * load_wide(blurred, below - 1, WIDE)
    value += load_wide(stencil, index - width, count) * load_wide(blurred, above + 1, WIDE)
    return value + load_wide(stencil, index - width - 1, count) * load_wide(blurred, above - 1, WIDE)


@helper
def _stencil_row(
    stencil: NDArray[Any], origin: int, row: int, blurred: NDArray[Any], stride: int, out: NDArray[Any], at: int
) -> None:
    """Write one row of G z, from a ring of four rows of z that each start with zeros."""
    width = stencil.shape[3]
    above, here, below = ((row - 1) & 3) * stride + WIDTH, (row & 3) * stride + WIDTH, ((row + 1) & 3) * stride + WIDTH
    for column in range(0, width, WIDE):
        index, count = origin + row * width + column, width - column
        value = tied(stencil, index, count, blurred, above + column, here + column, below + column)
        store(out, at + column, count, value)


@kernel
def normal(
    start: int,
    stop: int,
    image: NDArray[Any],
    forward: Terms,
    stencil: NDArray[Any],
    backward: Terms,
    out: NDArray[Any],
) -> None:
    """Write rows of B' G B `image`. The intermediate rows pass through rings that stay in the cache."""
    planes, height, width = image.shape
    reach, ring = forward.taps.shape[2], 1
    while ring < reach:
        ring *= 2
    line, places = scratch(padded(width + 3 * reach) + WIDTH, out.dtype), np.zeros(reach, np.int64)
    stride = WIDTH + padded(width)
    blurred, weighted = scratch(4 * stride, out.dtype), scratch(ring * stride, out.dtype)
    for plane in range(planes):
        origin = plane * height * width
        blurred[:] = 0  # the row above the first
        next_weighted = max(start - reach // 2, 0)
        next_blurred = max(next_weighted - 1, 0)
        for row in range(start, stop):
            soon, size = (plane % stencil.shape[1] * height + next_weighted) * width, stencil.size // 4
            while next_weighted < min(row + reach // 2 + 1, height):
                while next_blurred < min(next_weighted + 2, height):
                    at = (next_blurred & 3) * stride + WIDTH
                    blur_row(
                        flat(image),
                        origin,
                        width,
                        _WHOLE,
                        next_blurred,
                        height,
                        width,
                        forward,
                        line,
                        places,
                        blurred,
                        at,
                        flat(stencil),
                        soon,
                        soon + size,
                    )
                    next_blurred += 1
                at = (next_weighted & (ring - 1)) * stride
                _stencil_row(
                    stencil, plane % stencil.shape[1] * height * width, next_weighted, blurred, stride, weighted, at
                )
                next_weighted += 1
            blur_row(
                weighted,
                FIRST,
                stride,
                ring - 1,
                row,
                height,
                width,
                backward,
                line,
                places,
                flat(out),
                origin + row * width,
                flat(stencil),
                soon + 2 * size + width,
                soon + 3 * size + width,
            )
