"""Where the frames lie according to their world coordinates, before any pixel is looked at."""

from dataclasses import replace
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from fastsr.core.arrays import Array, Shape
from fastsr.core.grid import transform
from fastsr.model.motion import Motion
from fastsr.model.motion.models import GENERATORS, centring, nearest_in_frame, richest
from fastsr.model.motion.motion import FURTHEST, MOST_ZOOM, node_points, node_shape

_EXACT = 0.01  # frame pixels that a simpler model may leave out
_SAMPLES = 7  # points a side that a matrix is fitted to
_NODES = 32  # a side, for a distortion. Between them it is bilinear to a thousandth of its size
_CLOSEST = 4  # frame pixels between two of those nodes
_PROBES = 10  # points a side by which an overlap is measured
_UNKNOWN = "its world coordinates do not place it"


@runtime_checkable
class Coordinates(Protocol):
    """The world coordinates of all frames, as `fastsr.io.keywords_for` gives them."""

    shapes: Array
    """(K, 2): the part of each frame that is not padding."""

    def carry(self, points: Array, frame: int, reference: int) -> Array:
        """Take (n, 2) points in (row, col) from one frame to another; NaN where that is not known."""


class _Matrices:
    """Coordinates that are a matrix for each frame, to any one plane."""

    def __init__(self, matrices: Array, shape: Shape) -> None:
        self.matrices, self.shapes = matrices, np.tile(shape, (len(matrices), 1))

    def carry(self, points: Array, frame: int, reference: int) -> Array:
        return transform(np.linalg.inv(self.matrices[reference]) @ self.matrices[frame], points)


class _Fit(NamedTuple):
    """The matrix of the simplest model that fits a frame's coordinates, or else the best homography."""

    matrix: Array
    model: str
    distorted: bool


class Pointing:
    """The motion that coordinates imply, towards any frame."""

    def __init__(self, given: Any, count: int, shape: Shape) -> None:
        if not isinstance(given, Coordinates):
            given = _Matrices((given if isinstance(given, Motion) else Motion.from_matrices(given)).matrices, shape)
        if len(given.shapes) != count or (given.shapes > shape).any():
            raise ValueError(f"pointing does not describe {count} frames of shape {shape}")
        self._coordinates, self._shape, self._known = given, shape, dict[tuple[int, int], _Fit | None]()
        self.shapes: Array = given.shapes

    def motion(self, reference: int, frames: Array) -> Motion:
        """Return the motion of some frames, with a flow only for distortion. The others have the identity."""
        matrices, failures = np.tile(np.eye(3), (len(self.shapes), 1, 1)), {}
        model, distorted = "translation", []
        for frame in frames[frames != reference].tolist():
            if (frame, reference) not in self._known:
                self._known[frame, reference] = self._fit(frame, reference)
            if (fit := self._known[frame, reference]) is None:
                failures[frame] = _UNKNOWN
                continue
            matrices[frame], model = fit.matrix, richest(model, fit.model)
            if fit.distorted:
                distorted.append(frame)
        motion = Motion(matrices, model=model, failures=failures)
        return self._with_distortion(motion, reference, distorted) if distorted else motion

    def _fit(self, frame: int, reference: int) -> _Fit | None:
        """Return None if the coordinates leave most of a frame unknown, or zoom it out of all proportion."""
        points = node_points((_SAMPLES, _SAMPLES), 1) / (_SAMPLES - 1) * (self.shapes[frame] - 1)
        reached = self._coordinates.carry(points, frame, reference)
        if (known := (np.abs(reached) < FURTHEST / 2).all(axis=1)).sum() < 2 * _SAMPLES:
            return None
        points, reached = points[known], reached[known]
        fitted = _homography(points, reached, self._shape)
        stretches = np.linalg.svd(Motion(fitted[None]).jacobians(points[:1])[0, 0], compute_uv=False)
        if not 1 / MOST_ZOOM < stretches[1] <= stretches[0] < MOST_ZOOM:
            return None
        for model in GENERATORS:
            matrix = nearest_in_frame(fitted[None], model, self._shape)[0]
            if np.abs(transform(matrix, points) - reached).max() < _EXACT:
                return _Fit(matrix, model, distorted=False)
        return _Fit(fitted, "homography", distorted=True)

    def _with_distortion(self, motion: Motion, reference: int, frames: list[int]) -> Motion:
        spacing = max(max(self._shape) // _NODES, _CLOSEST)
        shape = node_shape(self._shape, spacing)
        points = node_points(shape, spacing)
        nodes = np.zeros((len(motion), 2, *shape), np.float32)
        for frame in frames:
            left = self._coordinates.carry(points, frame, reference) - transform(motion.matrices[frame], points)
            nodes[frame] = np.nan_to_num(left).T.reshape(2, *shape)
        return replace(motion, nodes=nodes, spacing=spacing, model="dense")


def _homography(points: Array, reached: Array, shape: Shape) -> Array:
    """Return the matrix that takes some (row, col) points to others, by linear least squares."""
    before = centring(shape)
    after = before.copy()
    after[:2, 2] -= transform(before, reached).mean(axis=0)[::-1]
    (y, x), (v, u) = transform(before, points).T, transform(after, reached).T
    one, zero = np.ones(len(x)), np.zeros(len(x))
    terms = np.hstack([[x, y, one, zero, zero, zero, -u * x, -u * y], [zero, zero, zero, x, y, one, -v * x, -v * y]])
    matrix = np.linalg.inv(after) @ np.append(np.linalg.lstsq(terms.T, np.r_[u, v])[0], 1).reshape(3, 3) @ before
    return np.asarray(matrix / matrix[2, 2])


def overlaps(matrices: Array, shape: Shape) -> Array:
    """Return the share of each frame that lies within the reference."""
    reached = transform(matrices, (node_points((_PROBES, _PROBES), 1) + 0.5) / _PROBES * shape)
    return np.asarray(((reached >= 0) & (reached < shape)).all(axis=2).mean(axis=1))
