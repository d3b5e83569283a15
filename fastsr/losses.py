"""How much a sample's disagreement with the image costs."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from fastsr.core.arrays import MOST_RATIO, require_positive

_SPIKE, _ENERGY, _BIAS = 16.0, 2.2, 10.0  # Gaussian noise exceeds each about once in a thousand samples, or less

__all__ = ["L1", "NAMED", "Loss", "Robust", "Squared"]


@dataclass(frozen=True)
class Loss:
    """The base of the losses. Each is minimised as a sequence of weighted least-squares problems."""

    rounds: ClassVar[int] = 1
    """How many of those it usually takes."""

    def limits(self) -> tuple[float, float, float, float]:
        """Return SPIKE, ENERGY, BIAS and ROUNDING of `fastsr.kernels.weights`."""
        return np.inf, np.inf, np.inf, 0.0


@dataclass(frozen=True)
class Squared(Loss):
    """``sum(residual**2) / 2``: right for Gaussian noise and a still scene."""


@dataclass(frozen=True)
class L1(Loss):
    """``sum(|residual|)`` times the noise, as in Farsiu et al., "Fast and Robust Multiframe Super Resolution".

    Parameters
    ----------
    smoothing : float
        The absolute value is rounded off below this many standard deviations of the noise.
    """

    smoothing: float = 0.5

    rounds: ClassVar[int] = 5

    def __post_init__(self) -> None:
        require_positive(self, "smoothing", most=MOST_RATIO)

    def limits(self) -> tuple[float, float, float, float]:  # noqa: D102
        return np.inf, np.inf, np.inf, self.smoothing


@dataclass(frozen=True)
class Robust(Loss):
    """Squared residuals, less the weight of lone wild pixels and of regions that disagree with the other frames.

    Parameters
    ----------
    tolerance : float
        Scales the residual at which weight starts to be lost. Lower it if ghosts remain.
    """

    tolerance: float = 1.0

    rounds: ClassVar[int] = 2

    def __post_init__(self) -> None:
        require_positive(self, "tolerance", most=MOST_RATIO)

    def limits(self) -> tuple[float, float, float, float]:  # noqa: D102
        square = self.tolerance**2
        return _SPIKE * square, _ENERGY * square, _BIAS * square, 0.0


NAMED: dict[str, type[Loss]] = {"robust": Robust, "squared": Squared, "l1": L1}
"""The losses by the names that the `loss` keyword takes."""
