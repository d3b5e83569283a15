"""Offsets that stay with the sensor's pixels, rows and columns while the scene moves, as in thermal cameras.

The mean residual of a pixel over the frames is its offset, less the share that the image has taken up. Of a wave with
the frequency f, that share is ``|mean(exp(i f . shift))|**2`` over the frames' shifts: all of a slow one, and little of
the rest. Dividing by what is left makes a few passes enough.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from fastsr.core.arrays import Array
from fastsr.core.grid import Box, Grid, transform
from fastsr.estimation.measurement import Measurement, measure
from fastsr.estimation.scene import scene_for_priors
from fastsr.estimation.stepping import rough_solver
from fastsr.losses import Squared
from fastsr.model.burst import Burst
from fastsr.model.camera import Camera
from fastsr.model.lighting import Lighting
from fastsr.priors import HuberBlend, Prior
from fastsr.registration.alignment import align
from fastsr.request import Request
from fastsr.solve.basis import Basis
from fastsr.solve.estimate import Estimate
from fastsr.solve.interpolation import first_image
from fastsr.solve.objective import Objective
from fastsr.solve.refinement import compare, refined_matrices
from fastsr.solve.region import Patches, Region
from fastsr.solve.residuals import plain_residuals
from fastsr.solve.weights import fold_frames
from fastsr.solvers.minimize import minimize

_SCALE = 2  # enough to explain most of the aliasing, which would otherwise pass for a pattern
_ALIGNMENTS, _PASSES = 2, 4  # a strong pattern pulls the motion towards zero, so frames are aligned again without it
_SOLVER = rough_solver(4)
_DAMPING = 0.02  # of a step; it keeps the slowest waves from overshooting at the frame's border
_SLOWEST = 0.025  # the share of a wave below which what the image leaves of it is as likely an error of the image
_FAINTEST = 1e-3  # of the variance of a mean residual: the least power that a pattern is taken to have
_WILD = 4.0  # standard deviations at which residuals are cut off
_PLANES = 100  # of a frame's size, that the solver and the transforms hold at once


def align_and_measure(burst: Burst, request: Request, call: Callable[..., Any]) -> tuple[Burst, Request, Measurement]:
    """Align and measure the frames; and again without the sensor's pattern, if they turn out to have one."""

    def measured(burst: Burst) -> tuple[Request, Measurement]:
        settled = (alignment := call(align, burst, request)).settle(request)
        return settled, call(measure, burst, alignment, settled)

    settled, measurement = measured(burst)
    if request.pattern is True and measurement.patterned and _fits_in_memory(burst, request):
        cleaner = burst.less(call(find_pattern, burst, measurement, settled))
        again, remeasured = measured(cleaner)
        # Errors that the model does not know can pass for a pattern, and then taking it off makes the frames noisier.
        if remeasured.camera.sigma < measurement.camera.sigma:
            return cleaner, again, remeasured
    return burst, settled, measurement


def _fits_in_memory(burst: Burst, request: Request) -> bool:
    """Return whether a pattern can be estimated: that takes whole frames."""
    return bool(np.prod(burst.shape, dtype=float) * burst.planes * burst.dtype.itemsize * _PLANES <= 2 * request.memory)


