"""Frames that store a root of the light, as pictures for the eye do.

The lens mixes light, not stored values, so bright things bleed further than dark ones. The frames then show the blurred
image plus an excess that is ``(power - 1) / 2`` times the local variance over the local mean, to second order. Taking
that excess off keeps the image, the noise and the prior in stored values, where sharpening and compression act too.
"""

from dataclasses import dataclass
from numbers import Real

import numpy as np

from fastsr.core.arrays import Array
from fastsr.core.devices import module_of
from fastsr.model.blur import Blur
from fastsr.model.levels import Levels
from fastsr.model.vectors import combine

MOST_GAMMA = 3.0  # pictures have 1.8 to 2.6


@dataclass(frozen=True)
class Gamma:
    """The light is ``(value - black) ** power``.

    Attributes
    ----------
    power : float
        From 1, for values that are the light itself, to 3. That of sRGB is about 2.2.
    black : float
        In the units of the frames.
    """

    power: float = 1.0
    black: float = 0.0

    def __post_init__(self) -> None:
        if not (isinstance(self.power, Real) and 1 <= float(self.power) <= MOST_GAMMA):
            raise ValueError(f"gamma must be a number from 1 to {MOST_GAMMA:g}, not {self.power!r}")
        if not (isinstance(self.black, Real) and np.isfinite(float(self.black))):
            raise ValueError(f"the black of a gamma must be a finite number, not {self.black!r}")

    def above_black(self, image: Array, levels: Levels) -> Array:
        """Return how far a normalised (plane, row, col) image lies above black."""
        black = module_of(image).asarray((self.black - levels.centres) / levels.units, image.dtype)
        values: Array = image - black[:, None, None]
        return np.maximum(values, 0, out=values)

    def excess(self, image: Array, blur: Blur, levels: Levels) -> Array:
        """Return what blurring the light of a normalised image adds to blurring its values."""
        values = self.above_black(image, levels)
        # This is exact for a power of 2, and far cheaper than any other power.
        means, roots = blur(values), blur(np.square(values, out=values))
        np.sqrt(np.maximum(roots, 0, out=roots), out=roots)
        return combine(self.power - 1, roots, 1 - self.power, means, roots)


LINEAR = Gamma()
