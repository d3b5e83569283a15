"""The coordinate descent on one region: motion and weights, then the image, in turn."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fastsr.core.arrays import Array
from fastsr.core.devices import to_module
from fastsr.core.grid import Box
from fastsr.losses import Robust
from fastsr.model.burst import Burst
from fastsr.model.gamma import LINEAR
from fastsr.priors import Markov
from fastsr.psf import in_output_pixels
from fastsr.solve.basis import Basis
from fastsr.solve.consensus import judged
from fastsr.solve.estimate import Estimate
from fastsr.solve.flow_trust import is_coarse
from fastsr.solve.interpolation import first_image, interpolated
from fastsr.solve.objective import Objective
from fastsr.solve.plan import Plan
from fastsr.solve.planes import Recording, descend
from fastsr.solve.refinement import compare, refined_flow, refined_matrices
from fastsr.solve.region import Region
from fastsr.solve.rings import without_rings
from fastsr.solve.weights import DataTerm, Weighed, fold_as_stored, fold_frames, without_excess
from fastsr.solvers import ConjugateGradient
from fastsr.solvers.minimize import Status, minimize

AfterStep = Callable[[Callable[[], Estimate], list[float]], bool]
"""Sees a way to the estimate and the costs so far, and stops the run by returning True."""

_SETTLING_SCALE = 2  # at 1, the image of a simulated wobbling burst is 0.1 to 0.2 dB worse
_MEDIAN_NOISE = 1.15  # times: how much larger residuals are against the median of five frames than against the scene
_ROUGH, _ROUGHER = ConjugateGradient(maxiter=4), ConjugateGradient(maxiter=2)


class Solution(NamedTuple):
    """A solved region."""

    estimate: Estimate
    costs: list[float]
    """After each step, in the squared units of the frames."""
    status: Status
    recordings: list[Recording]
    """One for each round that was taken."""


def solve_region(
    plan: Plan,
    region: Region,
    replay: Sequence[Recording] = (),
    after_step: AfterStep | None = None,
    watch: Callable[[Weighed], object] | None = None,
) -> Solution:
    """Carry out a plan on a region. `watch` sees the weights."""
    estimate, costs, recordings = _start(plan, region), list[float](), []
    weighed_once = None
    if plan.unaliased:
        estimate, weighed_once = _weighed_as_seen(estimate, plan, watch)

    def report(constant: float, cost: float, so_far: Callable[[], Estimate]) -> bool:
        costs.append((constant + cost) * region.burst.levels.unit**2)
        return bool(after_step and after_step(so_far, costs))

    for round_, count in enumerate(plan.steps):
        estimate = _with_refined_motion(estimate, plan) if plan.joint else estimate
        if weighed_once is None:
            estimate = judged(estimate, plan.loss)
            folds, constant = fold_frames(estimate, plan.loss, watch)
        else:
            folds, constant = without_excess(weighed_once, estimate)
        objective, before = Objective(estimate, folds, plan.prior), len(costs)
        recorded = replay[round_] if replay else None
        # With the weights fixed, an early round only finds the edges that a gamma makes bleed.
        # The first plane is enough for that, and its steps are not reported.
        only_for_gamma = plan.unaliased and round_ < len(plan.steps) - 1
        if only_for_gamma:
            estimate, recording = descend(estimate, objective, replace(plan, faint_steps=0), count, recorded)
        else:
            estimate, recording = descend(estimate, objective, plan, count, recorded, partial(report, constant))
        del folds, objective  # to make room for those of the next round
        recordings.append(recording)
        # Only a first step that is small shows that new weights and motion changed nothing.
        settled = recording.status == "converged" and len(costs) <= before + 1 and round_ > 0 and not plan.rehearsal
        if settled or recording.status == "stopped":
            break
    return Solution(estimate, costs, recording.status, recordings)


def _weighed_as_seen(
    start: Estimate, plan: Plan, watch: Callable[[Weighed], object] | None
) -> tuple[Estimate, DataTerm]:
    """Weigh frames without aliasing once for all rounds, against the interpolation that they should all show."""
    assert isinstance(plan.loss, Robust)
    loss = replace(plan.loss, tolerance=plan.loss.tolerance * _MEDIAN_NOISE)
    estimate = judged(replace(start, interpolated=False, as_seen=True), loss)
    return estimate, fold_as_stored(estimate, loss, watch)


def for_settling(burst: Burst, plan: Plan) -> tuple[Burst, Plan]:
    """Return what a flow is settled on: grey frames, and for a coarse flow a grid of modest scale."""
    camera, grid = plan.camera, plan.grid
    if not isinstance(plan.prior, Markov) or isinstance(plan.start, np.ndarray):  # these are made for the output
        return burst, plan
    if is_coarse(camera.motion) and not any(map(in_output_pixels, camera.psfs)):
        rows, columns = np.minimum(grid.image_shape, np.multiply(grid.box.shape, _SETTLING_SCALE)).tolist()
        plan = replace(plan, grid=replace(grid, image_shape=(rows, columns), oversampling=1))
    if burst.channels == 1:
        return burst, plan
    camera = replace(camera, noise=replace(camera.noise, channels=None), gamma=LINEAR)
    return burst.in_grey(), replace(plan, camera=camera, colours=np.eye(1))


def settle_flow(plan: Plan, region: Region) -> Estimate:
    """Alternate between a rough image of a region and its flow."""
    estimate, coarse = _start(plan, region), is_coarse(plan.camera.motion)
    for _ in range(plan.flow_rounds):
        estimate = estimate if coarse else judged(estimate, plan.loss)
        problem = Objective(estimate, fold_frames(estimate, plan.loss).folds, plan.prior).problem()
        found = minimize(problem, estimate.variable, _ROUGHER if coarse else _ROUGH)
        estimate = _with_refined_motion(estimate.solved(found.x, found.last_change()), plan)
    return estimate


def _start(plan: Plan, region: Region) -> Estimate:
    camera = plan.camera
    if isinstance(plan.start, np.ndarray):
        given = to_module(plan.start[:, *Box(region.corners[0], region.box).slices()], region.burst.module)
        image = np.pad(given, [(0, 0), *[(region.margin,) * 2] * 2], "edge")
    elif plan.start == "bilinear":
        frames = camera.frames if camera.reference is None else np.array([camera.reference])
        image = interpolated(region, camera, frames)
    else:
        image = first_image(region, camera, camera.frames)
    basis = Basis.of(plan.colours, plan.prior, region.burst.dtype)
    return Estimate.of(region, camera, basis, image, interpolated=True)


def _with_refined_motion(estimate: Estimate, plan: Plan) -> Estimate:
    """Return the estimate with its motion improved. Only a block search can do that against the start it was given."""
    if estimate.interpolated and not (plan.blocks and plan.start is not None):
        return estimate
    motion, seen = estimate.camera.motion, compare(estimate)
    camera = refined_flow(seen, plan.blocks) if motion.dense else refined_matrices(seen, motion.model, 0.0)
    return replace(estimate, camera=camera)


def finished_image(estimate: Estimate, plan: Plan, part: tuple[slice, slice] = np.s_[:, :]) -> Array:
    """Return the image of a region's first box, or of a part of it, in the units and the layout of the frames."""
    region, camera, image = estimate.region, estimate.camera, estimate.image()
    if plan.remove_rings:
        seen = first_image(region, camera, camera.frames, crisp=False)
        image = without_rings(image.copy(), seen, camera.sigma, float(estimate.scale.max()) * region.burst.pitch)
    return region.burst.restored(region.delivered(image)[:, *part])
