"""Stochastic gradient descent over the frames."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from fastsr.core.arrays import Array
from fastsr.model.vectors import combine, dot
from fastsr.solvers.base import Problem, Solver, Step

_HALVING = 4  # epochs after which the step length is half of the first
_ITERATIONS = 4  # of the power method
_PROBE = 1e-2  # the RMS of the normalised image with which it probes the curvature


@dataclass(frozen=True)
class StochasticDescent(Solver):
    """Descend along one frame's gradient at a time. A step is an epoch: every frame once, in a random order.

    Unlike the other solvers, it keeps every frame in memory, and its cost may rise.

    Parameters
    ----------
    maxiter, rtol, rounds
        See `Solver`.
    rng : int
        The seed of the order.
    """

    rng: int = 0

    @property
    def usual_steps(self) -> int:  # noqa: D102
        return 20

    def steps(self, problem: Problem, x: Array) -> Iterator[Step]:  # noqa: D102
        assert problem.parts is not None
        parts, rng, scratch = problem.parts(), np.random.default_rng(self.rng), np.empty_like(x)

        def gradient(index: int, point: Array) -> Array:
            # Each frame takes its share of the prior.
            base = parts[index](point) * len(parts)
            problem.penalty(point, base, base)
            return base

        def quadratic() -> float:
            return dot(x, problem.normal(x, scratch)) / 2 - dot(x, problem.right_side)

        stiffest = max(_curvature(lambda point, k=k: gradient(k, point), x, rng) for k in range(len(parts)))
        for epoch in itertools.count():
            before = x.copy()
            for index in rng.permutation(len(parts)):
                combine(1, x, -1 / (stiffest * (1 + epoch / _HALVING)), gradient(index, x), x)
            combine(1, x, -1, before, before)
            yield Step(quadratic(), problem.penalty(x, scratch, scratch), np.sqrt(dot(before, before) / x.size))


def _curvature(gradient: Callable[..., Array], like: Array, rng: np.random.Generator) -> float:
    """Return the greatest curvature of a cost around a flat image, by power iteration."""
    flat, probe = gradient(np.zeros_like(like)), rng.standard_normal(like.shape).astype(like.dtype) + 1
    for _ in range(_ITERATIONS):
        probe *= _PROBE / max(np.sqrt(dot(probe, probe) / probe.size), 1e-30)
        probe = gradient(probe) - flat
    return float(np.sqrt(dot(probe, probe) / probe.size) / _PROBE)
