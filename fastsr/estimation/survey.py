"""Joint estimation of the image, motion, lighting and noise on a few patches of the output."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastsr.core.arrays import Array
from fastsr.core.grid import transform
from fastsr.estimation.exposures import Exposures, relit_by, smeared_by, smears_of
from fastsr.estimation.misfit import Misfit, misfit_of
from fastsr.estimation.noise import ModelError, measure_noise
from fastsr.estimation.repointing import repointed
from fastsr.estimation.scene import Statistics, scene_for_priors
from fastsr.estimation.stepping import rough_solver
from fastsr.estimation.warping import Warping, signs_of_warping
from fastsr.losses import Robust, Squared
from fastsr.model.camera import Camera
from fastsr.model.fold import Fold
from fastsr.model.noise import Noise
from fastsr.priors import HuberBlend
from fastsr.request import Request
from fastsr.solve.basis import Basis
from fastsr.solve.consensus import judged
from fastsr.solve.estimate import Estimate
from fastsr.solve.flow_trust import nearby
from fastsr.solve.interpolation import first_image
from fastsr.solve.objective import Objective
from fastsr.solve.refinement import Comparisons, compare, refined_flow, refined_matrices
from fastsr.solve.region import Region
from fastsr.solve.weights import fold_frames
from fastsr.solvers.minimize import minimize

_ROUNDS = 6  # two usually do, but large frames were registered on thumbnails and start further off
_SOLVER = rough_solver(3)
_PATIENT = rough_solver(10)  # stars and highlights stand far above the noise, and take longer
_SAMPLES, _FEWER_SAMPLES = 40_000, 10_000  # of the residuals: for the noise, and for that which only steers a round
_SETTLED = 0.06  # frame pixels by which a round may move the frames and leave too little error to pass for warping
_BLUR_SETTLED = 0.1  # frame pixels squared
_GAIN_SETTLED = 0.03  # the logarithm of the ratio of gains


class Survey(NamedTuple):
    """The image of the patches with the refined camera, and what that leaves unexplained."""

    estimate: Estimate
    folds: list[Fold]
    """Those that the image was solved from."""
    model_error: ModelError
    warping: Warping
    """There are no signs of any unless the model was left open."""


def survey(
    region: Region, camera: Camera, statistics: Statistics, request: Request, *, keep_model: bool = False
) -> Survey:
    """Alternate between the image of a region and all of the camera that the request leaves open."""
    estimate, settled = _start(region, camera, statistics, request), False
    if len(camera.frames) == 1:
        return _of_one_frame(estimate, statistics)
    estimated = isinstance(request.motion, str) and request.registration != "landmarks" and not camera.motion.dense
    model = str(request.motion) if estimated else None
    round_ = 0
    while True:
        last, before = settled or round_ == _ROUNDS - 1, estimate.camera
        prior = HuberBlend().guessed(scene_for_priors(region.burst, region.grid, before, statistics))
        estimate = judged(estimate, Robust())
        folds = fold_frames(estimate, Robust()).folds
        objective = Objective(estimate, folds, prior)
        deep = statistics.dark_ground or before.bracketed
        found = minimize(objective.problem(), estimate.variable, _PATIENT if deep else _SOLVER)
        estimate = estimate.solved(found.x, found.last_change()) if found.steps else estimate

        seen, leverage = compare(estimate), objective.leverage()
        scenes = [scene[0] for scene in seen.scenes]
        misfit, exposures = misfit_of(estimate, scenes, _SAMPLES if last else _FEWER_SAMPLES)
        noise, model_error = _noise(misfit, before, leverage, statistics.noise_floor)
        estimate = replace(estimate, camera=replace(before, noise=request.noise or noise))

        # Until the frames have settled once, their errors would pass for a richer model.
        fitted = before.motion.model if model and (keep_model or not round_) else model
        estimate = _refined(replace(seen, estimate=estimate), fitted, leverage, request)
        if not request.lighting:
            estimate = replace(estimate, camera=replace(estimate.camera, lighting=relit_by(before, exposures)))
        if last:
            warping = signs_of_warping(seen, model_error) if model == "auto" else Warping()
            # Stars twinkle and saturate, which is no motion, and a flow has nothing to hold on to between them.
            warping = warping._replace(astray=warping.astray and not statistics.dark_ground)
            return Survey(estimate, folds, model_error, warping)
        estimate = _with_own_blurs(estimate, exposures, request)
        settled = _has_settled(region, before, estimate.camera)
        round_ += 1
        del folds, objective, found, seen, scenes  # to make room for those of the next round


def _of_one_frame(estimate: Estimate, statistics: Statistics) -> Survey:
    """Return the image alone, for there is nothing to refine."""
    prior = HuberBlend().guessed(scene_for_priors(estimate.burst, estimate.region.grid, estimate.camera, statistics))
    folds = fold_frames(estimate, Squared()).folds
    found = minimize(Objective(estimate, folds, prior).problem(), estimate.variable, _SOLVER)
    return Survey(estimate.solved(found.x), folds, ModelError(), Warping())


def _start(region: Region, camera: Camera, statistics: Statistics, request: Request) -> Estimate:
    """Return an interpolation. Blocks are first matched against one frame, since their shifts are not known yet."""
    frames = np.array([camera.reference or camera.frames[0]]) if request.blocks else camera.frames
    image = first_image(region, camera, frames)
    estimate = Estimate.of(region, camera, Basis(statistics.colours), image, interpolated=True)
    return replace(estimate, camera=refined_flow(compare(estimate), request.blocks)) if request.blocks else estimate


def _noise(misfit: Misfit, camera: Camera, leverage: float, floor: float) -> tuple[Noise, ModelError]:
    """Return the noise of all frames. Those that are not used, or far away in time, have the usual one.

    What distant frames add to the residuals is change, which the weights of their samples deal with.
    """
    near = nearby(camera.motion, camera.frames)
    misfit = Misfit(*(each[near] for each in misfit))
    noise, model_error = measure_noise(misfit, (1 - leverage) ** -0.5, floor, camera.sigma)

    def of_all(values: Array) -> Array:
        filled = np.full(len(camera.psfs), np.median(values))
        filled[camera.frames[near]] = values
        return filled

    shares = None if noise.shares is None else of_all(noise.shares)
    return replace(noise, sigmas=of_all(noise.sigmas), shares=shares), model_error


def _with_own_blurs(estimate: Estimate, exposures: Exposures, request: Request) -> Estimate:
    """Return the estimate with the frames in groups of like blur, unless the request says all about them."""
    if request.psfs and (request.noise or len(set(request.psfs)) > 1):
        return estimate
    psfs = smeared_by(estimate.camera, exposures, estimate.scale, given=request.psfs is not None)
    if psfs == estimate.camera.psfs:
        return estimate
    camera = replace(estimate.camera, psfs=psfs)
    return replace(estimate, camera=camera, groups=camera.groups(estimate.burst.shape, estimate.scale))


def _refined(seen: Comparisons, model: str | None, leverage: float, request: Request) -> Estimate:
    """Return the estimate with the matrices and the flow improved, as far as they are open."""
    estimate = seen.estimate
    if model:
        estimate = replace(estimate, camera=refined_matrices(seen, model, leverage))
    if request.correction:
        estimate = replace(estimate, camera=repointed(seen, request.correction, leverage))
    if isinstance(request.motion, str) and estimate.camera.motion.dense:
        estimate = replace(estimate, camera=refined_flow(replace(seen, estimate=estimate), request.blocks))
    return estimate


def _has_settled(region: Region, before: Camera, after: Camera) -> bool:
    """Return whether a round has hardly changed the motion, the blurs and the gains."""
    reblurring = np.abs(smears_of(after) - smears_of(before)).max()
    relighting = np.abs(np.log(after.lighting.gains / before.lighting.gains)).max()
    movement = _movement(region, before, after)
    return bool(movement < _SETTLED and reblurring < _BLUR_SETTLED and relighting < _GAIN_SETTLED)


def _movement(region: Region, before: Camera, after: Camera) -> float:
    """Return the frame pixels by which the matrix of a usual frame has changed."""
    points = region.corners / region.grid.scale + region.grid.box.corner
    old, new = (transform(camera.motion.matrices[camera.frames], points) for camera in (before, after))
    return float(np.median(np.abs(new - old).max(axis=(1, 2))))
