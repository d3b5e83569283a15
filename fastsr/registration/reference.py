"""Finding the first frame that can be the reference."""

import numpy as np

from fastsr.core.arrays import MEAN_TO_SIGMA, Array, spread
from fastsr.model.blur import Blur
from fastsr.model.burst import Burst, Views
from fastsr.registration.pyramid import thumbnail_of

MASKED, BLANK = "too little of it is usable", "it is blank"

_WITNESSES = 5  # frames that tell whether a burst shows anything
_BROAD = 1.5  # thumbnail pixels: the sigma of the blur that leaves broad shapes
_BROADEST_NOISE = 1.22  # what that blur leaves over what it takes; white noise gives 0.94
_HIGHEST_NOISE = 6.0  # deviations that noise does not reach in the pixels of a thumbnail
PLAIN = 1.5  # the `structure` from which frames plainly show something


class BlankReferenceError(ValueError):
    """The frame that was named as the reference shows nothing."""


def structure(thumbnail: Views) -> float:
    """Return how far a thumbnail is from noise, by broad shapes or by peaks. Below 1 it shows nothing."""
    image = thumbnail.values[0, 0]
    usable = thumbnail.usable()[0].astype(np.float32)
    usable[:1] = usable[-1:] = usable[:, :1] = usable[:, -1:] = 0  # the blur saw a mirror there
    if not usable.any():
        return 0.0
    blur, inside = Blur.gaussian(_BROAD**2), usable > 0
    image = image - image[inside].mean()
    if np.ptp(values := image[inside]) < 1e-4:
        return 0.0
    smooth = (blur((image * usable)[None]) / (blur(usable[None]) + 1e-6))[0][inside]
    broad = smooth.std() / (values - smooth).std() / _BROADEST_NOISE
    peak = np.abs(values).max() / (MEAN_TO_SIGMA * np.abs(values).mean()) / _HIGHEST_NOISE
    return float(max(broad, peak))


def fault(burst: Burst, thumbnail: Views, others: Array) -> str | None:
    """Return why the frame of a thumbnail cannot be the reference of some other frames, or None if it can."""
    if thumbnail.weights is not None and not thumbnail.weights.any():
        return MASKED
    if not len(others) or structure(thumbnail) >= 1:
        return None
    # Where all frames are faint, one that is a little fainter is not blank.
    shown = sum(structure(thumbnail_of(burst, frame)) > PLAIN for frame in spread(others, _WITNESSES).tolist())
    return BLANK if shown >= min(len(others), 2) else None


def first_usable(burst: Burst, frames: Array) -> tuple[int, Views, dict[int, str]]:
    """Return the first frame without a `fault`, its thumbnail, and the faults of those before it."""
    faults: dict[int, str] = {}
    for index, frame in enumerate(frames.tolist()):
        thumbnail = thumbnail_of(burst, frame)
        if (reason := fault(burst, thumbnail, frames[index + 1 :])) is None:
            return frame, thumbnail, faults
        faults[frame] = reason
    return int(frames[0]), thumbnail_of(burst, int(frames[0])), {}
