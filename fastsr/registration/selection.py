"""Which frames to look at, and which of them the others are registered against."""

from typing import NamedTuple

import numpy as np

from fastsr.core.arrays import Array, spread
from fastsr.model.burst import Burst
from fastsr.registration.sharpness import sharpness
from fastsr.request import Request

_CANDIDATES = 9  # frames among which the clearest is sought
_SIDE = 32  # pixels on the short side of the thumbnails that are compared for that
_MASKED = 2  # the normalised difference from the median that a masked pixel counts for


class Selection(NamedTuple):
    """The frames to look at, and the reference, which is one of them or None if the keywords name no frame."""

    frames: Array
    reference: int | None


def select(burst: Burst, request: Request) -> Selection:
    """Carry out the keywords `reference` and `sharpest`."""
    reference = request.reference if isinstance(request.reference, int) else None
    if request.sharpest is None and request.reference != "sharpest":
        return Selection(np.arange(burst.count), reference)
    order = np.argsort(-sharpness(burst), kind="stable")
    if request.reference == "sharpest":
        reference = int(order[0])
    if reference is not None:
        order = np.r_[reference, order[order != reference]]
    return Selection(np.sort(order[: request.sharpest]), reference)


def clearest(burst: Burst, frames: Array) -> int:
    """Return the nearest to the median among a few frames. One with clouds, or of another scene, is far from it."""
    few = spread(frames, _CANDIDATES)
    step = max(min(burst.shape) // _SIDE, 1)
    values, weights = burst.thumbnails(few, step, step / 2)
    errors = np.abs(values - np.median(values, axis=0))[:, 0]
    errors = errors if weights is None else np.where(weights > 0.5, errors, _MASKED)
    return int(few[np.argmin(errors.mean(axis=(1, 2)))])
