"""A Gauss-Newton step on dense motion: the evidence at each node, and the smooth flow that fits it."""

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
    """Improve `new` (view, 2, row, col) by over-relaxed Gauss-Seidel sweeps; the evidence was gathered at `old`.

    Neighbouring nodes are tied by `stiffness`, and ever less once they differ by more than `softening`, the more so
    the greater `loosening` is, so that the flow may jump at the edge of a moving thing. No node
    moves further than about `furthest`.
    """
    _, _, rows, columns = new.shape
    ties = np.zeros((2, rows + 1, columns + 1), np.float32)  # to the node above, and to the one on the left
    for view in range(start, stop):
        for sweep in range(sweeps):
            if sweep % 5 == 0:
                for axis in range(2):
                    for row in range(1 - axis, rows):
                        for column in range(axis, columns):
                            dy = new[view, 0, row, column] - new[view, 0, row - 1 + axis, column - axis]
                            dx = new[view, 1, row, column] - new[view, 1, row - 1 + axis, column - axis]
                            jump = 1 + (dy * dy + dx * dx) / softening**2
                            ties[axis, row, column] = stiffness / jump**loosening
            # The nodes of one colour of a chequerboard do not wait for each other.
            for line in range(2 * rows):
                row = line % rows
                above, below = max(row - 1, 0), min(row + 1, rows - 1)
                for column in range((row + line // rows) % 2, columns, 2):
                    left, right = max(column - 1, 0), min(column + 1, columns - 1)
                    a, b, c, d = (
                        ties[0, row, column],
                        ties[0, row + 1, column],
                        ties[1, row, column],
                        ties[1, row, column + 1],
                    )
                    yy, yx, xx = (
                        products[view, row, column, 0],
                        products[view, row, column, 1],
                        products[view, row, column, 2],
                    )
                    y, x = old[view, 0, row, column], old[view, 1, row, column]
                    force_y = a * new[view, 0, above, column] + b * new[view, 0, below, column]
                    force_y += c * new[view, 0, row, left] + d * new[view, 0, row, right]
                    force_x = a * new[view, 1, above, column] + b * new[view, 1, below, column]
                    force_x += c * new[view, 1, row, left] + d * new[view, 1, row, right]
                    tied = float(a + b + c + d)
                    force_y, force_x = (
                        force_y - tied * y + products[view, row, column, 3],
                        force_x - tied * x + products[view, row, column, 4],
                    )
                    inverse = 1 / (tied * (tied + yy + xx) + max(yy * xx - yx * yx, 0.0) + 1e-20)
                    y += min(max(((xx + tied) * force_y - yx * force_x) * inverse, -furthest), furthest)
                    x += min(max(((yy + tied) * force_x - yx * force_y) * inverse, -furthest), furthest)
                    new[view, 0, row, column] += 1.6 * (y - new[view, 0, row, column])
                    new[view, 1, row, column] += 1.6 * (x - new[view, 1, row, column])
