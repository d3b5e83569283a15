"""The pixels that a file of masks, darks or flats itself marks as having no value."""

from typing import Any

import numpy as np

from fastsr import io
from fastsr.core.arrays import Array


class Filled:
    """A lazy stack with one value wherever its files have nodata, a flag, transparency or NaN."""

    def __init__(self, footage: io.Footage, value: np.generic) -> None:
        self._frames, self._masks, self._value = footage.frames, footage.masks, value
        self.shape, self.dtype = footage.frames.shape, np.result_type(footage.frames.dtype, value)

    def __getitem__(self, key: Any) -> Array:
        """Return the frames, rows and columns of a key, with all their channels."""
        values = self._frames[key].astype(self.dtype)
        values[np.isnan(values)] = self._value
        if self._masks is not None:
            values[self._masks[key] == 0] = self._value
        return values

    def loaded(self) -> Array:
        """Return all frames in memory."""
        return self[:]
