"""Choosing the small parts of the output on which settings are estimated."""

import numpy as np

from fastsr.core.arrays import Array, Shape
from fastsr.core.grid import Box, Grid
from fastsr.model.burst import Burst, Views
from fastsr.registration.pyramid import thumbnail_step
from fastsr.solve.region import Patches, Region

_PLANES = 18  # arrays of the patches' size that are alive at once
_LEAST_MEMORY = 29e6  # bytes, in which the usual patches of a colour burst fit
_MEMORY_SHARE = 1.5  # times the memory for views: that of the tiles' planes, which is still free
_MARGINS, _SMALLEST = 4, 12  # frame pixels along a patch's side
# The side of a patch: in output pixels, and then the least and the most in frame pixels.
_SURVEY_SIDE, _PROBE_SIDE = (120, 36, 56), (96, 24, 48)
_SURVEYED_WHOLE = 40_000  # frame pixels, up to which the image is one patch
_PROBED_WHOLE = 5  # likewise, in areas of a patch
_PROBES = 2  # patches along each axis
_PLACES = 5  # along each axis of its cell, at which a box is tried
_PLAIN = 1e-3  # the detail that any usable pixel has, so that a blank area is preferred to a masked one


def _busiest(image: Array, usable: Array | None, area: Shape, box: Shape, counts: Shape) -> Array:
    """Return the corners of one box in each cell of a grid over an area, placed where its image has most detail.

    `image` shows the area at any resolution, and `counts` are the rows and columns of cells.
    """
    zoom = np.divide(image.shape, area)
    # The root keeps a few strong edges or hot pixels from outweighing texture.
    detail = np.sqrt(np.abs(image[1:, 1:] - image[:-1, 1:]) + np.abs(image[1:, 1:] - image[1:, :-1]))
    if usable is not None:
        detail = (detail + _PLAIN) * usable[1:, 1:] * usable[:-1, :-1]
    table = np.pad(detail, ((1, 1), (1, 1))).cumsum(axis=0, dtype=float).cumsum(axis=1)
    cell, corners = np.divide(area, counts), []
    for index in np.ndindex(counts):
        starts = [
            np.linspace(i * size, (i + 1) * size - side, _PLACES).clip(0).astype(int)
            for i, size, side in zip(index, cell, box, strict=True)
        ]
        (top, bottom), (left, right) = (
            ((first * factor).astype(int), ((first + side) * factor).astype(int))
            for first, side, factor in zip(starts, box, zoom, strict=True)
        )
        strips = table[bottom] - table[top]
        sums = (strips[:, right] - strips[:, left]) / np.maximum(np.outer(bottom - top, right - left), 1)
        row, column = np.unravel_index(np.argmax(sums), sums.shape)
        corners.append((starts[0][row], starts[1][column]))
    return np.array(corners)


def _layout(area: Shape, side: Array, most: int, whole: float) -> tuple[Shape, Shape]:
    """Return the box and the grid of about `most` by `most` patches of a given side; one box up to `whole` pixels."""
    if np.prod(area) <= whole:
        return area, (1, 1)
    box = np.minimum(side.astype(int), area)
    fits = np.maximum(area // box, 1)
    rows = min(fits[0], max(most, most**2 // fits[1]))
    return (int(box[0]), int(box[1])), (int(rows), int(min(fits[1], most**2 // rows)))


def _side(grid: Grid, output_pixels: int, least: int, most: int) -> float:
    """Return the frame pixels that some output pixels span, within limits."""
    return float(np.clip(output_pixels / grid.scale.mean(), least, most))


def _patches(grid: Grid, thumbnail: Views, side: float, most: int, whole: float) -> Patches:
    """Return about `most` by `most` patches, each of `side` frame pixels, or all if a frame has up to `whole`."""
    box, counts = _layout(grid.image_shape, side * grid.scale, most, whole * grid.scale.prod())
    (values, weights), step = thumbnail, thumbnail_step(grid.frame_shape)
    part = Box.between(np.array(grid.box.corner) // step, grid.box.stop // step + 2).slices()
    usable = None if weights is None else weights[0][part]
    return Patches(_busiest(values[0, 0][part], usable, grid.image_shape, box, counts), box)


def survey_patches(burst: Burst, grid: Grid, thumbnail: Views, memory: float) -> Patches:
    """Return the patches on which the camera is measured, given the `memory` for views. A small image is one patch."""
    bytes_per_pixel = _PLANES * burst.planes * burst.dtype.itemsize * grid.scale.prod()
    room = max(_MEMORY_SHARE * memory, _LEAST_MEMORY) / bytes_per_pixel  # frame pixels
    side = _side(grid, *_SURVEY_SIDE)
    most = 3 if (3 * (side + _MARGINS)) ** 2 <= room else 2  # patches along each axis
    side = np.clip(np.sqrt(room) / most - _MARGINS, _SMALLEST, side)
    return _patches(grid, thumbnail, side, most, min(room, _SURVEYED_WHOLE))


def probe_patches(grid: Grid, thumbnail: Views, survey: Patches) -> Patches:
    """Return a few smaller patches within those of the survey, on which many settings can be tried."""
    side = _side(grid, *_PROBE_SIDE)
    if survey.shape == grid.image_shape:
        return _patches(grid, thumbnail, side, _PROBES, _PROBED_WHOLE * side**2)
    chosen = np.unique(np.linspace(0, len(survey.corners) - 1, _PROBES**2).round().astype(int))
    rows, columns = box = np.minimum(side * grid.scale, survey.shape).astype(int)
    return Patches(survey.corners[chosen] + (survey.shape - box) // 2, (int(rows), int(columns)))


def cut_out(image: Array, region: Region, inner: Patches, margin: int) -> Array:
    """Return the image of some patches that lie within a region, with a margin, from that of the region."""
    pieces, image = [], np.pad(image, [(0, 0), (margin, margin), (margin, margin)], "edge")
    for corner in inner.corners:
        offsets = corner - region.corners
        owner = np.argmax(((offsets >= 0) & (offsets + inner.shape <= region.box)).all(axis=1))
        first = region.starts[owner] + offsets[owner]
        pieces.append(image[:, *Box.between(first, first + inner.shape + 2 * margin).slices()])
    return np.concatenate(pieces, axis=2)
