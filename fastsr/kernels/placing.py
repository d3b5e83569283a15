"""Placing a whole row of a view on the image, lanes at a time, for the kernels that then read or add to it.

Lanes are a *run* if they all count, in cells of one row that lie a whole pitch apart. Most are, in a frame that is
hardly rotated, and need no gather or scatter. Placing is a loop of its own because the processor overlaps short loops
far better than one long one.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsr.kernels.geometry import Geometry, Placed, anchored, locate, position
from fastsr.kernels.simd.compiling import allocating, helper
from fastsr.kernels.simd.indexing import MOST_PITCH
from fastsr.kernels.simd.lanes import WIDTH, Lanes, convert, first_lane, floor, fractions, ramp
from fastsr.kernels.simd.memory import load, padded, scratch, store, zeros

Line = tuple[NDArray[np.int32], NDArray[np.int32], NDArray[Any]]
"""The flat index of each sample's cell, the pitch of the lanes that start there, and the lines named below."""

# Where a sample is in its cell, 1 if it counts, and the cell's row and column. A run keeps only its first cell.
_DOWN, _RIGHT, _COUNTS, _TOP, _LEFT, _LINES = range(6)

_SPAN = 256  # pixels of a row whose positions are taken from one anchor
_ROUNDING = 1e-5  # bounds the relative error of a position in float32, with a wide margin


@allocating
def empty_line(width: int, dtype: Any) -> Line:
    """Return room to `place` a row of a view."""
    return scratch(padded(width), np.int32), scratch(width, np.int32), scratch(_LINES * padded(width), dtype)


@helper
def _keep_run(line: Line, column: int, pitch: int, index: int, top: int, left: int, down: Lanes, right: Lanes) -> None:
    (cells, pitches, places), stride = line, len(line[0])
    cells[np.uint64(column)], pitches[np.uint64(column)] = index, pitch
    places[np.uint64(_TOP * stride + column)], places[np.uint64(_LEFT * stride + column)] = top, left
    store(places, _DOWN * stride + column, WIDTH, down)
    store(places, _RIGHT * stride + column, WIDTH, right)


@helper
def _keep(line: Line, column: int, found: tuple[Lanes, ...], planes: Lanes, top: int, left: int, width: int) -> None:
    """Keep what `locate` found, relative to the pixel at `top` and `left`."""
    (cells, pitches, places), stride, (above, beside, down, right, counts) = line, len(line[0]), found
    index = convert(above, np.int32) * width + convert(beside, np.int32) + (planes + (top * width + left))
    store(cells, column, WIDTH, index)
    pitches[np.uint64(column)] = 0
    store(places, _DOWN * stride + column, WIDTH, down)
    store(places, _RIGHT * stride + column, WIDTH, right)
    store(places, _COUNTS * stride + column, WIDTH, counts)
    store(places, _TOP * stride + column, WIDTH, above + top)
    store(places, _LEFT * stride + column, WIDTH, beside + left)


@helper
def _pitch(mosaic: NDArray[Any], row: int, rise: float, run: float) -> int:
    """Return the pitch of runs whose pixels are `rise` and `run` apart in y and x, or 0 if there can be none."""
    pitch = int(min(max(run + 0.5, 0.0), MOST_PITCH))
    level = max(abs(rise), abs(run - pitch)) * WIDTH < 1
    return pitch if level and mosaic[row & 1, 0] == mosaic[row & 1, 1] else 0


@helper
def _interior(bounds: NDArray[Any], view: int, height: int, width: int) -> tuple[float, float, float, float]:
    """Return the least and greatest y, then x, at which samples both count and lie on the image."""
    low, high = max(bounds[view, 0], 0.0), min(bounds[view, 1], height - 1.0)
    return low, high, max(bounds[view, 2], 0.0), min(bounds[view, 3], width - 1.0)


