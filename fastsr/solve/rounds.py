"""The coordinate descent on one region: motion and weights, then the image, in turn."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fastsr.core.arrays import Array
from fastsr.core.devices import to_module
from fastsr.core.grid import Box
from fastsr.solve.basis import Basis
from fastsr.solve.consensus import judged
from fastsr.solve.estimate import Estimate
from fastsr.solve.interpolation import first_image, interpolated
from fastsr.solve.objective import Objective, frame_gradients
from fastsr.solve.plan import Plan
from fastsr.solve.refinement import compare, refined_flow, refined_matrices
from fastsr.solve.region import Region
from fastsr.solve.rings import without_rings
from fastsr.solve.weights import Weighed, fold_frames
from fastsr.solvers import ConjugateGradient, Step
from fastsr.solvers.minimize import Status, minimize

_DENSER = 1.3  # times the density of samples that step lengths were found for, beyond which they would overshoot
_ROUGH = ConjugateGradient(maxiter=4)


class Recording(NamedTuple):
    """The momentum and length of each step of one round, and the greatest density of samples that they suited."""

    coefficients: list[tuple[float, float]]
    density: float
    status: Status


class Solution(NamedTuple):
    """A solved region."""

    estimate: Estimate
    costs: list[float]
    """After each step, in the squared units of the frames."""
    status: Status
    recordings: list[Recording]
    """One for each round, if the plan has a rehearsal."""


def solve_region(
    plan: Plan,
    region: Region,
    replay: Sequence[Recording] = (),
    after_step: Callable[[Estimate, list[float]], bool] | None = None,
    watch: Callable[[Weighed], object] | None = None,
) -> Solution:
    """Carry out a plan on a region.

    `after_step` sees the estimate and the costs so far, and stops the run by returning True. `watch` sees the weights.
    """
    estimate, costs, recordings = _start(plan, region), list[float](), []

    def report(constant: float, variable: Array, step: Step) -> bool:
        costs.append((constant + step.quadratic + step.penalty) * region.burst.levels.unit**2)
        return bool(after_step and after_step(estimate.solved(variable), costs))

    def enough(step: Step) -> float:
        # A few bright things can make up most of the prior's value, and would hide what is left to do elsewhere.
        return plan.ftol * min(step.penalty, estimate.variable.size * plan.camera.sigma**2)

    for round_, count in enumerate(plan.steps):
        estimate = _with_refined_motion(estimate, plan) if plan.joint else estimate
        estimate = judged(estimate, plan.loss)
        folds, constant = fold_frames(estimate, plan.loss, watch)
        problem = Objective(estimate, folds, plan.prior).problem(partial(frame_gradients, estimate, plan.loss))
        density = sum(fold.densest(4 * estimate.scale.prod()) for fold in folds) if plan.rehearsal else 0.0
        if replaying := bool(replay) and density <= _DENSER * replay[round_].density:
            problem = problem._replace(coefficients=replay[round_].coefficients)
            count = max(len(replay[round_].coefficients), 1)
        solver = replace(plan.solver, maxiter=count)
        found = minimize(problem, estimate.variable, solver, partial(report, constant), enough if plan.ftol else None)
        if replaying and found.status != "stopped":
            found = found._replace(status=replay[round_].status)
        del folds, problem  # to make room for those of the next round
        estimate = estimate.solved(found.x, found.last_change()) if found.steps else estimate
        recordings.append(
            Recording([step.coefficients for step in found.steps if step.coefficients], density, found.status)
        )
        # Only a first step that is small shows that new weights and motion changed nothing.
        settled = found.status == "converged" and len(found.steps) <= 1 and round_ > 0 and not plan.rehearsal
        if settled or found.status == "stopped":
            break
    return Solution(estimate, costs, found.status, recordings)


def settle_flow(plan: Plan, region: Region) -> Estimate:
    """Alternate between a rough image of a region and its flow."""
    estimate = _start(plan, region)
    for _ in range(plan.flow_rounds):
        estimate = judged(estimate, plan.loss)
        problem = Objective(estimate, fold_frames(estimate, plan.loss).folds, plan.prior).problem()
        found = minimize(problem, estimate.variable, _ROUGH)
        estimate = _with_refined_motion(estimate.solved(found.x, found.last_change()), plan)
    return estimate


def _start(plan: Plan, region: Region) -> Estimate:
    camera = plan.camera
    if isinstance(plan.start, np.ndarray):
        given = to_module(plan.start[:, *Box(region.corners[0], region.box).slices()], region.burst.module)
        image = np.pad(given, [(0, 0), *[(region.margin,) * 2] * 2], "edge")
    elif plan.start == "bilinear":
        image = interpolated(
            region, camera, camera.frames if camera.reference is None else np.array([camera.reference])
        )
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
