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
from fastsr.solvers import Step
from fastsr.solvers.minimize import Status, minimize

_DENSER = 1.3  # times the density of samples that step lengths were found for, beyond which they would overshoot
_UNSEEN = 0.07  # of the noise: a faint plane is done once a step changes the image by less, as RMS


class Recording(NamedTuple):
    """The steps of one round, and the greatest density of samples that they suited."""

    coefficients: list[list[tuple[float, float]]]
    """The momentum and length of each step, for each plane or for all together."""
    density: float
    status: Status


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
    # A number of steps that the user gave is one of steps on the whole image.
    apart = bool(plan.ftol) and objective.separable
    parts = [np.s_[plane : plane + 1] for plane in range(len(estimate.variable))] if apart else [np.s_[:]]
    strengths = np.linalg.norm(estimate.basis.colours, axis=0) if apart else np.ones(1)
    variable, change = np.empty_like(estimate.variable), np.zeros_like(estimate.variable)
    taken, other_costs, moved = list[list[tuple[float, float]]](), 0.0, False

    def enough(strength: float, step: Step) -> float:
        # A few bright things can make up most of the prior's value, and would hide what is left to do elsewhere.
        value = min(step.penalty, variable.size / len(parts) * plan.camera.sigma**2)
        # With this allowance, colour photographs score as they do when all planes take each step together.
        return plan.ftol * value * math.sqrt(len(parts)) / strength

    def after_step(first: Array, step: Step) -> bool:
        def so_far() -> Estimate:
            return estimate.solved(np.concatenate([first, variable[len(first) :]]))

        return bool(report and report(other_costs + step.quadratic + step.penalty, so_far))

    for plane, part in reversed(list(enumerate(parts))):
        strength, start = float(strengths[plane] / strengths.max()), estimate.variable[part]
        most = min(math.ceil(count * math.sqrt(strength)), round(plan.faint_steps * strength)) if plane else count
        if not most:
            variable[part] = start
            taken.insert(0, [])
            continue
        problem = (
            objective.of_plane(plane) if apart else objective.problem(partial(frame_gradients, estimate, plan.loss))
        )
        coefficients = (replay and replay.coefficients[plane]) or None
        most = len(coefficients) if coefficients else most
        unseen = _UNSEEN * plan.camera.sigma / strength
        found = minimize(
            problem._replace(coefficients=coefficients),
            start,
            replace(plan.solver, maxiter=most, rtol=max(plan.solver.rtol, unseen if plane else 0)),
            None if plane else after_step,
            partial(enough, strength) if plan.ftol else None,
        )
        if plane:
            other_costs += found.steps[-1].quadratic + found.steps[-1].penalty if found.steps else problem.cost(start)
        variable[part], moved = found.x, moved or bool(found.steps)
        found.last_change(change[part])
        taken.insert(0, [step.coefficients for step in found.steps if step.coefficients])

    status = replay.status if replay and found.status != "stopped" else found.status
    return estimate.solved(variable, change) if moved else estimate, Recording(taken, density, status)