@helper
def _place_affine(
    geometry: Geometry, view: int, row: int, begin: int, end: int, height: int, width: int, planes: Lanes, line: Line
) -> None:
    """Place a row whose pixels are evenly spaced, so that the first of some lanes tells all about them."""
    m, lanes, last = geometry.matrices, ramp(line[2].dtype), WIDTH - 1
    unit = 1 / (m[view, 2, 1] * row + m[view, 2, 2])
    rise, y0 = m[view, 1, 0] * unit, (m[view, 1, 1] * row + m[view, 1, 2]) * unit
    run, x0 = m[view, 0, 0] * unit, (m[view, 0, 1] * row + m[view, 0, 2]) * unit
    pitch, margin = _pitch(geometry.mosaic, row, rise, run), (abs(rise) + abs(run) + 1) * (WIDTH * _ROUNDING)
    low, high, near, far = _interior(geometry.bounds, view, height, width)
    # Lanes whose first is within these all lie inside, along with what a run touches past its last cell.
    low, high = low + margin - min(rise * last, 0.0), high - margin - max(rise * last, 0.0)
    near, far = near + margin - min(run * last, 0.0), far - margin - max(run * last, 0.0) - max(pitch - 2, 0)
    # A fraction leaves its cell at 1 or at 0, after so many pixels for each unit that it has to go.
    drift = run - pitch
    per_down, per_right = 1 / (rise or 1e-30), 1 / (drift or 1e-30)
    bottom, side = 1.0 * (per_down > 0), 1.0 * (per_right > 0)
    # Runs are followed from the start of a span, so that their rounding does not depend on `begin`.
    column, per_run = begin - begin % _SPAN if pitch else begin, 1 / run
    while column < end:
        y, x = y0 + rise * column, x0 + run * column
        if low <= y < high and near <= x < far:
            top, left = int(y), int(x)
            down, right = y - top, x - left
            # The pixels after this one that stay in the run; it may go on if its whole row of cells counts.
            room = min(min((bottom - down) * per_down, (side - right) * per_right), (far - x) * per_run + last)
            if pitch and room > last and column + WIDTH <= end:
                room = min(room + 1, 1.0 * _SPAN) if low <= top < high - 1 else 1.0 * WIDTH
                stop, steps = min(column + int(room), min((column | (_SPAN - 1)) + 1, end)), lanes
                while column + WIDTH <= stop:
                    index = first_lane(planes) + top * width + left
                    _keep_run(line, column, pitch, index, top, left, steps * rise + down, steps * drift + right)
                    column, left, steps = column + WIDTH, left + pitch * WIDTH, steps + WIDTH
                continue
            ys, xs = lanes * rise + down, lanes * run + right
            found = floor(ys), floor(xs), ys - floor(ys), xs - floor(xs), min(max(end - column - lanes, 0.0), 1.0)
        else:
            top, left = int(min(max(y, 0.0), height - 1.0)), int(min(max(x, 0.0), width - 1.0))
            ys, xs = lanes * rise + (y - top), lanes * run + (x - left)
            found = locate(geometry.bounds, view, top, left, ys, xs, lanes < end - column, height, width)
        _keep(line, column, found, planes, top, left, width)
        column += WIDTH


@helper
def _place_any(
    geometry: Geometry, view: int, row: int, begin: int, end: int, height: int, width: int, planes: Lanes, line: Line
) -> None:
    """Place a row under perspective or a flow, where every lane must be looked at."""
    lanes, (low, high, near, far) = ramp(line[2].dtype), _interior(geometry.bounds, view, height, width)
    for first in range(begin - begin % _SPAN, end, _SPAN):
        anchor = anchored(geometry.matrices, view, row, first, height, width)
        _, top, left, _, _, rise, run, depth, _ = anchor
        pitch = _pitch(geometry.mosaic, row, rise / depth, run / depth)
        for column in range(max(first, begin), min(first + _SPAN, end), WIDTH):
            steps = lanes + (column - first)
            y, x = position(geometry, view, row, anchor, steps)
            above, beside = first_lane(floor(y)), first_lane(floor(x))
            down, right = y - above, x - (lanes * pitch + beside)
            if pitch and column + WIDTH <= end and fractions(down, right):
                upper, nearer = top + int(above), left + int(beside)
                if low <= upper <= high - 1 and near <= nearer <= far - pitch * WIDTH:
                    index = first_lane(planes) + upper * width + nearer
                    _keep_run(line, column, pitch, index, upper, nearer, down, right)
                    continue
            found = locate(geometry.bounds, view, top, left, y, x, steps < end - first, height, width)
            _keep(line, column, found, planes, top, left, width)


@helper
def place(geometry: Geometry, view: int, row: int, begin: int, end: int, shape: tuple[int, ...], line: Line) -> None:
    """Find where the pixels `begin` (a multiple of `WIDTH`) to `end` of a view's row fall on an image of a `shape`."""
    (height, width), lanes = shape, ramp(line[2].dtype)
    odd = lanes - floor(lanes * 0.5) * 2.0
    planes = convert(odd * geometry.mosaic[row & 1, 1] + (1.0 - odd) * geometry.mosaic[row & 1, 0], np.int32)
    if geometry.matrices[view, 2, 0] == 0 and not geometry.flow.shape[0]:
        _place_affine(geometry, view, row, begin, end, height, width, planes * (height * width), line)
    else:
        _place_any(geometry, view, row, begin, end, height, width, planes * (height * width), line)


@helper
def placed(line: Line, column: int) -> Placed:
    """Return what `place` found for the lanes from `column` on."""
    (cells, pitches, places), stride = line, len(line[0])
    down, right = load(places, _DOWN * stride + column, WIDTH), load(places, _RIGHT * stride + column, WIDTH)
    pitch: Any = np.int64(pitches[np.uint64(column)])
    counts = zeros(places) + 1.0 if pitch else load(places, _COUNTS * stride + column, WIDTH)
    return (load(cells, column, WIDTH), pitch), down, right, counts


@helper
def cells_of(line: Line, column: int) -> tuple[Lanes, Lanes]:
    """Return the row and the column of the cells that `place` found, from `column` on."""
    (_, pitches, places), stride = line, len(line[0])
    top, left = load(places, _TOP * stride + column, WIDTH), load(places, _LEFT * stride + column, WIDTH)
    pitch = pitches[np.uint64(column)]
    if pitch:
        top, left = zeros(places) + first_lane(top), ramp(places.dtype) * pitch + first_lane(left)
    return top, left
