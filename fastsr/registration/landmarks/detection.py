"""Landmarks: corners at several sizes, each with a direction and a descriptor.

The descriptors follow Brown, Szeliski and Winder, "Multi-Image Matching using Multi-Scale Oriented Patches".
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fastsr.registration.landmarks.corners import find_corners
from fastsr.registration.landmarks.fitting import LandmarkError
from fastsr.registration.landmarks.pyramid import STEP, Pyramid, standardised

_LARGEST_LEVEL = 300_000  # pixels; the corners of finer levels would cost much and add little
_CORNERS_PER_LEVEL = 250


def _rings(*rings: tuple[float, int]) -> NDArray[np.complex128]:
    return np.concatenate([radius * np.exp(2j * np.pi * np.arange(count) / count) for radius, count in rings])


# Where the direction, and the descriptor, are sampled: each ring's radius in pixels of a level, and its points.
_COMPASS = _rings((2, 6), (4, 12))
_PATTERN = _rings((0, 1), (1.5, 6), (3, 10), (4.7, 14), (6.7, 16))


@dataclass(frozen=True, eq=False)
class Landmarks:
    """The landmarks of one image, as found by `detect`. ``len`` gives their number.

    Attributes
    ----------
    points : ndarray of complex, (N,)
        Positions ``x + iy`` in pixels.
    levels : ndarray of int, (N,)
        The pyramid level in which each was found.
    contrasts : ndarray, (N,)
        How far each stands out.
    axes : ndarray of complex, (N,)
        Each points to its landmark's brighter side and is one pixel of its level long.
    descriptors : ndarray, (N, D)
        Unit vectors of the surroundings, sampled along the axes.
    pyramid : Pyramid
        The image, kept for aligning the surroundings of matched landmarks.
    """

    points: NDArray[np.complex128]
    levels: NDArray[np.intp]
    contrasts: NDArray[np.float64]
    axes: NDArray[np.complex128]
    descriptors: NDArray[np.float32]
    pyramid: Pyramid

    def __len__(self) -> int:
        return len(self.points)


def detect(image: ArrayLike, usable: ArrayLike | None = None) -> Landmarks:
    """Find and describe the corners of an image.

    Parameters
    ----------
    image : array_like, (rows, cols)
        A grey image in any units. NaN and infinite pixels are ignored.
    usable : array_like of bool, (rows, cols), optional
        False marks pixels to ignore.

    Returns
    -------
    Landmarks
        There may be none, as in a blank image; it is `match` that reports too few.

    Examples
    --------
    >>> len(detect(np.zeros((64, 64))))
    0
    """
    pyramid = Pyramid.of(*_prepared(image, usable))
    sizes = pyramid.shapes.prod(axis=1)
    searched = np.flatnonzero(sizes <= max(_LARGEST_LEVEL, sizes[-1]))
    found = [find_corners(pyramid.level(int(level)), _CORNERS_PER_LEVEL) for level in searched]
    levels = np.repeat(searched, [len(points) for points, _ in found])
    points, contrasts = (np.concatenate(column) for column in zip(*found, strict=True))
    spacing = STEP**levels
    points = points * spacing
    around = standardised(pyramid.sample(levels, points[:, None] + spacing[:, None] * _COMPASS))
    axes = spacing * np.exp(1j * np.angle(around @ _COMPASS))
    descriptors = standardised(pyramid.sample(levels, points[:, None] + axes[:, None] * _PATTERN))
    return Landmarks(points, levels, contrasts, axes, descriptors, pyramid)


def reflected(landmarks: Landmarks) -> Landmarks:
    """Return the points, axes and descriptors that the image would have if y were negated. The pyramid stays."""
    opposite = abs(_PATTERN[:, None] - _PATTERN.conj()).argmin(axis=1)
    points, axes = landmarks.points.conj(), landmarks.axes.conj()
    return replace(landmarks, points=points, axes=axes, descriptors=landmarks.descriptors[:, opposite])


def _prepared(image: ArrayLike, usable: ArrayLike | None) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """Return the image with zero mean and unit spread, so that float32 serves any units, and where it is known."""
    values = np.asarray(image)
    if values.ndim != 2 or values.dtype.kind not in "biuf":
        raise ValueError(f"image must be a 2-D array of real numbers, not {values.dtype} of shape {values.shape}")
    if min(values.shape) < 2:
        raise LandmarkError(f"too few landmarks: an image of shape {values.shape} can hold none")
    known = np.isfinite(values)
    if usable is not None:
        mask = np.asarray(usable, dtype=np.bool_)
        if mask.shape != values.shape:
            raise ValueError(f"usable must have the image's shape {values.shape}, not {mask.shape}")
        known &= mask
    count = max(np.count_nonzero(known), 1)
    centred = np.where(known, values, np.float64(0))
    np.subtract(centred, centred.sum() / count, out=centred, where=known)
    centred /= np.abs(centred).sum() / count or 1
    return centred.astype(np.float32), known
