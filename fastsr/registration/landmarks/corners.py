"""Corners: points around which the structure tensor has two large eigenvalues."""

from __future__ import annotations

import numpy as np
import scipy
from numpy.typing import NDArray

_BORDER = 3  # pixels that the window reaches
_WINDOW = 1.2  # pixels: the sigma over which the tensor is pooled
_CELLS = 4  # a side, among which the corners are spread
_FAINTEST = 1e-9  # rounding errors of an image with unit spread stay below this
_MOST_ELONGATED = 0.02  # the smaller eigenvalue over the larger; an aliased straight edge stays below this


def find_corners(image: NDArray[np.float32], count: int) -> tuple[NDArray[np.complex128], NDArray[np.float64]]:
    """Return the sub-pixel positions ``x + iy`` and the contrasts of up to `count` corners of a smooth image."""
    down, across = np.gradient(image)
    products = np.stack([across * across, across * down, down * down])
    xx, xy, yy = scipy.ndimage.gaussian_filter(products, _WINDOW, radius=_BORDER, axes=(1, 2))
    trace = xx + yy
    # Half the harmonic mean of the eigenvalues is about the smaller one, but smooth enough to fit a parabola to.
    response = (xx * yy - xy * xy) / (trace + 1e-20)

    tallest = np.maximum(np.maximum(response[:-2], response[1:-1]), response[2:])
    tallest = np.maximum(np.maximum(tallest[:, :-2], tallest[:, 1:-1]), tallest[:, 2:])
    floor = np.maximum(_MOST_ELONGATED * trace[1:-1, 1:-1], _FAINTEST)
    peaks = response[1:-1, 1:-1] >= np.maximum(tallest, floor)
    inner = np.s_[_BORDER - 1 : 1 - _BORDER]
    rows, cols = np.add(np.nonzero(peaks[inner, inner]), _BORDER)

    cells = rows * _CELLS // image.shape[0] * _CELLS + cols * _CELLS // image.shape[1]
    chosen = _spread_out(response[rows, cols], cells)[:count]
    rows, cols = rows[chosen], cols[chosen]
    peak = response[rows, cols].astype(np.float64)
    x = cols + _vertex(response[rows, cols - 1] - peak, response[rows, cols + 1] - peak)
    y = rows + _vertex(response[rows - 1, cols] - peak, response[rows + 1, cols] - peak)
    return x + 1j * y, np.sqrt(peak)


def _spread_out(strengths: NDArray[np.float32], cells: NDArray[np.intp]) -> NDArray[np.intp]:
    """Order corners by strength over their rank in their cell, so that one busy region does not take every place."""
    order = np.lexsort((-strengths, cells))
    ranks = np.arange(len(order)) - np.searchsorted(cells[order], cells[order])
    return order[np.argsort(-strengths[order] / (1 + ranks) ** 2, kind="stable")]


def _vertex(before: NDArray[np.float64], after: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return where the parabola through (-1, before), (0, 0) and (1, after) peaks."""
    return 0.5 * (before - after) / np.minimum(before + after, -1e-30)
