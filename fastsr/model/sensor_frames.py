"""Frames that were enlarged, by a digital zoom or a converter, read as the pixels of their sensor.

Interpolation keeps each sample at its own place, whatever its kernel. So sampling the frames there gives back what the
sensor recorded, with the aliasing that holds the fine detail.
"""

from typing import Any

import numpy as np

from fastsr.core.arrays import Array, Shape
from fastsr.core.devices import module_of
from fastsr.model.stack import Stack

_LOBES = 2  # of the Lanczos kernel; the enlarged frames are smooth, and more lobes only pass more of their compression


def sensor_shape(shape: Shape, enlargement: float) -> Shape:
    """Return the rows and columns of the sensor of frames of a shape."""
    return round(shape[0] / enlargement), round(shape[1] / enlargement)


class SensorFrames:
    """Frames of a `shape`, which are computed from those of a stack a window at a time. What is masked is NaN."""

    def __init__(self, stack: Stack, shape: Shape, dtype: np.dtype[Any]) -> None:
        self.stack, self.shape = stack, (stack.shape[0], *shape, *stack.shape[3:])
        self.dtype = np.result_type(stack.frames.dtype, dtype)
        self.sequential = getattr(stack.frames, "sequential", False)

    def __getitem__(self, index: tuple[int, slice, slice]) -> Array:
        taps = list(map(_taps, self.stack.shape[1:3], self.shape[1:3], index[1:]))
        values, weights = self.stack.window(index[0], *(slice(places.min(), places.max() + 1) for places, _ in taps))
        module, values = module_of(values), values.astype(self.dtype)
        if weights is not None:
            values[weights == 0] = np.nan
        for places, shares in taps:
            pairs = zip(module.asarray(places - places.min()), module.asarray(shares, self.dtype), strict=True)
            parts = (values[each] * share[:, None, None] for each, share in pairs)
            values = sum(parts, next(parts)).swapaxes(0, 1)
        return values if len(self.shape) == 4 else values[..., 0]


def _taps(stored: int, size: int, part: slice) -> tuple[Array, Array]:
    """Return the (tap, pixel) places among the `stored` pixels of an axis, and their shares, for a part of a sensor."""
    centres = (np.arange(size)[part] + 0.5) * (stored / size) - 0.5
    places = np.floor(centres).astype(int) + np.arange(1 - _LOBES, 1 + _LOBES)[:, None]
    shares = np.sinc(places - centres) * np.sinc((places - centres) / _LOBES)
    return places.clip(0, stored - 1), shares / shares.sum(axis=0)
