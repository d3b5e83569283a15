"""The brightness of each frame against the reference."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from fastsr.core.arrays import Array, finite


@dataclass(frozen=True, eq=False)
class Lighting:
    """Frame k shows ``gains[k] * scene + offsets[k] + shading[k]``.

    Attributes
    ----------
    gains, offsets : (K,) ndarray
        The offsets are in the units of the frames.
    shading : (K, rows, cols) ndarray or None
        Smooth differences of brightness, at every `spacing`-th pixel of the frame and bilinear in between.
    spacing : int
    """

    gains: Array
    offsets: Array
    shading: Array | None = None
    spacing: int = 1

    def __post_init__(self) -> None:
        gains, offsets = finite(self.gains, "gains"), finite(self.offsets, "offsets")
        if gains.ndim != 1 or gains.shape != offsets.shape or not (gains > 0).all():
            raise ValueError("lighting needs one positive gain and one offset for each frame")
        object.__setattr__(self, "gains", gains)
        object.__setattr__(self, "offsets", offsets)
        if self.shading is not None:
            shading = finite(self.shading, "shading", np.result_type(np.asarray(self.shading), np.float32))
            object.__setattr__(self, "shading", shading)
            if shading.ndim != 3 or len(shading) != len(gains) or min(shading.shape[1:]) < 2 or not self.spacing >= 1:
                raise ValueError("shading needs a grid of at least 2 by 2 nodes for each frame, at a positive spacing")

    @cached_property
    def table(self) -> Array:
        """The (K, 2) gains and offsets, as kernels take them."""
        return np.column_stack([self.gains, self.offsets])

    def with_table(self, table: Array) -> "Lighting":
        """Return the same shading with other (K, 2) gains and offsets."""
        return replace(self, gains=table[:, 0], offsets=table[:, 1])

    def converted(self, origin: float, unit: float) -> "Lighting":
        """Return the lighting of the values ``(value - origin) / unit``."""
        shading = None if self.shading is None else self.shading / unit
        return Lighting(self.gains, (self.offsets - origin * (1 - self.gains)) / unit, shading, self.spacing)
