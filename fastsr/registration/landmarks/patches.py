"""Locating the frame's landmarks precisely in the reference, once the motion is roughly known.

Aliasing and noise move a corner by tenths of a pixel, differently in each frame. Aligning the patch around it is
several times as precise, and also serves the landmarks whose descriptors found no partner.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from fastsr.registration.landmarks.detection import Landmarks
from fastsr.registration.landmarks.fitting import mapped
from fastsr.registration.landmarks.pyramid import STEP, Pyramid, standardised

_SIDE = 9  # pixels of a patch's level
_MOST_PATCHES = 300
_WINDOW = np.add.outer(1j * np.arange(_SIDE), np.arange(_SIDE)).ravel() - (1 + 1j) * (_SIDE // 2)
_LEAST_CORRELATION = 0.85
_LONGEST_STEP = 1.5  # pixels of the patch
_LEAST_MISMATCH = 0.002  # one less the correlation; added to each, so that no patch outweighs all the others


@dataclass(frozen=True, eq=False)
class Located:
    """Where the patches that lie in both images were found, and which of them can be trusted."""

    source: NDArray[np.complex128]
    target: NDArray[np.complex128]
    weights: NDArray[np.float64]
    contrasts: NDArray[np.float64]
    found: NDArray[np.bool_]


class Patches:
    """The surroundings of a frame's landmarks, to be sought in the reference near where `matrix` puts them."""

    def __init__(self, frame: Landmarks, reference: Pyramid, matrix: NDArray[np.float64]) -> None:
        # Compare the levels that show the scene equally blurred.
        centres = mapped(matrix, frame.points)
        zoom = float(np.median(abs(mapped(matrix, frame.points + 1) - centres)))
        levels = frame.levels + round(np.log(max(zoom, 1e-3)) / np.log(STEP))
        shared = np.flatnonzero((levels >= 0) & (levels < len(reference.shapes)))
        shared = shared[np.isfinite(reference.sample(levels[shared], centres[shared, None])[:, 0])]
        shared = shared[:: len(shared) // _MOST_PATCHES + 1]

        spacing = STEP ** frame.levels[shared]
        points = (np.round(frame.points[shared] / spacing)[:, None] + _WINDOW) * spacing[:, None]
        values = frame.pyramid.sample(frame.levels[shared], points)
        whole = np.isfinite(values).all(axis=1)
        self.reference, self.levels, self.contrasts = reference, levels[shared][whole], frame.contrasts[shared][whole]
        self.points, self.spacing, self.values = points[whole], spacing[whole], standardised(values[whole])

        # Slopes that a change of gain or offset could mimic say nothing about position.
        squares = self.values.reshape(-1, _SIDE, _SIDE)
        slopes = np.stack(np.gradient(squares, axis=(2, 1)), axis=1).reshape(-1, 2, _SIDE**2)
        slopes -= slopes.mean(axis=2, keepdims=True)
        slopes -= (slopes @ self.values[..., None]) * self.values[:, None]
        covariance = np.linalg.inv(slopes @ slopes.mT + 1e-5 * np.eye(2))
        self.solver, self.variance = covariance @ slopes, np.trace(covariance, axis1=1, axis2=2)

    def locate(self, matrix: NDArray[np.float64]) -> Located:
        """Take one Gauss-Newton step on the position of each patch, from where `matrix` puts it."""
        seen = self.reference.sample(self.levels, mapped(matrix, self.points))
        inside = np.isfinite(seen).all(axis=1)
        difference = standardised(seen) - self.values
        x, y = np.vecdot(self.solver, difference[:, None]).T
        step, mismatch = x + 1j * y, np.vecdot(difference, difference) / 2
        centres = self.points[:, _SIDE**2 // 2]
        target = mapped(matrix, centres - step * self.spacing)
        weights = 1 / (self.variance * self.spacing**2 * (mismatch + _LEAST_MISMATCH))
        found = (mismatch < 1 - _LEAST_CORRELATION) & (abs(step) < _LONGEST_STEP)
        return Located(centres[inside], target[inside], weights[inside], self.contrasts[inside], found[inside])
