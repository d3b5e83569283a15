"""What a sensor or a file puts into the frames that is no part of the scene."""

from dataclasses import dataclass, field

import numpy as np

from fastsr.core.arrays import Array, Shape

_HUGE, _OUT_OF_PROPORTION = 1e15, 1e9  # a value beyond the first, and that many times the usual ones, is a fill
_FILLED = 0.01  # the share of a frame that a smaller fill must cover
_GAP = 2.0  # how far it must lie from all other values, in their range. Optics leave no such gap
_VARIED = 16  # different values that a sample needs for a gap to mean anything


def _none() -> Array:
    return np.zeros(0, int)


@dataclass(frozen=True, eq=False)
class Defects:
    """What was masked in every frame because it is no part of the scene. It is true if there is any.

    Attributes
    ----------
    pixels : (N, 2) ndarray of int
        The ``(row, col)`` of hot and dead pixels, in reading order.
    rows, columns : ndarray of int
        Those that are hot or dead.
    fills : tuple of float
        Values that stand for no data.
    """

    pixels: Array = field(default_factory=lambda: np.zeros((0, 2), int))
    rows: Array = field(default_factory=_none)
    columns: Array = field(default_factory=_none)
    fills: tuple[float, ...] = ()

    def __bool__(self) -> bool:
        return bool(str(self))

    def __str__(self) -> str:
        counts = {"pixel": len(self.pixels), "row": len(self.rows), "column": len(self.columns)}
        parts = [f"{count} bad {name}{'s' * (count > 1)}" for name, count in counts.items() if count]
        return ", ".join([*parts, *(f"the no-data value {fill:g}" for fill in self.fills)])

    def sound(self, corner: Shape, shape: Shape) -> Array | None:
        """Return which pixels of a window are sound, or None if all are."""
        if not (len(self.pixels) or len(self.rows) or len(self.columns)):
            return None
        first, last = np.searchsorted(self.pixels[:, 0], (corner[0], corner[0] + shape[0]))
        pixels: Array = self.pixels[first:last] - corner
        pixels = pixels[(pixels[:, 1] >= 0) & (pixels[:, 1] < shape[1])]
        rows, columns = (
            lines[(lines >= start) & (lines < start + length)] - start
            for lines, start, length in zip((self.rows, self.columns), corner, shape, strict=True)
        )
        if not (len(pixels) or len(rows) or len(columns)):
            return None
        sound = np.ones(shape, bool)
        sound[pixels[:, 0], pixels[:, 1]] = sound[rows] = sound[:, columns] = False
        return sound


def find_fills(sample: Array) -> tuple[tuple[float, ...], tuple[float, float]]:
    """Return the values of a sample that stand for no data, and the open range of those that do not."""
    values, counts = np.unique(sample, return_counts=True)
    usual = np.sort(np.abs(values))[(len(values) - 1) * 9 // 10]  # the ninth decile, which fills are too few to reach
    high = max(_HUGE, _OUT_OF_PROPORTION * float(usual))
    low, huge = -high, np.abs(values) >= high
    fills, values, shares = values[huge].tolist(), values[~huge], counts[~huge] / sample.size
    if len(values) > _VARIED:
        if shares[0] > _FILLED and values[1] - values[0] > _GAP * (values[-1] - values[1]):
            fills.append(low := float(values[0]))
        if shares[-1] > _FILLED and values[-1] - values[-2] > _GAP * (values[-2] - values[0]):
            fills.append(high := float(values[-1]))
    return tuple(fills), (low, high)
