"""The decision between matrices and a flow: cheap signs in the residuals first, and then a trial."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastsr.core.arrays import Array
from fastsr.estimation.misfit import sampling_step
from fastsr.estimation.noise import ModelError
from fastsr.model.burst import Burst
from fastsr.model.camera import Camera
from fastsr.registration.alignment import Alignment
from fastsr.registration.dense import Thumbnails, register_dense
from fastsr.registration.flow_choice import needed_spacing
from fastsr.registration.flow_pairs import SMOOTH
from fastsr.registration.pyramid import Pyramid
from fastsr.solve.refinement import Comparisons

_BLOCK = 6  # frame pixels a side
_LEAST_DRIFT = 0.012  # frame pixels; a displacement below this costs the image nothing
_SIGNIFICANT = 3  # standard deviations
_MIMICKED = 0.38  # of the model's error: so much of it looks like a displacement, whatever its cause
_ALIASING = 0.03  # frame pixels: the displacement that explains what a sound model leaves at edges
_ASTRAY = 5  # times the usual energy of the residuals of a block
_FEW = 0.005  # of the blocks


class Warping(NamedTuple):
    """Signs that no matrix describes the motion. Aliasing and outliers can give them too."""

    drifting: bool = False
    """Whether neighbouring blocks of samples agree on a displacement, as under a warp of a fraction of a pixel."""
    astray: bool = False
    """Whether some blocks fit far worse than the rest, as those of things that have moved further."""


def with_flow(burst: Burst, alignment: Alignment, camera: Camera, signs: Warping, memory: float) -> Camera | None:
    """Return the camera with a flow on top of its matrices, or None if it needs none."""
    if not any(signs):
        return None
    pyramid = Pyramid(burst, alignment.reference, alignment.thumbnail, memory)
    thumbnails = Thumbnails(pyramid, camera.frames, camera.motion, camera.lighting.table)
    spacing = needed_spacing(thumbnails, drifting=signs.drifting)
    if signs.drifting and thumbnails.step > 1:  # such thumbnails cannot show a slight warp, and so cannot rule it out
        spacing = spacing or SMOOTH
    return replace(camera, motion=register_dense(thumbnails, spacing)) if spacing else None


def signs_of_warping(seen: Comparisons, model_error: ModelError) -> Warping:
    """Look for a drift, and for blocks that are astray, in a sample of the residuals."""
    agreement, chance, strength, astray, blocks = 0.0, 0.0, 1e-30, 0, 0
    scale, sigmas = seen.estimate.scale, seen.estimate.camera.noise.sigmas
    for scene, batch, sampler, table in seen:
        step = sampling_step(batch)
        sparse, side = sampler.every(step), _BLOCK // step
        columns = np.column_stack([table[:, :3], sigmas[batch.frames]]).astype(scene.dtype)
        gains, offsets, tolerances, noise = columns.T[..., None, None, None]
        residuals = batch.views.values[..., ::step, ::step] - offsets - sparse.sample(scene[0], np.nan) * gains
        usable = np.isfinite(residuals)
        if batch.views.weights is not None:
            usable &= batch.views.weights[:, None, ::step, ::step] > 0
        residuals[~usable] = 0
        slopes = np.stack([sparse.sample(scene[1 + axis]) * (gains * float(scale[axis])) for axis in range(2)])
        squares, steepness = np.square(residuals), np.square(slopes).sum(axis=0)

        tolerances = tolerances**2 + steepness
        trusted = slopes * (np.square(tolerances / (tolerances + squares)) / np.sqrt(tolerances) * usable)
        products = _neighbours(_blocks(trusted * residuals, side)).sum(axis=0, dtype=float)
        agreement, chance = agreement + products.sum(), chance + np.square(products).sum()
        strength += _neighbours(_blocks(trusted * slopes, side)).sum(dtype=float)

        energies = _blocks(squares, side) / _blocks(noise**2 + _ALIASING**2 * steepness, side)
        if (energies > 0).any():
            poor = energies > _ASTRAY * max(np.median(energies[energies > 0]), 1)
            astray += int(np.count_nonzero(_neighbours(poor)))
            blocks += int(np.count_nonzero(energies))
    least = max(_LEAST_DRIFT, _MIMICKED * model_error.displacement)
    drifting = agreement > max(least**2 * strength, _SIGNIFICANT * chance**0.5)
    return Warping(bool(drifting), astray > _FEW * blocks)


def _blocks(values: Array, side: int) -> Array:
    """Sum (..., channel, row, col) values over the channels and over square blocks."""
    rows, columns = (size // side * side for size in values.shape[-2:])
    strips = np.asarray(sum(values[..., first:rows:side, :columns] for first in range(side)))
    return np.asarray(np.asarray(sum(strips[..., first::side] for first in range(side))).sum(axis=-3))


def _neighbours(blocks: Array) -> Array:
    """Add up the products of diagonal neighbours, which seldom lie along one straight edge."""
    return np.asarray(blocks[..., 1:, 1:] * blocks[..., :-1, :-1] + blocks[..., 1:, :-1] * blocks[..., :-1, 1:])
