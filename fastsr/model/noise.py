"""How far samples stray from the model when nothing is wrong with them."""

from dataclasses import dataclass, replace

import numpy as np

from fastsr.core.arrays import Array, finite
from fastsr.kernels.weights import LEAST_VARIANCE


@dataclass(frozen=True, eq=False)
class Noise:
    """Where frame k shows the value v, its variance is ``sigmas[k]**2 * (1 + slope * (v - level))``.

    Attributes
    ----------
    sigmas : (K,) ndarray
        In the units of the frames. The prior's weight is relative to a sample with their median.
    slope, level : float
        How the variance grows with the signal, as photon noise does.
    misalignment : float
        The error that is left at edges by motion, interpolation and compression, as a displacement in frame pixels.
    correlation : float
        The variance of a local mean, over that of white noise. Demosaicking and compression make it more than 1.
    tails : float
        The square of the rarest residuals, over that of Gaussian noise. Low counts make it more than 1.
    channels : (C,) ndarray or None
        Each channel's noise as a multiple of `sigmas`, if they differ.
    shares : (K,) ndarray or None
        For how much of an independent frame each counts, if a codec repeated some.
    """

    sigmas: Array
    slope: float = 0.0
    level: float = 0.0
    misalignment: float = 0.1
    correlation: float = 1.0
    tails: float = 1.0
    channels: Array | None = None
    shares: Array | None = None

    def __post_init__(self) -> None:
        for name in ("sigmas", "channels", "shares"):
            if (given := getattr(self, name)) is not None:
                object.__setattr__(self, name, values := finite(given, "the noise"))
                if values.ndim != 1 or not (values > 0).all():
                    raise ValueError("the noise must be one positive number, or one for each frame")
        if not np.isfinite([self.slope, self.level]).all():
            raise ValueError("the noise's slope and level must be finite")
        if not all(0 < value < np.inf for value in (self.misalignment, self.correlation, self.tails)):
            raise ValueError("the noise's misalignment, correlation and tails must be positive")

    def converted(self, origin: float, unit: float) -> "Noise":
        """Return the noise of the values ``(value - origin) / unit``."""
        return replace(self, sigmas=self.sigmas / unit, slope=self.slope * unit, level=(self.level - origin) / unit)

    def growth(self, levels: Array) -> Array:
        """Return the variance at some values, over that at `level`."""
        growth: Array = np.maximum(1 + self.slope * (levels - self.level), LEAST_VARIANCE)
        return growth

    @property
    def scatter(self) -> float:
        """How much higher the energy of a neighbourhood goes than under white Gaussian noise.

        Correlation leaves it fewer independent samples, which widens its spread as the root, and heavy tails let
        single ones rule. That spread is about half of the usual limit.
        """
        return float(1 + np.sqrt(self.correlation) * self.tails) / 2

    def precisions(self, count: int) -> Array:
        """Return the relative weight of each of `count` channels."""
        return np.ones(count) if self.channels is None else self.channels**-2.0
