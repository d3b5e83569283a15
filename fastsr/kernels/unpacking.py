"""From pixels whose channels lie side by side to normalised planes."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastsr.kernels.simd.compiling import helper, kernel


@helper
def _add_channel(
    row: NDArray[Any], channels: int, centre: float, factor: float, first: bool, out: NDArray[Any]
) -> None:
    for column in range(np.uint64(len(out))):
        value = (row[column * np.uint64(channels)] - centre) * factor
        out[column] = value if first else out[column] + value


@kernel
def unpack(start: int, stop: int, pixels: NDArray[Any], levels: NDArray[Any], top: int, out: NDArray[Any]) -> None:
    """Write `pixels` (row, col * channel), less ``levels[0]`` and times ``levels[1]``, to `out` from its row `top` on.

    `out` is (plane, row, col). If it has one plane, that gets the sum of the channels.
    """
    channels = levels.shape[1]
    for row in range(start, stop):
        for channel in range(channels):
            source, target = pixels[row, channel:], out[channel % len(out), top + row]
            centre, factor, first = levels[0, channel], levels[1, channel], channel < len(out)
            if channels == 3:  # only a constant stride is vectorised
                _add_channel(source, np.int64(3), centre, factor, first, target)
            else:
                _add_channel(source, channels, centre, factor, first, target)
