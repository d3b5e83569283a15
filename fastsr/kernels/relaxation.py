"""The smooth flow that fits the evidence of `fastsr.kernels.flow`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsr.kernels.simd.compiling import helper, kernel
from fastsr.kernels.simd.lanes import WIDTH, Lanes, floor, ramp, sqrt, where
from fastsr.kernels.simd.memory import load, scratch, store

# The planes of one view, each with a frame of nodes that nothing is tied to. The products are the last five.
_Y, _X, _OLD_Y, _OLD_X, _ABOVE, _LEFT, _PRODUCTS, _PLANES = 0, 1, 2, 3, 4, 5, 6, 11
_OVERSHOOT = 1.6  # the factor of over-relaxation; 1 is plain Gauss-Seidel, and from 2 on it diverges
_RETYING = 5  # sweeps after which the ties follow the flow


@helper
def _power(value: Lanes, exponent: float) -> Lanes:
    """Return a power from 0 to 2, to a sixteenth, as a product of roots."""
    # The exponent in fixed point, with 16 for one. Each bit from the highest on stands for one more square root.
    result, bits = value * 0.0 + 1.0, int(exponent * 16 + 0.5)
    while bits:
        result = result * value if bits & 16 else result
        value, bits = sqrt(value), (bits & 15) << 1
    return result


@helper
def _moved(planes: NDArray[Any], at: int, stride: int, size: int, furthest: float) -> tuple[Lanes, Lanes]:
    """Return the flow that best fits some nodes' evidence and their neighbours."""
    y, x = load(planes, _OLD_Y * size + at, WIDTH), load(planes, _OLD_X * size + at, WIDTH)
    own = _PRODUCTS * size + at
    force_y, force_x, tied = load(planes, own + 3 * size, WIDTH), load(planes, own + 4 * size, WIDTH), y * 0.0
    for tie, step in (
        (_ABOVE * size, -stride),
        (_ABOVE * size + stride, stride),
        (_LEFT * size, -1),
        (_LEFT * size + 1, 1),
    ):
        strength = load(planes, tie + at, WIDTH)
        force_y += strength * (load(planes, _Y * size + at + step, WIDTH) - y)
        force_x += strength * (load(planes, _X * size + at + step, WIDTH) - x)
        tied += strength
    yy, yx, xx = load(planes, own, WIDTH), load(planes, own + size, WIDTH), load(planes, own + 2 * size, WIDTH)
    inverse = 1.0 / (tied * (tied + yy + xx) + max(yy * xx - yx * yx, 0.0) + 1e-20)
    down, right = ((xx + tied) * force_y - yx * force_x) * inverse, ((yy + tied) * force_x - yx * force_y) * inverse
    return y + min(max(down, -furthest), furthest), x + min(max(right, -furthest), furthest)


@kernel
def relax(
    start: int,
    stop: int,
    products: NDArray[np.float32],
    old: NDArray[np.float32],
    stiffness: float,
    softening: float,
    furthest: float,
    sweeps: int,
    loosening: float,
    new: NDArray[np.float32],
) -> None:
    """Write `new` (view, 2, row, col) after over-relaxed Gauss-Seidel sweeps; the evidence was gathered at `old`.

    Neighbouring nodes are tied by `stiffness`, and ever less once they differ by more than `softening`, the more so
    the greater `loosening` is, so that the flow may jump at the edge of a moving thing. No node moves further than
    about `furthest`.
    """
    _, _, rows, columns = new.shape
    stride = (columns // WIDTH + 1) * WIDTH
    size, lanes = (rows + 3) * stride, ramp(new.dtype)
    planes, odd = scratch(_PLANES * size, new.dtype), lanes - floor(lanes * 0.5) * 2.0
    for view in range(start, stop):
        for row in range(rows):
            for column in range(columns):
                at = (row + 1) * stride + column
                for axis in range(2):
                    planes[(_Y + axis) * size + at] = planes[(_OLD_Y + axis) * size + at] = old[view, axis, row, column]
                for term in range(5):
                    planes[(_PRODUCTS + term) * size + at] = products[view, row, column, term]
        for sweep in range(sweeps):
            for line in range(0 if sweep % _RETYING else 2 * rows):
                axis, row = line // rows, line % rows
                for column in range(0, columns, WIDTH):
                    at, step = (row + 1) * stride + column, 1 if axis else stride
                    dy = load(planes, _Y * size + at, WIDTH) - load(planes, _Y * size + at - step, WIDTH)
                    dx = load(planes, _X * size + at, WIDTH) - load(planes, _X * size + at - step, WIDTH)
                    tie = stiffness / _power((dy * dy + dx * dx) * softening**-2 + 1.0, loosening)
                    inside = (lanes + column >= (axis if axis or row else columns)) & (lanes < columns - column)
                    store(planes, (_ABOVE + axis) * size + at, WIDTH, where(inside, tie, 0.0))
            # The nodes of one colour of a chequerboard do not wait for each other.
            for line in range(2 * rows):
                row = line % rows
                shares = abs(odd - (row + line // rows + 1) % 2) * _OVERSHOOT
                for at in range((row + 1) * stride, (row + 1) * stride + columns, WIDTH):
                    for axis, best in enumerate(_moved(planes, at, stride, size, furthest)):
                        now = load(planes, (_Y + axis) * size + at, WIDTH)
                        store(planes, (_Y + axis) * size + at, WIDTH, now + shares * (best - now))
        for line in range(2 * rows):
            axis, row = line // rows, line % rows
            for column in range(columns):
                new[view, axis, row, column] = planes[(_Y + axis) * size + (row + 1) * stride + column]
