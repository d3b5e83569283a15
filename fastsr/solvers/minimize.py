"""The one loop over a solver's steps."""

import itertools
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from fastsr.core.arrays import Array
from fastsr.solvers.base import Problem, Solver, Step

Status = Literal["converged", "maxiter", "stopped"]

_SLOWEST = 0.6  # the most that a gain is taken to be of the one before; more would add steps for under 0.05 dB
_LEAST_LEFT = 0.5  # of the last gain: what is taken to be left, however fast the gains shrink


class Minimum(NamedTuple):
    """Where a solver ended, the steps that led there, and why it stopped."""

    x: Array
    steps: list[Step]
    status: Status

    def last_change(self, out: Array | None = None) -> Array | None:
        """Return what the last step added to x, if the solver tells."""
        if not self.steps or self.steps[-1].direction is None or self.steps[-1].coefficients is None:
            return None
        change: Array = np.multiply(self.steps[-1].direction, float(self.steps[-1].coefficients[1]), out=out)
        return change


def minimize(
    problem: Problem,
    start: Array,
    solver: Solver,
    callback: Callable[[Array, Step], object] | None = None,
    enough: Callable[[Step], float] | None = None,
) -> Minimum:
    """Take up to ``solver.maxiter`` steps from `start`, which stays as it is.

    `callback` sees the solver's own buffer after each step, and stops the run by returning True. The run has
    converged too once the steps lower the cost by less than `enough` says of the last.
    """
    x, steps, most = start.copy(), [], solver.maxiter or solver.usual_steps
    for step in itertools.islice(solver.steps(problem, x), most):
        if not np.isfinite(step.quadratic + step.penalty):
            raise ValueError(
                f"the cost overflows {x.dtype}: a setting, or a value in the frames, is out of all proportion"
            )
        steps.append(step)
        if callback and callback(x, step):
            return Minimum(x, steps, "stopped")
        # Replayed steps are all taken, or tiles would part at their seams.
        if problem.coefficients is None and (step.size <= solver.rtol or _levelled_off(steps, enough)):
            return Minimum(x, steps, "converged")
    return Minimum(x, steps, "converged" if len(steps) < most else "maxiter")


def _levelled_off(steps: list[Step], enough: Callable[[Step], float] | None) -> bool:
    """Judge the last two steps together, since conjugate gradients advance unevenly."""
    if len(steps) < 3 or not enough:
        return False
    costs = [step.quadratic + step.penalty for step in steps[-5:]]
    gain, before = costs[-3] - costs[-1], costs[0] - costs[-3]
    # Gains that shrink slowly, as under uneven sampling, add up to much more than the last.
    pace = min(gain / before, _SLOWEST) if len(costs) == 5 and before > 0 else 0.0
    return gain * max(pace / (1 - pace), _LEAST_LEFT) < enough(steps[-1])
