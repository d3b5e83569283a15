"""Ranking frames by sharpness, for lucky imaging."""

import numpy as np

from fastsr.core.arrays import Array
from fastsr.model.blur import Blur
from fastsr.model.burst import Burst

_LARGEST = 1024  # the side of the central window that is judged


def sharpness(burst: Burst) -> Array:
    """Return each frame's fine detail over its coarse detail, which depends on neither its gain nor its position."""
    rows, columns = shape = np.minimum(burst.shape, _LARGEST).tolist()
    origin = (np.subtract(burst.shape, shape) // 2)[None]
    # The finest detail of all is mostly noise.
    blurs, scores = [Blur.gaussian(variance) for variance in (1.0, 3.0, 12.0)], np.zeros(burst.count)
    for frame in range(burst.count):
        values, weights = burst.views(np.array([frame]), origin, (rows, columns))
        fine, middle, coarse = (blur(values.mean(axis=1, dtype=np.float32)) for blur in blurs)
        usable = True if weights is None else blurs[-1]((weights > 0).astype(np.float32)) > 0.999
        scores[frame] = np.sum(np.square(fine - middle), where=usable) / (
            np.sum(np.square(middle - coarse), where=usable) + 1e-12
        )
    return scores
