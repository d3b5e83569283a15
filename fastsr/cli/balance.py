"""``--white-balance``, for mosaics whose files carry no gains or wrong ones, and ``--exposure``."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fastsr import io
from fastsr.core.arrays import Array
from fastsr.model.burst import MOSAICS

_MOST_STOPS = 16  # the depth of any raw file
_NEUTRAL = 90  # the percentile of each colour that counts as white; higher ones are often clipped


def balanced(footage: io.Footage, choice: tuple[float, ...] | str | None) -> io.Footage:
    """Return footage whose metadata has the given gains or, for ``"auto"``, those that make highlights neutral."""
    if choice is None:
        return footage
    if not footage.bayer and footage.frames.shape[3:] != (3,):
        raise ValueError("--white-balance needs RGB frames, or a mosaic with --bayer")
    gains = _neutralising(footage) if isinstance(choice, str) else np.array(choice)
    if not (np.isfinite(gains) & (gains > 0)).all():
        raise ValueError(f"the gains of --white-balance must be positive and finite, not {gains.tolist()}")

    def changed(metadata: io.Metadata) -> io.Metadata:
        if metadata.raw:
            return replace(metadata, raw=replace(metadata.raw, white_balance=tuple((gains / gains.min()).tolist())))
        return replace(metadata, white_balance=tuple(gains.tolist()))

    return _with_metadata(footage, changed)


def exposed(footage: io.Footage, stops: float | None, dtype: str | None) -> io.Footage:
    """Return raw footage that is developed with the given exposure."""
    if stops is None:
        return footage
    if not footage.metadata.raw:
        raise ValueError("--exposure is for camera raw frames in colour")
    if dtype is not None and np.dtype(dtype).kind == "f":
        raise ValueError("--exposure does not go with a float --dtype, which holds the light as the sensor had it")
    if not abs(stops) <= _MOST_STOPS:
        raise ValueError(f"--exposure must be from -{_MOST_STOPS} to {_MOST_STOPS} stops, not {stops}")
    return _with_metadata(footage, lambda each: replace(each, raw=each.raw and replace(each.raw, exposure=2**stops)))


def _with_metadata(footage: io.Footage, changed: Callable[[io.Metadata], io.Metadata]) -> io.Footage:
    each = tuple(map(changed, footage.frame_metadata))
    return replace(footage, metadata=changed(footage.metadata), frame_metadata=each)


def _neutralising(footage: io.Footage) -> Array:
    """Return gains that bring each colour's highlights in the first frame to those of the strongest colour."""
    frame = footage.frames[0]
    if footage.bayer:
        sites = (np.argwhere(np.equal(MOSAICS[footage.bayer], colour))[0] for colour in range(3))
        planes = [frame[row::2, column::2] for row, column in sites]
    else:
        planes = list(np.moveaxis(frame, 2, 0))
    levels = np.array([np.nanpercentile(plane, _NEUTRAL) for plane in planes])
    levels -= footage.metadata.raw.black_level if footage.metadata.raw else 0
    if not levels.min() > 0:
        raise ValueError("the first frame is too dark for --white-balance auto; give the gains as R,G,B")
    return np.asarray(levels.max() / levels)
