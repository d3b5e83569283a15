"""What a solver is given, and the settings that all solvers share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import NamedTuple

import numpy as np

from fastsr.core.arrays import Array
from fastsr.model.vectors import dot


class Problem(NamedTuple):
    """Minimise ``x' N x / 2 - b' x + penalty(x)``."""

    normal: Callable[[Array, Array], Array]
    """``normal(x, out)`` writes N x and returns it."""
    right_side: Array
    penalty: Callable[[Array, Array, Array], float]
    """``penalty(x, base, out)`` writes `base` plus its gradient, and returns its value."""
    precondition: Callable[[Array, Array], Array] | None = None
    """``precondition(gradient, out)`` roughly inverts the curvature."""
    parts: Callable[[], Sequence[Callable[[Array], Array]]] | None = None
    """Returns functions of x, one for each frame, that add up to ``N x - b``."""
    coefficients: Sequence[tuple[float, float]] | None = None
    """The momentum and length of each step on a sample problem, to be replayed instead of searching for new ones."""

    def cost(self, x: Array) -> float:
        """Return the value at `x`."""
        product = self.normal(x, np.empty_like(x))
        return dot(x, product) / 2 - dot(x, self.right_side) + self.penalty(x, product, product)


class Step(NamedTuple):
    """What one step of a solver did."""

    quadratic: float
    """The value of ``x' N x / 2 - b' x``."""
    penalty: float
    size: float
    """The RMS change of x."""
    coefficients: tuple[float, float] | None = None
    """The momentum, which is the share of the last direction that was kept, and the step length, if there are any."""
    direction: Array | None = None
    """The step was its length times this. It is the solver's own buffer, which the next step overwrites."""


@dataclass(frozen=True)
class Solver(ABC):
    """The settings of the coordinate descent: `rounds` times, update the motion and weights, then the image.

    Parameters
    ----------
    maxiter : int, optional
        Steps on the image in all, shared among the rounds.
    rtol : float
        Stop once a step changes the image by less than this, as RMS over the standard deviation of a frame.
    rounds : int, optional
        By default as many as the loss needs, and the motion is then not updated.
    """

    maxiter: int | None = None
    rtol: float = 1e-5
    rounds: int | None = None

    def __post_init__(self) -> None:
        for name in ("maxiter", "rounds"):
            if (count := getattr(self, name)) is not None and not (isinstance(count, Integral) and int(count) >= 1):
                raise ValueError(f"{name} must be a whole number of at least 1, not {count!r}")
        if not self.rtol >= 0:
            raise ValueError(f"rtol may not be negative, but is {self.rtol!r}")

    @property
    @abstractmethod
    def usual_steps(self) -> int:
        """The `maxiter` that is taken when none is given."""

    @abstractmethod
    def steps(self, problem: Problem, x: Array) -> Iterator[Step]:
        """Improve `x` in place, and yield after each step until no step helps."""
