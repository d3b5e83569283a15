"""The evidence at each node for a Gauss-Newton step on dense motion."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsr.kernels.alignment import linearise
from fastsr.kernels.geometry import FIRST, Geometry, Placed
from fastsr.kernels.placing import empty_line, place, placed
from fastsr.kernels.simd.compiling import helper, kernel
from fastsr.kernels.simd.lanes import WIDTH, Lanes
from fastsr.kernels.simd.memory import load, padded, scratch, store


@helper
def flow_terms(
    scene: NDArray[Any],
    start: int,
    sample: Placed,
    value: Lanes,
    camera: NDArray[Any],
    lattice: NDArray[Any],
    view: int,
) -> tuple[Lanes, ...]:
    """Return a sample's weighted products yy, yx, xx, yr and xr of the slopes and the residual."""
    _, dy, dx, residual, root = linearise(scene, start, sample, value, camera, view)
    weight, dy, dx = root * sample[3], dy * lattice[view, 2, 0], dx * lattice[view, 2, 1]
    return dy * dy * weight, dy * dx * weight, dx * dx * weight, dy * residual * weight, dx * residual * weight


@kernel
def evidence(
    start: int,
    stop: int,
    scene: NDArray[Any],
    geometry: Geometry,
    views: NDArray[Any],
    weights: NDArray[Any],
    camera: NDArray[Any],
    corners: NDArray[np.int64],
    out: NDArray[np.float32],
) -> None:
    """Add each sample's `flow_terms` to the nodes around it.

    `out` is (view, row, col, 5), and `corners` (view, 2) the node of the flow at which it starts.
    """
    _, channels, height, width = views.shape
    size, lattice, stride = scene.shape[2] * scene.shape[3], geometry.lattice, padded(width)
    located = empty_line(width, views.dtype)
    lines = scratch(10 * stride, views.dtype)  # the two rows of nodes in reach, still at every column of the view
    for view in range(start, stop):
        for row in range(height):
            node = row * lattice[view, 0, 0] + lattice[view, 1, 0] - corners[view, 0]
            top = int(node)
            upper, lower = top % 2 * 5 * stride, (top + 1) % 2 * 5 * stride
            place(geometry, view, row, FIRST, width, scene.shape[-2:], located)
            for channel in range(channels):
                for column in range(0, width, WIDTH):
                    index, down, right, given = placed(located, column)
                    if weights.shape[0]:
                        given *= load(weights, (view * height + row) * width + column, width - column)
                    value = load(views, ((view * channels + channel) * height + row) * width + column, width - column)
                    terms = flow_terms(scene, channel * size, (index, down, right, given), value, camera, lattice, view)
                    for term in range(5):
                        at, amount = term * stride + column, terms[term]
                        store(lines, upper + at, WIDTH, load(lines, upper + at, WIDTH) + amount * (top + 1 - node))
                        store(lines, lower + at, WIDTH, load(lines, lower + at, WIDTH) + amount * (node - top))
            finished = 2 if row == height - 1 else int(node + lattice[view, 0, 0]) - top
            for done in range(top, top + finished):
                for column in range(width):
                    node = column * lattice[view, 0, 1] + lattice[view, 1, 1] - corners[view, 1]
                    left = int(node)
                    for term in range(5):
                        at = (done % 2 * 5 + term) * stride + column
                        out[view, done, left, term] += lines[at] * (left + 1 - node)
                        out[view, done, left + 1, term] += lines[at] * (node - left)
                        lines[at] = 0
