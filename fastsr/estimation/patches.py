"""Choosing the small parts of the output on which settings are estimated."""

import numpy as np

from fastsr.core.arrays import Array, Shape


def busiest(image: Array, usable: Array | None, area: Shape, box: Shape, counts: Shape) -> Array:
    """Return the corners of one box in each cell of a grid over an area, placed where its image has most detail.

    `image` shows the area at any resolution, and `counts` are the rows and columns of cells.
    """
    zoom = np.divide(image.shape, area)
    # The root keeps a few strong edges or hot pixels from outweighing texture.
    detail = np.sqrt(np.abs(image[1:, 1:] - image[:-1, 1:]) + np.abs(image[1:, 1:] - image[1:, :-1]))
    if usable is not None:
        detail = (detail + 1e-3) * usable[1:, 1:] * usable[:-1, :-1]
    table = np.pad(detail, ((1, 1), (1, 1))).cumsum(axis=0, dtype=float).cumsum(axis=1)
    cell, corners = np.divide(area, counts), []
    for index in np.ndindex(counts):
        starts = [
            np.linspace(i * size, (i + 1) * size - side, 5).clip(0).astype(int)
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


def layout(area: Shape, side: Array, most: int, whole: float) -> tuple[Shape, Shape]:
    """Return the box and the grid of about `most` by `most` patches of a given side; one box up to `whole` pixels."""
    if np.prod(area) <= whole:
        return area, (1, 1)
    box = np.minimum(side.astype(int), area)
    fits = np.maximum(area // box, 1)
    rows = min(fits[0], max(most, most**2 // fits[1]))
    return (int(box[0]), int(box[1])), (int(rows), int(min(fits[1], most**2 // rows)))
