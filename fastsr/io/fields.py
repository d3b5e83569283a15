"""Interlaced frames as twice as many frames, each of which has only every other row."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from fastsr.io.clip import WHOLE, Clip, Reader
from fastsr.io.errors import FileError
from fastsr.io.metadata import Array

ORDERS = ("top", "bottom", "none")


def split(clip: Clip, order: str | None) -> Clip:
    """Return the clip of a file's fields, if it has any. `order` overrides what the file says."""
    if order not in (None, *ORDERS):
        raise ValueError(f"fields must be one of {', '.join(ORDERS)}, not {order!r}")
    if (order := order or clip.fields) in (None, "none"):
        return replace(clip, fields=None)
    if clip.bayer or clip.stored_shape[0] < 2:
        raise FileError(f"{clip.path}: a mosaic, or a single row, cannot be split into fields")
    rate, recording = clip.metadata.frame_rate, clip.metadata.recording
    return replace(
        clip,
        count=2 * clip.count,
        metadata=replace(clip.metadata, frame_rate=rate and 2 * rate, recording=recording and recording.of_fields()),
        open=partial(_reader, clip.open, order == "bottom", clip.opaque_from is not None),
        windowed=False,
        opaque_from=clip.opaque_from or 1,
        fields=order,
    )


def _reader(open_frames: Callable[[], Reader], bottom_first: bool, has_alpha: bool) -> Reader:
    read_frame = open_frames()
    frame = lru_cache(1)(lambda index: read_frame(index, WHOLE, WHOLE))

    def read(index: int, rows: slice, cols: slice) -> Array:
        woven = np.atleast_3d(frame(index // 2))
        field = woven.copy() if has_alpha else np.dstack([woven, np.ones_like(woven[..., 0])])
        # The other field's rows are transparent, and interpolated for whatever overlooks the masks.
        gaps = np.arange((index + bottom_first + 1) % 2, len(field), 2)
        above, below = field[abs(gaps - 1)], field[np.where(gaps + 1 < len(field), gaps + 1, gaps - 1)]
        field[gaps] = np.add(above, below, dtype=np.result_type(field, np.float32)) / 2
        field[gaps, :, -1] = 0
        return field[rows, cols]

    return read
