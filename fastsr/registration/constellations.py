"""Matching point sources by their arrangement, at any rotation."""

import numpy as np

from fastsr.core.arrays import Array

_POINTS, _LEADERS = 30, 12  # the brightest that are compared, and those whose pairs propose a motion
_FAINTEST = 4.5  # deviations of the noise that a point must reach
_ZOOM = 1.4  # the most, either way
_TOLERANCE = 1.0  # pixels of the coarser image
_SHARED = 0.4  # the share of the points that must match; by chance 6 of 30 can
_FEWEST = 4  # points that must match in any case, if there are as many; two always do
_CENTRE = 4  # of the nine pixels around a point


def brightest_points(significance: Array) -> Array:
    """Return the centroids of the highest peaks of an image, as x + iy, from the highest on."""
    rows, columns = np.nonzero(significance[1:-1, 1:-1] > _FAINTEST)
    down, right = np.indices((3, 3)).reshape(2, 9)
    around = significance[rows[:, None] + down, columns[:, None] + right]
    peaks = np.flatnonzero(around.argmax(axis=1) == _CENTRE)
    peaks = peaks[np.argsort(-around[peaks, _CENTRE], kind="stable")[:_POINTS]]
    light = around[peaks].clip(0)
    return np.asarray(columns[peaks] + 1j * rows[peaks] + light @ (right + 1j * down) / light.sum(axis=1))


def match_points(points: Array, targets: Array, step: float) -> Array | None:
    """Return the similarity that takes many points onto targets, if there is one. They are good to about `step`."""
    from scipy.spatial import KDTree

    if (fewest := min(len(points), len(targets))) < 3:
        return None
    first, second = np.triu_indices(min(len(points), _LEADERS), 1)
    start, end = np.nonzero(~np.eye(min(len(targets), _LEADERS), dtype=bool))
    turns = (targets[end] - targets[start]) / (points[second] - points[first])[:, None]
    ours, theirs = np.nonzero((np.abs(turns) < _ZOOM) & (np.abs(turns) > 1 / _ZOOM))
    if not len(ours):
        return None
    moved = turns[ours, theirs, None] * (points - points[first[ours], None]) + targets[start[theirs], None]
    tree = KDTree(np.column_stack([targets.real, targets.imag]))
    neighbours = tree.query(np.stack([moved.real, moved.imag], -1), distance_upper_bound=_TOLERANCE * step)
    distances, nearest = np.asarray(neighbours[0]), np.asarray(neighbours[1])
    best = np.maximum(2 - distances / (_TOLERANCE * step), 0).sum(axis=1).argmax()
    matched = np.isfinite(distances[best])
    if matched.sum() < max(min(fewest, _FEWEST), _SHARED * fewest):
        return None
    terms = np.column_stack([points[matched], np.ones(matched.sum())])
    turn, shift = np.linalg.lstsq(terms, targets[nearest[best, matched]])[0]
    return np.array([[turn.real, -turn.imag, shift.real], [turn.imag, turn.real, shift.imag], [0, 0, 1]])
