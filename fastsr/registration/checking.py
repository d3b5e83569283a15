"""Checking the coordinates of some frames against the pixels of one other, on thumbnails."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastsr.core.arrays import Array, Shape
from fastsr.core.grid import corners, transform
from fastsr.kernels.alignment import GAIN, OFFSET
from fastsr.model.motion import Motion
from fastsr.model.motion.models import plausible
from fastsr.registration.corrections import PROOF, followed_by, proven
from fastsr.registration.correlation import agreement, significance
from fastsr.registration.direct import Registered
from fastsr.registration.gauss_newton import Equations, first_camera, gather
from fastsr.registration.matches import FOREIGN, SIGNIFICANT, judging
from fastsr.registration.photometry import relit
from fastsr.registration.pyramid import Level, Pyramid

ONE_SOURCE = 0.25
"""Frame pixels by which aliasing can displace a single source. The errors of several average out."""

_WRONG = 0.15  # how much better a frame must agree elsewhere for its coordinates to be no start
_BIAS = 0.05  # of a thumbnail's pixel: what aliasing does to a shift
_GAIN_BIAS = 0.12  # what it does to a gain, at most
_GOOD_GAIN = 0.02  # the standard error up to which a gain counts as well measured
_ALIKE = np.pi  # samples of a thumbnail that share their noise: 4 pi times its blur's variance
_FEW = 20  # samples, below which an overlap tells nothing
_STEPS = 8  # of Gauss-Newton


class Checked(NamedTuple):
    """One entry for each frame."""

    corrections: Array
    """The matrices that follow those of the coordinates; the identity unless another is proven."""
    models: Array
    """The name of each correction's model."""
    errors: Array
    """The standard error of a shift from the pixels, in frame pixels."""
    lighting: Array
    """The gain and the offset."""
    telling: Array
    """Whether the gain can be measured well."""
    shown: Array
    """Whether the frame shows the scene at its corrected place."""

    @property
    def moved(self) -> Array:
        """Whether the coordinates were disproved."""
        return np.asarray((self.corrections != np.eye(3)).any(axis=(1, 2)))


def check(pyramid: Pyramid, frames: Array, stated: Motion, found: Registered, model: str) -> Checked:
    """Correct the `stated` motion of some frames, from there or from where their pixels alone were `found` to lie."""
    parts = [_check(pyramid, batch, stated.select(batch), found, model) for batch in pyramid.batches(frames)]
    none = np.zeros(0, bool)
    empty = Checked(np.zeros((0, 3, 3)), np.zeros(0, str), np.zeros(0), np.zeros((0, 2)), none, none)
    return Checked(*map(np.concatenate, zip(empty, *parts, strict=True)))


def _check(pyramid: Pyramid, frames: Array, stated: Motion, found: Registered, model: str) -> Checked:
    levels, shape, seen = pyramid.levels(frames), pyramid.burst.shape, found.motion.matrices[frames]
    levels = [levels[0].flattened(pyramid.sources), *levels[1:]] if pyramid.sources else levels
    scores = agreement(judging(levels), stated.matrices)
    wrong = ~found.motion.failed(frames) & (agreement(judging(levels), seen) > scores + _WRONG)
    wrong &= significance(levels[0], seen)[0] > SIGNIFICANT
    start = np.where(wrong[:, None, None], seen @ np.linalg.inv(stated.matrices), np.eye(3))
    moving = wrong | (scores > FOREIGN) | bool(pyramid.sources)
    equations, fitted, lighting = _fit(levels[0], stated, start, moving, model, shape)

    # Slopes that are only the reference's noise seem to hold a frame, and hold it anywhere.
    real = _real_slopes(levels[0], followed_by(stated, equations.matrices)) / lighting[:, 0]
    variances = _ALIKE * equations.variances / np.clip(real, 1e-3, 1) ** 2
    floor = max(_BIAS * pyramid.factor, ONE_SOURCE)  # a reconstruction measures what is smaller
    moved = wrong | proven(equations.matrices, fitted, equations, variances, floor)
    corrections = np.where(moved[:, None, None], equations.matrices, np.eye(3))
    errors = np.sqrt(variances / (equations.steepness + 1e-30))
    shown = agreement(judging(levels), corrections @ stated.matrices) > FOREIGN
    models = np.where(moved, fitted, "translation")
    return Checked(corrections, models, errors, *_lighting(pyramid, frames, equations, lighting, shown), shown)


def _real_slopes(level: Level, motion: Motion) -> Array:
    """Return how much of the reference's slopes each view has too: its gain, less the share of the noise."""
    sampler = level.sampler(motion)
    (values, weights), expected = level.seen(sampler), sampler.sample(level.reference.values[0], np.nan)[:, 0]
    expected = expected if weights is None else np.where(weights > 0.5, expected, np.nan)
    shared, own = np.zeros((2, len(values)))
    for axis in (1, 2):
        slopes = np.nan_to_num(np.diff(expected, axis=axis))
        shared += (slopes * np.diff(values[:, 0], axis=axis)).sum(axis=(1, 2))
        own += np.square(slopes).sum(axis=(1, 2))
    return np.asarray(shared / (own + 1e-30))


def _fit(
    level: Level, stated: Motion, start: Array, moving: Array, model: str, shape: Shape
) -> tuple[Equations, str, Array]:
    """Return the equations at the best corrections of the views that may move, their model, and the lighting."""
    camera, corrections = first_camera(level.lighting), start
    fitted, points = "translation" if model == "auto" else model, corners(shape)
    for step in range(_STEPS):
        sampler = level.sampler(followed_by(stated, corrections))
        products = gather(level.scene, sampler, level.seen(sampler), camera, shape)
        equations = Equations(products, corrections, shape)
        voting = moving & (equations.counts > _FEW)
        # Until a shift has settled, its error would pass for a richer model. A start may need one at once.
        if model == "auto" and voting.any() and (step > 1 or np.ptp(transform(start, points) - points, 1).max() > 1):
            fitted = Equations(products[voting], corrections[voting], shape).simplest_model(PROOF)
        stepped, change, _ = equations.solve(fitted)
        corrections = np.where((voting & plausible(stepped, shape))[:, None, None], stepped, corrections)
        camera[:, :2] = relit(camera[:, :2], change)
        camera[:, 2] = equations.limits
    return replace(equations, matrices=corrections), fitted, camera[:, :2]


def _lighting(
    pyramid: Pyramid, frames: Array, equations: Equations, fitted: Array, shown: Array
) -> tuple[Array, Array]:
    """Return the gains and offsets, and which frames are `telling`. A gain is the exposure time's unless disproved."""
    levels, counts = pyramid.burst.levels, np.maximum(equations.counts, 1e-6)
    # The term of the gain is the reference's value.
    expected, mean = pyramid.gains(frames), equations.products[:, GAIN, OFFSET] / counts
    contrast = np.maximum(equations.products[:, GAIN, GAIN] - counts * mean**2, 1e-12)
    errors, touching = np.sqrt(equations.variances / contrast), counts > _FEW
    disproved = np.square(fitted[:, 0] - expected) > 2 * PROOF * _ALIKE * errors**2 + np.square(_GAIN_BIAS * expected)
    gains = np.where(shown & touching & disproved, fitted[:, 0], expected)
    telling = shown & touching & (errors < _GOOD_GAIN * gains)
    # Without an overlap, all that is known is that no light gives zero.
    assumed = (gains - 1) * levels.centre / levels.unit
    offsets = np.where(touching, fitted[:, 1] + (fitted[:, 0] - gains) * mean, assumed)
    return np.column_stack([gains, offsets]), telling
