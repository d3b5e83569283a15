"""The normal equations of a Gauss-Newton step on the motion and lighting of each view."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsr.kernels.geometry import FIRST, Geometry, Placed, bilinear
from fastsr.kernels.placing import cells_of, empty_line, place, placed
from fastsr.kernels.simd.compiling import helper, kernel
from fastsr.kernels.simd.lanes import WIDTH, Lanes, sqrt, total
from fastsr.kernels.simd.memory import load, scratch, store, zeros

TERMS = 11
"""The eight entries of a homography's change, row by row; the gain; the offset; the residual."""
ENTRIES, SHIFT_X, SHIFT_Y, GAIN, OFFSET, RESIDUAL = 8, 2, 5, 8, 9, 10
"""How many terms the homography has, and the places of single terms. That of the offset is the constant one."""

_HELD = 16 * WIDTH  # samples that are gathered before their products are summed
_ALIASED = 0.1  # the share of the square of what the tolerated displacement explains that counts as noise


@helper
def linearise(
    scene: NDArray[Any],
    start: int,
    sample: Placed,
    value: Lanes,
    camera: NDArray[Any],
    view: int,
) -> tuple[Lanes, Lanes, Lanes, Lanes, Lanes]:
    """Return the scene, its slopes in y and x as the view sees them, the residual, and the root of its weight.

    `scene` is (3, plane, row, col): an image and its two slopes. `camera` is (view, 4): gain, offset, and the
    residual and the displacement at which a sample loses three quarters of its weight.
    """
    (index, down, right, _), size, gain = sample, scene.size // 3, camera[view, 0]
    level = bilinear(scene, start, index, down, right)
    slope_y = bilinear(scene, start + size, index, down, right) * gain
    slope_x = bilinear(scene, start + 2 * size, index, down, right) * gain
    residual = value - camera[view, 1] - level * gain
    edge, noise = (slope_y * slope_y + slope_x * slope_x) * camera[view, 3] ** 2, camera[view, 2] ** 2
    # Errors grow with the slope, through aliasing and photon noise, so the steepest samples must not rule.
    root = (edge + noise) / (edge + noise + residual * residual) * sqrt(noise / (edge * _ALIASED + noise))
    return level, slope_y, slope_x, residual, root


@helper
def step_terms(
    scene: NDArray[Any],
    start: int,
    sample: Placed,
    top: Lanes,
    left: Lanes,
    value: Lanes,
    camera: NDArray[Any],
    axes: NDArray[np.float64],
    view: int,
) -> tuple[Lanes, ...]:
    """Return the `TERMS` of a sample, each times the root of its weight."""
    level, dv, du, residual, root = linearise(scene, start, sample, value, camera, view)
    v, u = (
        (top - axes[view, 0] + sample[1]) * (1 / axes[view, 2]),
        (left - axes[view, 1] + sample[2]) * (1 / axes[view, 3]),
    )
    root *= sqrt(sample[3])
    dv, du = dv * root * axes[view, 2], du * root * axes[view, 3]
    depth = -(du * u + dv * v)
    return du * u, du * v, du, dv * u, dv * v, dv, depth * u, depth * v, level * root, root, residual * root


@helper
def _add_products(held: NDArray[Any], count: int, products: NDArray[np.float64], view: int) -> None:
    for first in range(TERMS):
        for second in range(first + 1):
            value = zeros(held)
            for at in range(0, count, WIDTH):
                value += load(held, first * _HELD + at, WIDTH) * load(held, second * _HELD + at, WIDTH)
            products[view, first, second] += total(value)


@kernel
def accumulate(
    start: int,
    stop: int,
    scene: NDArray[Any],
    geometry: Geometry,
    views: NDArray[Any],
    weights: NDArray[Any],
    camera: NDArray[Any],
    axes: NDArray[np.float64],
    products: NDArray[np.float64],
) -> None:
    """Add the weighted products of each view's `TERMS` to the lower triangle of `products`.

    The homography acts on ``(image point - axes[view, :2]) / axes[view, 2:]``, in (y, x).
    """
    _, channels, height, width = views.shape
    held, size = scratch(TERMS * _HELD, views.dtype), scene.shape[2] * scene.shape[3]
    located = empty_line(width, views.dtype)
    for view in range(start, stop):
        count = 0
        for row in range(height):
            place(geometry, view, row, FIRST, width, scene.shape[-2:], located)
            for channel in range(channels):
                for column in range(0, width, WIDTH):
                    index, down, right, given = placed(located, column)
                    top, left = cells_of(located, column)
                    if weights.shape[0]:
                        given *= load(weights, (view * height + row) * width + column, width - column)
                    value = load(views, ((view * channels + channel) * height + row) * width + column, width - column)
                    sample = index, down, right, given
                    terms = step_terms(scene, channel * size, sample, top, left, value, camera, axes, view)
                    for term in range(TERMS):
                        store(held, term * _HELD + count, WIDTH, terms[term])
                    count += WIDTH
                    if count == _HELD:
                        _add_products(held, count, products, view)
                        count = 0
        _add_products(held, count, products, view)
