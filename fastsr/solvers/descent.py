"""Conjugate gradients and steepest descent, with exact line search."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fastsr.core.arrays import Array
from fastsr.model.vectors import advance, combine, dot
from fastsr.solvers.base import Problem, Solver, Step

_MOST_TRIALS = 20  # of one line search
_LONGEST_SECANT, _GROWTH = 100, 4  # times the last trial: how far a secant is trusted, and how far to go without one
_FIRST_BEND = 0.3  # a guess at the prior's curvature along the first line, over the descent along it
_SETBACK = 0.05  # the share of the gain so far that a replayed step may lose
_NEGLIGIBLE = 3e-3  # of the prior's value: what it may lose besides, as where nothing is left to gain


def line_search(slope_at: Callable[[float], float], slope: float, guess: float, tolerance: float) -> None:
    """Call `slope_at` until the slope of a convex function, `slope` at zero, has shrunk by the factor `tolerance`.

    The slope of a Huber cost is piecewise linear, so secants find its zero in a few trials; in two if it is linear.
    """
    low, high, last, last_slope = 0.0, np.inf, 0.0, slope
    for _ in range(_MOST_TRIALS):
        here = slope_at(guess)
        if abs(here) <= -tolerance * slope:
            return
        low, high = (guess, high) if here < 0 else (low, guess)
        secant = guess - here * (guess - last) / (here - last_slope) if here != last_slope else np.inf
        last, last_slope = guess, here
        guess = secant if low < secant < min(high, _LONGEST_SECANT * guess) else min((low + high) / 2, _GROWTH * guess)


@dataclass(frozen=True)
class ConjugateGradient(Solver):
    """Nonlinear conjugate gradients (Polak-Ribière). With a Gaussian prior it is linear CG.

    Parameters
    ----------
    maxiter, rtol, rounds
        See `Solver`.
    precondition : bool
        Whether to filter each gradient with a short inverse of the mean curvature.
    line_tolerance : float
        The line search ends once the slope along the line has shrunk by this factor, which leaves about its square
        of the possible decrease.
    """

    precondition: bool = True
    line_tolerance: float = 0.2

    conjugate: ClassVar[bool] = True

    @property
    def usual_steps(self) -> int:  # noqa: D102
        return 8

    def steps(self, problem: Problem, x: Array) -> Iterator[Step]:  # noqa: D102
        line = _Line(problem, x)
        precondition = problem.precondition if self.precondition else None
        coefficients, first_cost = problem.coefficients, line.cost
        for momentum, length in coefficients or ():
            filtered = precondition(line.gradient, line.product) if precondition else line.gradient
            combine(-1, filtered, momentum, line.direction, line.direction)
            cost = line.cost
            line.start()
            line.move(length)
            if line.cost - cost > _SETBACK * (first_cost - cost) + _NEGLIGIBLE * line.penalty:
                line.move(0.0)  # these steps do not suit this problem, so search after all
                break
            yield line.step(momentum)
        else:
            if coefficients is not None:
                return
        yield from self._search(line, precondition)

    def _search(self, line: "_Line", precondition: Callable[[Array, Array], Array] | None) -> Iterator[Step]:
        old_gradient, old_size, bend = np.empty_like(line.x), 0.0, _FIRST_BEND
        while True:
            filtered = precondition(line.gradient, line.product) if precondition else line.gradient
            size = dot(line.gradient, filtered)
            momentum = max(size - dot(old_gradient, filtered), 0) / old_size if old_size and self.conjugate else 0
            combine(-1, filtered, momentum, line.direction, line.direction)
            slope = momentum * line.slope - size
            if not slope < 0:
                if not momentum:
                    return
                old_size = 0  # the direction leads uphill: start afresh
                continue
            old_gradient, line.gradient, old_size = line.gradient, old_gradient, size
            curvature = dot(line.direction, line.start())
            # The prior bends the cost along this line about as much as along the last one.
            line_search(line.slope_at, slope, -slope / (curvature - bend * slope), self.line_tolerance)
            bend = max(((line.slope - slope) / line.length - curvature) / -slope, 1e-6)
            yield line.step(momentum)


@dataclass(frozen=True)
class SteepestDescent(ConjugateGradient):
    """Gradient descent with the step size at which the cost's slope is zero, as in He and Kondi's equation 16.

    Parameters
    ----------
    maxiter, rtol, rounds, precondition, line_tolerance
        See `ConjugateGradient`.
    """

    line_tolerance: float = 1e-3

    conjugate: ClassVar[bool] = False

    @property
    def usual_steps(self) -> int:  # noqa: D102
        return 40


class _Line:
    """Moves x along a direction. The quadratic term follows from one product with N, however many points are tried."""

    def __init__(self, problem: Problem, x: Array) -> None:
        self.problem, self.x = problem, x
        self.direction, self.product, self.gradient = np.zeros_like(x), np.empty_like(x), np.empty_like(x)
        self.data_gradient = problem.normal(x, np.empty_like(x))
        combine(1, self.data_gradient, -1, problem.right_side, self.data_gradient)
        self.penalty = problem.penalty(x, self.data_gradient, self.gradient)
        self.quadratic = (dot(x, self.data_gradient) - dot(x, problem.right_side)) / 2
        self.length = self.slope = self.square = 0.0

    @property
    def cost(self) -> float:
        return self.quadratic + self.penalty

    def start(self) -> Array:
        """Begin a line along `direction`, and return its product with N."""
        self.length = 0.0
        return self.problem.normal(self.direction, self.product)

    def move(self, length: float) -> None:
        further = length - self.length
        rate, curvature, self.square = advance(further, self.direction, self.product, self.x, self.data_gradient)
        self.length, self.quadratic = length, self.quadratic + further * (rate + further * curvature / 2)
        self.penalty = self.problem.penalty(self.x, self.data_gradient, self.gradient)

    def slope_at(self, length: float) -> float:
        self.move(length)
        self.slope = dot(self.gradient, self.direction)
        return self.slope

    def step(self, momentum: float) -> Step:
        size = self.length * np.sqrt(self.square / self.x.size)
        return Step(self.quadratic, self.penalty, size, (momentum, self.length), self.direction)
