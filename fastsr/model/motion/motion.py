"""The motion of a burst: a matrix for each frame, and optionally a flow on top of it."""

import os
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import ArrayLike

from fastsr.core.arrays import Array, Shape, finite
from fastsr.core.grid import affine, corners, resizing, transform
from fastsr.model.motion import storage
from fastsr.model.motion.models import corner_depths

FURTHEST = 1e7
"""Frame pixels by which a frame may move: far more than a frame spans, and far less than kernels can count."""
MOST_ZOOM = 64
"""The blur of a frame grows with its zoom, as it does with the scale, which has this limit too."""


def node_shape(frame_shape: Shape, spacing: int) -> Shape:
    """Return the shape of the grid of nodes that covers a frame."""
    return max(-(-(frame_shape[0] - 1) // spacing), 1) + 1, max(-(-(frame_shape[1] - 1) // spacing), 1) + 1


def node_points(shape: Shape, spacing: int) -> Array:
    """Return where the nodes of a grid of some shape lie, as (n, 2) in (row, col)."""
    return np.asarray(np.indices(shape, float).reshape(2, -1).T * spacing)


@dataclass(frozen=True, eq=False)
class Motion:
    """Where each point of each frame lies in the reference, in frame pixels.

    Make one with `from_matrices`, `from_shifts`, `from_flow`, `load` or `fastsr.register`.

    Attributes
    ----------
    matrices : (K, 3, 3) ndarray
        They act on ``(x, y, 1)``, as in OpenCV and ``skimage.transform``.
    nodes : (K, 2, rows, cols) ndarray or None
        For dense motion, the ``(row, col)`` displacement that is added after the matrix, at every `spacing`-th
        pixel of the frame and bilinear in between. `flow` gives the whole displacement of every pixel.
    spacing : int
        Frame pixels between two nodes.
    model : str
        The model that was fitted, or ``"given"``.
    failures : dict of int to str
        The frames that could not be registered, with the reason. Reconstruction leaves them out.

    Examples
    --------
    >>> Motion.from_shifts([(0, 0), (0.5, 2)]).matrices[1]
    array([[1. , 0. , 2. ],
           [0. , 1. , 0.5],
           [0. , 0. , 1. ]])
    """

    matrices: Array
    nodes: Array | None = None
    spacing: int = 1
    model: str = "given"
    failures: dict[int, str] = field(default_factory=dict)

    @classmethod
    def from_matrices(cls, matrices: ArrayLike) -> "Motion":
        """Make motion from (K, 3, 3) or affine (K, 2, 3) matrices that take ``(x, y, 1)`` to the reference."""
        array = finite(matrices, "motion matrices")
        if array.ndim != 3 or array.shape[1:] not in ((3, 3), (2, 3)) or not len(array):
            raise ValueError(f"motion matrices must have shape (K, 3, 3) or (K, 2, 3), not {array.shape}")
        if array.shape[1] == 2:
            array = np.concatenate([array, np.broadcast_to([0.0, 0.0, 1.0], (len(array), 1, 3))], axis=1)
        with np.errstate(all="ignore"):
            array = array / array[:, 2:, 2:]
            regular = np.abs(np.linalg.det(array)) > 1e-9
        if not (regular := regular & np.isfinite(array).all(axis=(1, 2))).all():
            raise ValueError(f"the motion matrix of frame {np.argmin(regular)} is singular")
        return cls(array)

    @classmethod
    def from_shifts(cls, shifts: ArrayLike) -> "Motion":
        """Make motion from the (K, 2) ``(row, col)`` shifts that take each frame to the reference."""
        array = finite(shifts, "shifts")
        if array.ndim != 2 or array.shape[1] != 2 or not len(array):
            raise ValueError(f"shifts must have shape (K, 2), not {array.shape}")
        return cls(affine(shift=array))

    @classmethod
    def from_flow(cls, flow: ArrayLike) -> "Motion":
        """Make motion from the ``(row, col)`` displacement that takes each pixel to the reference.

        Parameters
        ----------
        flow : (K, 2, rows, cols) or (K, rows, cols, 2) array_like
            The first is a stack of what ``skimage.registration`` returns. OpenCV's is in ``(x, y)``, so pass
            ``flow[..., ::-1]``.
        """
        array = finite(flow, "flow", np.float32)
        if array.ndim != 4 or 2 not in (array.shape[1], array.shape[3]) or not array.size:
            raise ValueError(f"flow must have shape (K, 2, rows, cols) or (K, rows, cols, 2), not {array.shape}")
        if array.shape[1] != 2:
            array = np.ascontiguousarray(np.moveaxis(array, 3, 1))
        # The matrices take the bulk of the motion, which keeps the reach of the rest small.
        shifts = np.rint(array.mean(axis=(2, 3), keepdims=True))
        return cls(affine(shift=shifts[:, :, 0, 0]), array - shifts)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Motion":
        """Read a file of `save`. One that is damaged, or from a later version of the format, raises a ValueError."""
        return cls(**storage.load(path))

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write an npz archive, whole or not at all. An existing file is replaced only with `overwrite`."""
        storage.save(path, self.matrices, self.nodes, self.spacing, self.model, self.failures, overwrite=overwrite)

    @property
    def dense(self) -> bool:
        """Whether there is a flow on top of the matrices."""
        return self.nodes is not None

    def flow_reach(self, frames: Array, windows: Array | None = None) -> Array:
        """Return the furthest that the flow takes a point from where its matrix does, as (frame, window).

        `windows` are (frame, window, 2, 2), a first and a last ``(row, col)`` each; by default the whole frame.
        """
        windows = np.tile([[0.0], [FURTHEST]], (len(frames), 1, 1, 2)) if windows is None else windows
        reach = np.zeros(windows.shape[:2])
        if self.nodes is not None:
            limits = np.clip(windows // self.spacing, 0, np.subtract(self.nodes.shape[2:], 1)).astype(int)
            for index in np.ndindex(reach.shape):
                (top, left), (bottom, right) = limits[index]
                part = self.nodes[frames[index[0]], :, top : bottom + 2, left : right + 2]
                reach[index] = max(part.max(), -part.min())
        return reach

    def __len__(self) -> int:
        return len(self.matrices)

    def failed(self, frames: Array) -> Array:
        """Return which of the frames with the given indices are among the `failures`."""
        return np.isin(frames, list(self.failures))

    def select(self, frames: Array | list[int] | slice) -> "Motion":
        """Return the motion of some frames, with their `failures` numbered anew.

        Parameters
        ----------
        frames : indices, booleans or a slice
            What would select them from a stack.
        """
        numbers = np.arange(len(self))[frames].tolist() if self.failures else []
        failures = {new: self.failures[old] for new, old in enumerate(numbers) if old in self.failures}
        nodes = None if self.nodes is None else self.nodes[frames]
        return replace(self, matrices=self.matrices[frames], nodes=nodes, failures=failures)

    def resized(self, frame_shape: Shape, shape: Shape) -> "Motion":
        """Return the motion that frames of one shape have once they are resized to another."""
        if shape == frame_shape:
            return self
        factors = np.divide(shape, frame_shape)
        matrices = resizing(factors) @ self.matrices @ resizing(1 / factors)
        motion = replace(self, matrices=matrices / matrices[:, 2:, 2:])
        if self.nodes is None:
            return motion
        spacing = max(round(self.spacing * factors.mean()), 1)
        places = transform(resizing(1 / factors), node_points(layout := node_shape(shape, spacing), spacing))
        flow = np.moveaxis((self.apply(places) - transform(self.matrices, places)) * factors, 2, 1)
        return replace(motion, nodes=np.array(flow.reshape(-1, 2, *layout), np.float32, order="C"), spacing=spacing)

    def flow(self, frame_shape: Shape) -> Array:
        """Return the (K, 2, rows, cols) displacement that takes each pixel to the reference, in ``(row, col)``."""
        points = node_points(frame_shape, 1)
        return np.asarray(np.moveaxis(self.apply(points) - points, 2, 1).reshape(len(self), 2, *frame_shape))

    def apply(self, points: ArrayLike) -> Array:
        """Take points of each frame to the reference.

        Parameters
        ----------
        points : (n, 2) or (K, n, 2) array_like
            In ``(row, col)``: the same for all frames, or those of each.

        Returns
        -------
        (K, n, 2) ndarray
        """
        points = np.asarray(points)
        mapped = transform(self.matrices, points)
        if self.nodes is not None:
            from scipy.ndimage import map_coordinates

            for frame, places in enumerate(np.broadcast_to(points, mapped.shape) / self.spacing):
                for axis, plane in enumerate(self.nodes[frame]):
                    mapped[frame, :, axis] += map_coordinates(plane, places.T, order=1, mode="nearest")
        return mapped

    def jacobians(self, points: Array) -> Array:
        """Return the (K, n, 2, 2) matrices that take a small (row, col) step at each point to the reference."""
        steps = [
            transform(self.matrices, points + step) - transform(self.matrices, points - step) for step in np.eye(2) / 2
        ]
        return np.stack(steps, axis=-1)

    def check(self, frame_shape: Shape, count: int | None = None) -> None:
        """Raise a ValueError unless this can be the motion of `count` frames of the given shape."""
        if count is not None and count != len(self):
            raise ValueError(f"the motion describes {len(self)} frames, but there are {count}")
        if self.nodes is not None and self.nodes.shape != (len(self), 2, *node_shape(frame_shape, self.spacing)):
            raise ValueError(f"the flow of shape {self.nodes.shape} does not fit frames of shape {frame_shape}")
        if not (ahead := (corner_depths(self.matrices, frame_shape) > 0).all(axis=1)).all():
            raise ValueError(f"the motion matrix of frame {np.argmin(ahead)} sends part of the frame to infinity")
        distances = np.abs(transform(self.matrices, corners(frame_shape))).max(axis=(1, 2))
        if not (near := distances + self.flow_reach(np.arange(len(self)))[:, 0] < FURTHEST).all():
            raise ValueError(f"the motion takes frame {np.argmin(near)} more than {FURTHEST:g} pixels away")
        stretches = np.linalg.svd(self.jacobians(np.array([frame_shape]) / 2)[:, 0], compute_uv=False)
        if not (sane := (stretches[:, 0] < MOST_ZOOM) & (stretches[:, 1] > 1 / MOST_ZOOM)).all():
            raise ValueError(f"the motion zooms frame {np.argmin(sane)} by more than {MOST_ZOOM} times")
