"""How far samples stray from the model when nothing is wrong with them."""

from dataclasses import dataclass, replace

import numpy as np

from fastsr.core.arrays import Array, finite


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
    """

    sigmas: Array
    slope: float = 0.0
    level: float = 0.0
    misalignment: float = 0.1

    def __post_init__(self) -> None:
        sigmas = finite(self.sigmas, "the noise")
        if sigmas.ndim != 1 or not (sigmas > 0).all():
            raise ValueError("the noise must be one positive number, or one for each frame")
        if not (np.isfinite([self.slope, self.level]).all() and 0 < self.misalignment < np.inf):
            raise ValueError("the noise's slope and level must be finite, and its misalignment positive")
        object.__setattr__(self, "sigmas", sigmas)

    def converted(self, origin: float, unit: float) -> "Noise":
        """Return the noise of the values ``(value - origin) / unit``."""
        return replace(self, sigmas=self.sigmas / unit, slope=self.slope * unit, level=(self.level - origin) / unit)
