"""A blur that is computed only at the pixels which a decimation keeps, and its adjoint.

Coarse pixel (row, col) lies at ``margin + (row, col) * steps`` of the fine grid. The margin holds the blur's radius.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsr.kernels.filtering import Terms
from fastsr.kernels.simd.compiling import helper, kernel
from fastsr.kernels.simd.indexing import MOST_PITCH, gather_corners
from fastsr.kernels.simd.lanes import WIDE, WIDTH, convert, ramp
from fastsr.kernels.simd.memory import load, load_wide, padded, scratch, store, zeros, zeros_wide


@helper
def reaching(offset: int, radius: int, step: int, size: int) -> tuple[int, int]:
    """Return the range of the coarse pixels whose blur reaches a fine one, `offset` past the first of them."""
    return max(-((radius - offset) // step), 0), min((offset + radius) // step + 1, size)


@kernel
def decimate(
    start: int, stop: int, fine: NDArray[Any], terms: Terms, steps: NDArray[np.int64], out: NDArray[Any]
) -> None:
    """Fill rows of `out` (row, col) with the blurred `fine` (row, col)."""
    (taps, radii, _), width, columns = terms, fine.shape[1], out.shape[1]
    margin, step = taps.shape[2] // 2, steps[1]
    line, across = scratch(padded(width + WIDTH * step), out.dtype), scratch(taps.shape[2] + 3, out.dtype)
    indices = convert(ramp(out.dtype), np.int32) * step, step if step <= MOST_PITCH else 0
    for term in range(len(taps)):
        down, right = radii[term, 0], radii[term, 1]
        for tap in range(taps.shape[2]):
            across[tap] = taps[term, 1, tap]
        for row in range(start, stop):
            top = (margin + row * steps[0] - down) * width
            for column in range(0, width, WIDE):
                sums = zeros_wide(line)
                for tap in range(2 * down + 1):
                    sums += load_wide(fine, top + tap * width + column, width - column) * taps[term, 0, tap]
                store(line, column, WIDE, sums)
            for column in range(0, columns, WIDTH):
                value = load(out, row * columns + column, columns - column) if term else zeros(line)
                for tap in range(0, 2 * right + 1, 4):
                    a, b, c, d = gather_corners(line, margin + column * step - right + tap, 2, indices)
                    value += a * across[tap] + b * across[tap + 1] + (c * across[tap + 2] + d * across[tap + 3])
                store(out, row * columns + column, columns - column, value)


@kernel
def expand(
    start: int, stop: int, coarse: NDArray[Any], terms: Terms, steps: NDArray[np.int64], out: NDArray[Any]
) -> None:
    """Fill rows of the fine `out` with the adjoint of `decimate`. Each pixel gathers from those that read it."""
    (taps, radii, _), (rows, columns), width, step = terms, coarse.shape, out.shape[1], steps[1]
    margin, stride, ring = taps.shape[2] // 2, padded(width), 1
    while ring <= 2 * margin // steps[0]:
        ring *= 2
    spaced, blurred = scratch(padded(width + 2 * margin), out.dtype), scratch(ring * stride, out.dtype)
    for term in range(len(taps)):
        down, right, ready = radii[term, 0], radii[term, 1], 0
        for row in range(start, stop):
            first, last = reaching(row - margin, down, steps[0], rows)
            for source in range(max(first, ready), last):
                for column in range(columns):
                    spaced[np.uint64(2 * margin + column * step)] = coarse[np.uint64(source), np.uint64(column)]
                for column in range(0, width, WIDE):
                    value = zeros_wide(out)
                    for tap in range(2 * right + 1):
                        value += load_wide(spaced, margin + column + right - tap, WIDE) * taps[term, 1, tap]
                    store(blurred, (source & (ring - 1)) * stride + column, WIDE, value)
            ready, lowest = last, row - margin + down
            for column in range(0, width, WIDE):
                value = load_wide(out, row * width + column, width - column) if term else zeros_wide(out)
                for source in range(first, last):
                    share = taps[term, 0, np.uint64(lowest - source * steps[0])]
                    value += load_wide(blurred, (source & (ring - 1)) * stride + column, WIDE) * share
                store(out, row * width + column, width - column, value)