def find_pattern(burst: Burst, measurement: Measurement, request: Request) -> Array:
    """Return the normalised (channel, row, col) offsets, by turns with a rough image and the motion."""
    grid, statistics = Grid.of(burst.shape, _SCALE, request.grid.box), measurement.statistics
    patches, basis = Patches.of(Box((0, 0), grid.image_shape)), Basis(statistics.colours)
    pattern, camera = np.zeros((burst.channels, *burst.shape), burst.dtype), measurement.camera
    for _ in range(_ALIGNMENTS):
        camera, image = _aligned(burst.less(pattern), camera, request), None
        for _ in range(_PASSES):
            region = Region(burst.less(pattern), grid, patches, camera, request.memory)
            image = first_image(region, camera, camera.frames) if image is None else image
            prior = HuberBlend().guessed(scene_for_priors(burst, grid, camera, statistics))
            estimate = _solved(Estimate.of(region, camera, basis, image, interpolated=False), prior)
            means, noise = _mean_residuals(estimate)
            pattern, image = _improved(pattern, means, noise, camera), estimate.image()
            if isinstance(request.motion, str) and not camera.motion.dense:
                cleaner = Region(burst.less(pattern), grid, patches, camera, request.memory)
                camera = refined_matrices(compare(replace(estimate, region=cleaner)), camera.motion.model, 0.0)
            sigmas = np.full(burst.count, max(noise, statistics.noise_floor))
            camera = replace(camera, noise=replace(camera.noise, sigmas=sigmas))
    return pattern


def _aligned(burst: Burst, camera: Camera, request: Request) -> Camera:
    alignment = align(burst, request)
    lighting = Lighting(camera.lighting.gains, camera.lighting.offsets)
    plain = replace(camera, psfs=camera.psfs[:1] * burst.count, lighting=lighting, sharpening=None)
    return replace(plain, motion=alignment.motion, frames=alignment.frames, reference=alignment.reference)


def _solved(estimate: Estimate, prior: Prior) -> Estimate:
    problem = Objective(estimate, fold_frames(estimate, Squared()).folds, prior).problem()
    return estimate.solved(minimize(problem, estimate.variable, _SOLVER).x)


def _mean_residuals(estimate: Estimate) -> tuple[Array, float]:
    """Return each pixel's mean residual over the frames, and the noise that is left around those means."""
    burst, limit = estimate.burst, _WILD * estimate.camera.sigma
    totals = np.zeros((3, burst.channels, *burst.shape), burst.dtype)
    for scene, group in zip(estimate.scenes(), estimate.groups, strict=True):
        for batch in estimate.region.batches(group.frames):
            for origin, residuals in zip(batch.origins, plain_residuals(estimate, scene, batch), strict=True):
                window, tamed = Box(origin, residuals.shape[1:]).slices(), np.nan_to_num(residuals).clip(-limit, limit)
                totals[:, :, *window] += np.isfinite(residuals), tamed, np.square(tamed)
    counts, sums, squares = totals
    means = sums / np.maximum(counts, 1)
    variance = (squares - sums * means).sum(dtype=float) / max(np.maximum(counts - 1, 0).sum(dtype=float), 1)
    return means, float(np.sqrt(max(variance, 1e-12)))


def _improved(pattern: Array, means: Array, noise: float, camera: Camera) -> Array:
    """Take a step to the likeliest pattern, if those of pixels, of rows and of columns are each white."""
    from scipy.fft import irfft2, rfft2

    shape, centre = pattern.shape[1:], np.array([pattern.shape[1:]]) / 2
    shifts = transform(camera.motion.matrices[camera.frames], centre)[:, 0] - centre
    down, right = (
        np.exp(2j * np.pi * np.outer(frequencies, shifts[:, axis]))
        for axis, frequencies in enumerate((np.fft.fftfreq(shape[0]), np.fft.rfftfreq(shape[1])))
    )
    # A matrix product of this size would start the threads of BLAS.
    left = 1 - np.square(np.abs(np.einsum("ik,jk->ij", down, right) / len(shifts)))
    known, change = (rfft2(each, norm="ortho") for each in (pattern, means))
    seen, variance = np.square(np.abs(change + left * known)), noise**2 / len(shifts)
    damping = np.empty_like(left)
    for part in np.s_[:, :], np.s_[0, :], np.s_[:, 0]:
        power = np.mean(seen[:, *part] - variance * left[part]) / (np.mean(np.square(left[part])) + 1e-12)
        damping[part] = variance / max(power, _FAINTEST * variance) + _SLOWEST
    step = irfft2((change - damping * known) / (left + damping + _DAMPING), shape, norm="ortho")
    return np.asarray(pattern + step, pattern.dtype)
