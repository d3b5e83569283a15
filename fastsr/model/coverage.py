"""How well the pixels of the frames cover the output."""

import numpy as np

from fastsr.core.arrays import Array
from fastsr.core.grid import Grid, transform
from fastsr.model.blur import Blur
from fastsr.model.motion import Motion
from fastsr.model.sampler import Sampler

STILL = 0.03
"""Frames whose `phase_spread` is less sample the same points."""

_PLACES = 5  # along each side of the output, at which phases are taken


def phases(motion: Motion, grid: Grid, pitch: float) -> Array:
    """Return where each frame's pixels lie between the reference's, from 0 to 1, as (K, place, 2).

    Pixels of one colour lie `pitch` apart.
    """
    places = grid.box.corner + (np.indices((_PLACES, _PLACES)).reshape(2, -1).T + 0.5) / _PLACES * grid.box.shape - 0.5
    pixels = np.rint(transform(np.linalg.inv(motion.matrices), places) / pitch) * pitch
    return np.asarray((motion.apply(pixels) / pitch + 0.5) % 1)


def phase_coverage(phases: Array, scale: Array) -> float:
    """Return the share of the output pixels within a frame pixel that hold a sample of some frame."""
    cells = np.ceil(scale - 1e-9).astype(int)
    # The first frame is put in the middle of a cell, so that frames which hardly move stay in one.
    indices = np.floor((phases - phases[0]) * cells + 0.5).astype(int) % cells @ (cells[1], 1)
    return float(np.mean(1 + np.count_nonzero(np.diff(np.sort(indices, axis=0), axis=0), axis=0)) / cells.prod())


def phase_spread(phases: Array) -> float:
    """Return the RMS sub-pixel distance of the frames from the first, in frame pixels."""
    return float(np.sqrt(np.mean(np.square((phases - phases[0] + 0.5) % 1 - 0.5).sum(axis=2))))


def density(motion: Motion, grid: Grid) -> Array:
    """Return the samples to an output pixel, averaged over about a frame pixel."""
    counts = np.zeros((1, *grid.image_shape), np.float32)
    bounds = (-0.5, grid.image_shape[0] - 0.5, -0.5, grid.image_shape[1] - 0.5)
    ones = np.ones((1, 1, *grid.frame_shape), np.float32)
    for frames in np.arange(len(motion))[:, None]:
        sampler = Sampler(motion, grid.frame_shape, grid.image_shape, grid.placement, frames=frames, bounds=bounds)
        sampler.fold(ones, counts)
    return np.asarray(Blur.tent(grid.scale, np.float32)(counts)[0])


def covered(motion: Motion, grid: Grid) -> Array:
    """Return which output pixels lie within every frame, by its matrix."""
    inside, bounds = np.ones(grid.image_shape, bool), (-0.5, grid.frame_shape[0] - 0.5, -0.5, grid.frame_shape[1] - 0.5)
    for matrix in np.linalg.inv(grid.placement @ motion.matrices):
        inside &= Sampler(Motion(matrix[None]), grid.image_shape, (2, 2), np.eye(3)).within(bounds)[0]
    return inside
