"""A camera's unsharp mask, and undoing it.

It acts on the noise too, and after the pixels were sampled. So taking it off the frames leaves white noise and a
narrow PSF, where a PSF that included it would be wide, and slow to apply.
"""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from fastsr.core.arrays import Array
from fastsr.model.blur import Blur, gaussian_taps
from fastsr.model.vectors import combine

MOST_SHARPENING = 4.0

_REACH = 4.0  # radii, and one more for each unit of the amount, hold nearly all of the inverse's weight
_TOLERANCE = 5e-3  # of the inverse's norm, below which a separable term is left out
_SLIGHT = 0.1  # the amount below which that tolerance grows no more, so that some term is left


class Sharpening(NamedTuple):
    """``frame + amount * (frame - blurred frame)``, where the blur has a sigma of `radius` frame pixels."""

    amount: float
    radius: float = 1.0

    def transfer(self, rows: Array, columns: Array) -> Array:
        """Return what a wave of the given angular frequencies, in radians a frame pixel, is multiplied by."""
        taps = gaussian_taps(self.radius**2)
        places = np.arange(len(taps)) - len(taps) // 2
        down, right = (np.cos(np.multiply.outer(waves, places)) @ taps for waves in (rows, columns))
        return np.asarray(1 + self.amount * (1 - down * right))

    def undone(self, values: Array, weights: Array | None, ceiling: float) -> Array:
        """Return (view, channel, row, col) values as they were before. Masked and clipped ones stay as they are."""
        if not self.amount:
            return values
        blur = _smoothing(self, values.dtype)
        smooth, unchanged = blur(values), values >= ceiling
        if weights is not None:
            usable = (weights[:, None] > 0).astype(values.dtype)
            smooth /= np.maximum(blur(usable), 1e-6)
            unchanged |= usable == 0
        combine(1 / (1 + self.amount), values, self.amount / (1 + self.amount), smooth, smooth)
        np.copyto(smooth, values, where=unchanged)
        return smooth


@lru_cache(maxsize=8)
def _smoothing(sharpening: Sharpening, dtype: np.dtype[Any]) -> Blur:
    """Return the blur L for which the inverse is ``(1 + amount * L) / (1 + amount)``. Its taps are positive."""
    amount, radius = sharpening
    waves = 2 * np.pi * np.fft.fftfreq(2 * round((_REACH + amount) * radius) + 1)
    transfer = ((1 + amount) / sharpening.transfer(waves[:, None], waves) - 1) / amount
    kernel = np.fft.fftshift(np.fft.ifft2(transfer).real)
    terms = Blur.from_kernel(kernel, tolerance=_TOLERANCE * (1 + amount) / max(amount, _SLIGHT)).terms
    gain = sum(rows.sum() * columns.sum() for rows, columns in terms)
    return Blur([(rows / gain, columns) for rows, columns in terms], dtype)
