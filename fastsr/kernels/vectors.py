"""The vector arithmetic of the solvers, on arrays of shape (row, col)."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsr.kernels.simd.compiling import kernel
from fastsr.kernels.simd.lanes import WIDE, WIDTH, total
from fastsr.kernels.simd.memory import load, load_wide, store, zeros, zeros_wide


@kernel
def combine(start: int, stop: int, a: float, x: NDArray[Any], b: float, y: NDArray[Any], out: NDArray[Any]) -> None:
    """Write ``a * x + b * y`` to `out`, which may be either of them."""
    end = stop * out.shape[1]
    for at in range(start * out.shape[1], end, WIDE):
        store(out, at, end - at, load_wide(x, at, end - at) * a + load_wide(y, at, end - at) * b)


@kernel
def dot(start: int, stop: int, x: NDArray[Any], y: NDArray[Any], sums: NDArray[np.float64]) -> None:
    """Write the dot product of each pair of rows."""
    for row in range(start, stop):
        value, end = zeros_wide(x), (row + 1) * x.shape[1]
        for at in range(row * x.shape[1], end, WIDE):
            value += load_wide(x, at, end - at) * load_wide(y, at, end - at)
        sums[row] = total(value)


@kernel
def advance(
    start: int,
    stop: int,
    length: float,
    direction: NDArray[Any],
    product: NDArray[Any],
    x: NDArray[Any],
    gradient: NDArray[Any],
    sums: NDArray[np.float64],
) -> None:
    """Add `length` times `direction` to `x`, and as much of `product` to `gradient`.

    `sums` (3, row) gets the dot products of `direction` with the old `gradient`, with `product` and with itself.
    """
    for row in range(start, stop):
        slope = curvature = square = zeros(x)
        end = (row + 1) * x.shape[1]
        for at in range(row * x.shape[1], end, WIDTH):
            step, bend, old = load(direction, at, end - at), load(product, at, end - at), load(gradient, at, end - at)
            store(x, at, end - at, load(x, at, end - at) + step * length)
            store(gradient, at, end - at, old + bend * length)
            slope, curvature, square = slope + step * old, curvature + step * bend, square + step * step
        sums[0, row], sums[1, row], sums[2, row] = total(slope), total(curvature), total(square)


@kernel
def mix(start: int, stop: int, matrix: NDArray[Any], image: NDArray[Any], out: NDArray[Any]) -> None:
    """Write rows of ``matrix @ image`` along the planes of (plane, row, col) images."""
    planes, height, width = image.shape
    for at in range(start * width, stop * width, WIDE):
        for target in range(len(out)):
            value = zeros_wide(image)
            for source in range(planes):
                value += load_wide(image, source * height * width + at, stop * width - at) * matrix[target, source]
            store(out, target * height * width + at, stop * width - at, value)
