"""Taking the steps of one round, a plane at a time where the planes do not depend on each other.

Each plane then has its own step lengths, and the solver's buffers hold only one. The faint planes, such as the chroma
of a photograph, are smooth and add little to the image, so they need far fewer steps.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from fastsr.core.arrays import Array
from fastsr.solve.estimate import Estimate
from fastsr.solve.objective import Objective, frame_gradients
from fastsr.solve.plan import Plan
from fastsr.solvers import Problem, Step
from fastsr.solvers.minimize import Minimum, Status, minimize

_DENSER = 1.3  # times the density of samples that step lengths were found for, beyond which they would overshoot
_UNSEEN = 0.07  # of the noise: a faint plane is done once a step changes the image by less, as RMS


class Recording(NamedTuple):
    """The steps of one round, and the greatest density of samples that they suited."""

    coefficients: list[list[tuple[float, float]]]
    """The momentum and length of each step, for each plane or for all together."""
    density: float
    status: Status


class _Part(NamedTuple):
    """Planes of the variable that are solved together."""

    planes: slice
    problem: Callable[[], Problem]
    steps: int
    """The most that it may take."""
    strength: float = 1.0
    """How much of it the image shows, against the strongest part."""
    faint: bool = False


def descend(
    estimate: Estimate,
    objective: Objective,
    plan: Plan,
    count: int,
    replay: Recording | None = None,
    report: Callable[[float, Callable[[], Estimate]], bool] | None = None,
) -> tuple[Estimate, Recording]:
    """Take up to `count` steps, or those of a recording.

    `report` sees the cost and a way to the estimate after each step on the first plane, which is solved last. It stops
    the run by returning True.
    """
    density = objective.density.greatest
    replay = replay if replay and density <= _DENSER * replay.density else None
    parts = _parts(estimate, objective, plan, count)
    variable, change = np.empty_like(estimate.variable), np.zeros_like(estimate.variable)
    taken, faint_cost, moved = [list[tuple[float, float]]() for _ in parts], 0.0, False

    def after_step(first: Array, step: Step) -> bool:
        def so_far() -> Estimate:
            return estimate.solved(np.concatenate([first, variable[len(first) :]]))

        return bool(report and report(faint_cost + step.quadratic + step.penalty, so_far))

    for number, part in reversed(list(enumerate(parts))):
        start = estimate.variable[part.planes]
        if not part.steps:
            variable[part.planes] = start
            continue
        problem = part.problem()._replace(coefficients=(replay and replay.coefficients[number]) or None)
        found = _minimum(problem, start, part, len(parts), plan, None if part.faint else after_step)
        if part.faint:
            faint_cost += found.steps[-1].quadratic + found.steps[-1].penalty if found.steps else problem.cost(start)
        variable[part.planes] = found.x
        found.last_change(change[part.planes])
        taken[number] = [step.coefficients for step in found.steps if step.coefficients]
        moved |= bool(found.steps)

    status = replay.status if replay and found.status != "stopped" else found.status
    return estimate.solved(variable, change) if moved else estimate, Recording(taken, density, status)


def _parts(estimate: Estimate, objective: Objective, plan: Plan, count: int) -> list[_Part]:
    """Return each plane with its share of `count` steps, or else all planes as one part."""
    # A number of steps that the user gave is one of steps on the whole image.
    if not (plan.ftol and objective.separable):
        return [_Part(np.s_[:], partial(objective.problem, partial(frame_gradients, estimate, plan.loss)), count)]
    parts, norms = [], np.linalg.norm(estimate.basis.colours, axis=0)
    for plane, strength in enumerate((norms / norms.max()).tolist()):
        faint = plane > 0
        steps = min(math.ceil(count * math.sqrt(strength)), round(plan.faint_steps * strength)) if faint else count
        parts.append(_Part(np.s_[plane : plane + 1], partial(objective.of_plane, plane), steps, strength, faint))
    return parts


def _minimum(
    problem: Problem,
    start: Array,
    part: _Part,
    parts: int,
    plan: Plan,
    after_step: Callable[[Array, Step], bool] | None,
) -> Minimum:
    """Solve one of so many `parts`: by the problem's recorded steps, or until a step gains too little."""

    def enough(step: Step) -> float:
        # A few bright things can make up most of the prior's value, and would hide what is left to do elsewhere.
        value = min(step.penalty, start.size * plan.camera.sigma**2)
        # With this allowance, colour photographs score as they do when all planes take each step together.
        return plan.ftol * value * math.sqrt(parts) / part.strength

    steps = len(problem.coefficients) if problem.coefficients else part.steps
    unseen = _UNSEEN * plan.camera.sigma / part.strength if part.faint else 0
    solver = replace(plan.solver, maxiter=steps, rtol=max(plan.solver.rtol, unseen))
    return minimize(problem, start, solver, after_step, enough if plan.ftol else None)
