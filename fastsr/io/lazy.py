"""Frames that stay in their files until a window of one is asked for."""

import math
import operator
import os
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastsr.io.clip import WHOLE, Clip, Reader, upright
from fastsr.io.errors import FileError, blame
from fastsr.io.metadata import Array
from fastsr.io.spool import Spool

_MOST_OPEN_FILES = 32


class _Slot:
    """A file's reader, opened on first use. Dropping the slot closes the file."""

    def __init__(self, clips: Sequence[Clip], number: int) -> None:
        self.clip, self.lock = clips[number], threading.Lock()
        self._reader: Reader | None = None

    def read(self, index: int, rows: slice, cols: slice) -> Array:
        with blame(self.clip.path):
            reader, self._reader = self._reader or self.clip.open(), None  # one that fails is not used again
            pixels, self._reader = reader(index, rows, cols), reader
        return pixels


def _decode(slots: Any, number: int, index: int) -> Array:
    slot: _Slot = slots(number)
    with slot.lock:
        pixels, clip = slot.read(index, WHOLE, WHOLE), slot.clip
    if pixels.shape[:2] != clip.stored_shape[:2]:
        raise FileError(f"{clip.path}: frame {index} is {pixels.shape[:2]}, not {clip.stored_shape[:2]} pixels")
    return pixels


class FrameSource:
    """Gives upright windows of the selected frames, alpha included, to any thread or process."""

    def __init__(self, clips: Sequence[Clip], entries: Sequence[tuple[int, int]], cache_bytes: int) -> None:
        """Take the files, and for each frame the number of its file and its index there."""
        self.clips, self.entries, self._cache_bytes = clips, entries, cache_bytes
        self._start()

    def _start(self) -> None:
        first = self.clips[self.entries[0][0]]
        size = math.prod(first.stored_shape) * np.dtype(first.metadata.dtype).itemsize
        held = max(self._cache_bytes // size, 1)
        self._slots = lru_cache(_MOST_OPEN_FILES)(partial(_Slot, self.clips))
        self._decoded = lru_cache(held)(partial(_decode, self._slots))
        self._spool = Spool(size * len(self.entries)) if len(self.entries) > held else None
        self._process = os.getpid()

    def __reduce__(self) -> tuple[Any, ...]:
        return FrameSource, (self.clips, self.entries, self._cache_bytes)

    def window(self, frame: int, rows: slice, cols: slice, *, again: bool) -> tuple[Clip, Array]:
        """Return a frame's clip and a view of a window with explicit bounds; `again` if more of it will be wanted."""
        number, index = self.entries[frame]
        clip = self.clips[number]
        if self._process != os.getpid():
            self._start()  # a forked child must not share file positions or locks
        rows, cols = clip.stored_window(rows, cols)
        if clip.windowed:
            with (slot := self._slots(number)).lock:
                pixels = slot.read(index, rows, cols)
        elif self._spool and (kept := self._spool.get(frame, rows)) is not None:
            pixels = kept[:, cols]
        else:
            whole = self._decoded(number, index)
            if self._spool and again:
                self._spool.put(frame, whole)
            pixels = whole[rows, cols]
        return clip, upright(pixels, clip.orientation)


@dataclass(frozen=True, eq=False)
class LazyFrames:
    """A read-only, picklable stack of frames or masks, safe to share between threads.

    Index it with integers and slices, as in ``frames[k]`` or ``frames[k, 0:256, 512:768]``, to get a new NumPy
    array. ``numpy.asarray(frames)`` reads all of it.

    Attributes
    ----------
    shape : tuple of int
        (frame, row, col) or (frame, row, col, channel).
    dtype : numpy.dtype
        The files' own type in native byte order, or bool for masks.
    """

    source: FrameSource = field(repr=False)
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    of_masks: bool = field(default=False, repr=False)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def windowed(self) -> bool:
        """Whether a window costs less to read than its whole frame."""
        return all(clip.windowed for clip in self.source.clips)

    @property
    def sequential(self) -> bool:
        """Whether frames are decoded from those before them, so that reading them out of order is slow."""
        return not self.windowed and len(self.source.clips) < len(self)

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return (self[frame] for frame in range(len(self)))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self[:], dtype)

    def __getitem__(self, key: Any) -> Array:
        parts = list(key) if isinstance(key, tuple) else [key]
        if parts and parts[-1] is Ellipsis:
            parts.pop()
        again = len(parts) > 1  # whoever takes whole frames goes through them once, or holds them
        parts += [WHOLE] * (3 - len(parts))
        frames, rows, cols = (_span(part, length) for part, length in zip(parts, self.shape[:3], strict=False))
        out = np.empty((len(frames), len(rows), len(cols), *self.shape[3:]), self.dtype)
        if out.size:
            bounds = [slice(min(span[0], span[-1]), max(span[0], span[-1]) + 1) for span in (rows, cols)]
            for frame, target in zip(frames, out, strict=True):
                target[:] = self._window(frame, *bounds, again=again)[:: rows.step, :: cols.step]
        return out[(*(WHOLE if isinstance(part, slice) else 0 for part in parts[:3]), *parts[3:])]

    def _window(self, frame: int, rows: slice, cols: slice, *, again: bool = False) -> Array:
        clip, pixels = self.source.window(frame, rows, cols, again=again)
        if self.of_masks:
            return np.ones(pixels.shape[:2], bool) if clip.opaque_from is None else pixels[..., -1] >= clip.opaque_from
        if pixels.ndim == 2:
            return pixels
        return pixels[..., 0] if self.ndim == 3 else pixels[..., : self.shape[3]]


def _span(part: Any, length: int) -> range:
    if isinstance(part, slice):
        return range(length)[part]
    position = range(length)[operator.index(part)]
    return range(position, position + 1)
