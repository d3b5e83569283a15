"""Interlaced frames as twice as many frames, each of which has only every other row."""

from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache, partial
from itertools import pairwise

import numpy as np

from fastsr.core.arrays import Array
from fastsr.io.clip import WHOLE, Clip, Reader
from fastsr.io.errors import FileError

ORDERS = ("top", "bottom", "none")
_SURE = 3  # standard errors by which the frames must agree on an order


def split(clip: Clip, order: str | None) -> Clip:
    """Return the clip of a file's fields, if it has any. `order` overrides what the file says."""
    if order not in (None, *ORDERS):
        raise ValueError(f"fields must be one of {', '.join(ORDERS)}, not {order!r}")
    if (order := order or clip.fields) in (None, "none"):
        return replace(clip, fields=None)
    if clip.bayer or clip.depth > 1 or clip.stored_shape[0] < 2:
        raise FileError(f"{clip.path}: a mosaic, a volume or a single row cannot be split into fields")
    woven, rate = replace(clip, fields=order), clip.metadata.frame_rate
    return replace(
        woven,
        count=2 * clip.count,
        metadata=replace(clip.metadata, frame_rate=rate and 2 * rate),
        open=partial(_open_fields, woven),
        masks=partial(_open_masks, woven),
        windowed=False,
    )


def order_by_motion(frames: Iterable[Array]) -> str | None:
    """Return which field comes first, if motion shows it: the later one is nearer to the next frame's other field."""
    leads = []  # for the top field
    for before, after in pairwise(frame.astype(np.float32) for frame in frames):
        combed = np.square(before[1:-1] - (after[:-2] + after[2:]) / 2)
        bottom_to_top, top_to_bottom = (combed[parity : len(combed) // 2 * 2 : 2].sum() for parity in (0, 1))
        leads.append(top_to_bottom - bottom_to_top)
    if len(leads) < 2 or abs(np.mean(leads)) <= _SURE * np.std(leads, ddof=1) / len(leads) ** 0.5:
        return None
    return "top" if np.mean(leads) > 0 else "bottom"


def _lacking(woven: Clip, index: int) -> Array:
    """Return for each row whether it belongs to the other field."""
    return np.asarray((np.arange(woven.stored_shape[0]) + index + (woven.fields == "bottom")) % 2 == 1)


def _open_fields(woven: Clip) -> Reader:
    read_woven = woven.open()
    frame = lru_cache(1)(lambda index: read_woven(index, WHOLE, WHOLE))  # its two fields come in turn

    def read(index: int, rows: slice, cols: slice) -> Array:
        # The other field's rows are interpolated, for whatever overlooks the masks.
        field, gaps = frame(index // 2).copy(), np.flatnonzero(_lacking(woven, index))
        above, below = field[abs(gaps - 1)], field[np.where(gaps + 1 < len(field), gaps + 1, gaps - 1)]
        field[gaps] = np.add(above, below, dtype=np.result_type(field, np.float32)) / 2
        return np.asarray(field[rows, cols])

    return read


def _open_masks(woven: Clip) -> Reader:
    read = woven.open_masks()
    return lambda index, rows, cols: read(index // 2, rows, cols) * ~_lacking(woven, index)[rows, None]
