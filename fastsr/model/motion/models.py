"""The motion models: nested families of 3 by 3 matrices about the centre of the frame, and blocks."""

from dataclasses import dataclass
from numbers import Integral

import numpy as np

from fastsr.core.arrays import Array, Shape
from fastsr.core.grid import affine, corners

_ENTRY = np.eye(9).reshape(3, 3, 3, 3)
_SHIFTS = [_ENTRY[0, 2], _ENTRY[1, 2]]
_TURN, _ZOOM = _ENTRY[1, 0] - _ENTRY[0, 1], _ENTRY[0, 0] + _ENTRY[1, 1]

GENERATORS = {
    "translation": np.array(_SHIFTS),
    "rigid": np.array([*_SHIFTS, _TURN]),
    "similarity": np.array([*_SHIFTS, _TURN, _ZOOM]),
    "affine": _ENTRY.reshape(9, 3, 3)[:6],
    "homography": _ENTRY.reshape(9, 3, 3)[:8],
}
"""From the simplest model on, the directions in which a matrix of each can change."""

_LEAST_DEPTH = 0.3  # that of a frame's nearest corner over that of its furthest
_MOST_AREA = 50.0  # the factor by which a frame's area may grow or shrink
_LARGEST_BLOCK = 1024  # pixels, for the size and the window of `Blocks`


@dataclass(frozen=True)
class Blocks:
    """Give each macroblock of each frame the shift, in whole output pixels, with the least squared error.

    The error is taken against the present estimate of the image, before each round of the solver. The search is
    centred on the frame's overall shift. Shifts are interpolated between the centres of the blocks.

    Parameters
    ----------
    size : int
        The side of a block, in frame pixels.
    window : int
        The search starts with steps of half this many output pixels, rounded up, and halves them down to one.
    """

    size: int = 16
    window: int = 7

    def __post_init__(self) -> None:
        for value, least in ((self.size, 2), (self.window, 1)):
            if not (isinstance(value, Integral) and least <= value <= _LARGEST_BLOCK):
                limits = f"from 2 and from 1, up to {_LARGEST_BLOCK}"
                raise ValueError(f"the size and the window of Blocks must be whole numbers {limits}")


def richest(*models: str) -> str:
    """Return the one of some models that holds all the others."""
    return max(models, key=[*GENERATORS, "dense"].index)


def centring(frame_shape: Shape) -> Array:
    """Return the matrix that takes frame pixels to coordinates about the centre in which the long side spans 2."""
    half = max(frame_shape) / 2
    return affine(1 / half, -(np.array(frame_shape) - 1) / 2 / half)


def nearest(matrices: Array, model: str) -> Array:
    """Return the members of a model that are nearest to (K, 3, 3) matrices in centred coordinates."""
    result = np.asarray(matrices / matrices[:, 2:, 2:])
    if model != "homography":
        result[:, :2, :2] -= result[:, :2, 2:] @ result[:, 2:, :2]
        result[:, 2, :2] = 0
    if model in ("translation", "rigid", "similarity"):
        turn = (result[:, 0, 0] + result[:, 1, 1] + 1j * (result[:, 1, 0] - result[:, 0, 1])) / 2
        turn = {"translation": np.ones_like(turn), "rigid": np.exp(1j * np.angle(turn)), "similarity": turn}[model]
        result[:, 0, 0], result[:, 0, 1], result[:, 1, 0], result[:, 1, 1] = turn.real, -turn.imag, turn.imag, turn.real
    return result


def nearest_in_frame(matrices: Array, model: str, frame_shape: Shape) -> Array:
    """Return the members of a model that are nearest to (K, 3, 3) matrices in frame pixels."""
    centred = centring(frame_shape)
    result = np.linalg.inv(centred) @ nearest(centred @ matrices @ np.linalg.inv(centred), model) @ centred
    return np.asarray(result / result[:, 2:, 2:])


def anchored(matrices: Array, anchors: Array, model: str, frame_shape: Shape) -> Array:
    """Return (K, 3, 3) matrices to the mean position of the frames `anchors`, instead of to their present reference."""
    family = model if model in GENERATORS else "homography"
    middle = nearest_in_frame(matrices[anchors].mean(axis=0)[None], family, frame_shape)
    result = np.linalg.inv(middle) @ matrices
    if len(anchors) == 1:
        result[anchors] = np.eye(3)
    return np.asarray(result / result[:, 2:, 2:])


def corner_depths(matrices: Array, frame_shape: Shape) -> Array:
    """Return the (K, 4) divisors that matrices have at a frame's corners. They are zero at the horizon."""
    return np.asarray(matrices[:, 2, 1::-1] @ corners(frame_shape).T + matrices[:, 2, 2:])


def plausible(matrices: Array, frame_shape: Shape) -> Array:
    """Return which matrices neither mirror the frame, nor crush it, nor tilt it towards the horizon."""
    depths, areas = corner_depths(matrices, frame_shape), np.linalg.det(matrices)
    facing = depths.min(axis=1) > _LEAST_DEPTH * depths.max(axis=1)
    return np.asarray(facing & (areas > 1 / _MOST_AREA) & (areas < _MOST_AREA))
