"""Where the pixels of a view fall on the image. A view is a frame, or a window of one."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fastsr.kernels.simd.compiling import helper
from fastsr.kernels.simd.indexing import Indices, gather_corners
from fastsr.kernels.simd.lanes import Lanes, first_lane, floor, last_lane, where


class Geometry(NamedTuple):
    """The map from the pixels of each view to an image of at least 2 by 2 pixels."""

    matrices: NDArray[np.float64]
    """(view, 3, 3), acting on (x, y, 1), with a positive denominator all over the view."""
    bounds: NDArray[np.float64]
    """(view, 4): the least and greatest y, then x, at which a sample counts. The image's edge extends outwards."""
    flow: NDArray[np.float32]
    """(frame, 2, row, col): (y, x) added after the matrix, on a grid of nodes; empty if there is none."""
    frames: NDArray[np.int64]
    """(view,): which frame's flow a view takes."""
    lattice: NDArray[np.float64]
    """(view, 3, 2): in (y, x), nodes to a view pixel, the node at its first pixel, and image pixels to unit flow."""
    mosaic: NDArray[np.float64]
    """(2, 2): the image plane that a pixel sees, by the parity of its row and column."""


FIRST: Any = np.int64(0)
"""A literal 0 would have helpers compiled once more."""

Anchor = tuple[int, int, int, float, float, float, float, float, float]
"""A column of a view; the image's row and column there; y and x past them; their slopes; the depth and its slope."""

Placed = tuple[Indices, Lanes, Lanes, Lanes]
"""The flat index of a cell, DOWN, RIGHT, and a weight."""


@helper
def cell(y: Lanes, x: Lanes, top: float, bottom: float, left: float, right: float) -> tuple[Lanes, Lanes, Lanes, Lanes]:
    """Return the first corner of the cell around each point and the point's place in it, within the given limits."""
    y, x = min(max(y, top), bottom), min(max(x, left), right)
    row, column = min(floor(y), bottom - 1), min(floor(x), right - 1)
    return row, column, y - row, x - column


@helper
def bilinear(image: NDArray[Any], start: int, index: Indices, down: Lanes, right: Lanes) -> Lanes:
    """Interpolate in the cells whose first corners have the flat indices ``start + index``."""
    top_left, top_right, bottom_left, bottom_right = gather_corners(image, start, image.shape[image.ndim - 1], index)
    top = top_left + right * (top_right - top_left)
    bottom = bottom_left + right * (bottom_right - bottom_left)
    return top + down * (bottom - top)


@helper
def sloping(image: NDArray[Any], start: int, index: Indices, down: Lanes, right: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Return what `bilinear` does, and its slopes in y and x."""
    top_left, top_right, bottom_left, bottom_right = gather_corners(image, start, image.shape[2], index)
    upper, lower = top_right - top_left, bottom_right - bottom_left
    top = top_left + right * upper
    slope_y = bottom_left + right * lower - top
    return top + down * slope_y, slope_y, upper + down * (lower - upper)


@helper
def _flow(
    flow: NDArray[np.float32], lattice: NDArray[Any], frame: int, view: int, row: int, columns: Lanes
) -> tuple[Lanes, Lanes]:
    """Return the flow at some pixels of a row, in image pixels.

    They span only a few cells of its nodes. So it is a sum of ramps, one for each cell, and nothing is gathered.
    """
    rows, nodes, step, origin = flow.shape[2], flow.shape[3], lattice[view, 0, 1], lattice[view, 1, 1]
    y = min(max(row * lattice[view, 0, 0] + lattice[view, 1, 0], 0.0), rows - 1.0)
    x, top = min(max(columns * step + origin, 0.0), nodes - 1.0), min(int(y), rows - 2)
    first, down = min(int(first_lane(x)), nodes - 2), np.float32(y - top)
    at, below, size = np.uint64(((2 * frame * rows) + top) * nodes), np.uint64(nodes), np.uint64(rows * nodes)
    flow_y = flow_x = x * 0.0
    before_y = before_x = np.float32(0)
    for node in range(first, min(int(last_lane(x)) + 2, nodes)):
        here = at + np.uint64(node)
        node_y = flow.flat[here] + down * (flow.flat[here + below] - flow.flat[here])
        node_x = flow.flat[here + size] + down * (flow.flat[here + size + below] - flow.flat[here + size])
        share = min(max(x - (node - 1), 0.0), 1.0)
        flow_y, flow_x = flow_y + share * (node_y - before_y), flow_x + share * (node_x - before_x)
        before_y, before_x = node_y, node_x
    return flow_y * lattice[view, 2, 0], flow_x * lattice[view, 2, 1]


@helper
def anchored(m: NDArray[Any], view: int, row: int, column: int, height: int, width: int) -> Anchor:
    """Return where one pixel of a view falls, in float64. Steps from it are small enough for float32 on any image."""
    depth = m[view, 2, 0] * column + m[view, 2, 1] * row + m[view, 2, 2]
    y = (m[view, 1, 0] * column + m[view, 1, 1] * row + m[view, 1, 2]) / depth
    x = (m[view, 0, 0] * column + m[view, 0, 1] * row + m[view, 0, 2]) / depth
    top, left = int(min(max(y, 0.0), height - 1.0)), int(min(max(x, 0.0), width - 1.0))
    rise, run = m[view, 1, 0] - y * m[view, 2, 0], m[view, 0, 0] - x * m[view, 2, 0]
    return column, top, left, y - top, x - left, rise, run, depth, m[view, 2, 0]


@helper
def position(geometry: Geometry, view: int, row: int, anchor: Anchor, steps: Lanes) -> tuple[Lanes, Lanes]:
    """Return the y and x of the pixels some `steps` past an anchor, relative to its pixel of the image."""
    column, _, _, y0, x0, rise, run, depth, tilt = anchor
    along = steps / (steps * tilt + depth)
    y, x = along * rise + y0, along * run + x0
    if geometry.flow.shape[0]:
        flow_y, flow_x = _flow(geometry.flow, geometry.lattice, geometry.frames[view], view, row, steps + column)
        y, x = y + flow_y, x + flow_x
    return y, x


@helper
def locate(
    bounds: NDArray[Any], view: int, top: int, left: int, y: Lanes, x: Lanes, real: Lanes, height: int, width: int
) -> tuple[Lanes, Lanes, Lanes, Lanes, Lanes]:
    """Return the `cell` of points, relative to the pixel at `top` and `left`, and 1 for the `real` ones that count."""
    counts = real & (y >= bounds[view, 0] - top) & (y <= bounds[view, 1] - top)
    counts = counts & (x >= bounds[view, 2] - left) & (x <= bounds[view, 3] - left)
    above, beside, down, right = cell(y, x, 0.0 - top, height - 1.0 - top, 0.0 - left, width - 1.0 - left)
    return above, beside, down, right, where(counts, down * 0.0 + 1.0, 0.0)


@helper
def clip_range(start: int, stop: int, slope: float, intercept: float) -> tuple[int, int]:
    """Narrow a range to cover the indices at which ``slope * index + intercept`` is not negative."""
    if slope > 0:
        start = int(min(max(-intercept / slope, start), stop))
    elif slope < 0:
        stop = int(max(min(-intercept / slope + 1.0, stop), start))
    elif intercept < 0:
        stop = start
    return start, stop
