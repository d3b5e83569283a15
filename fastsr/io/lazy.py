"""Frames that stay in their files until a window of one is asked for."""

import math
import operator
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastsr.core.arrays import Array
from fastsr.io.clip import WHOLE, Clip, Reader, upright
from fastsr.io.errors import FileError, blame
from fastsr.io.spool import Spool

_MOST_OPEN_FILES = 32


class _Slot:
    """The reader of a file's pixels or masks, opened on first use. Dropping the slot closes the file."""

    def __init__(self, clips: Sequence[Clip], number: int, *, masks: bool = False) -> None:
        self.clip, self._lock = clips[number], threading.Lock()
        self._open = self.clip.open_masks if masks else self.clip.open
        self._reader: Reader | None = None

    def read(self, index: int, rows: slice, cols: slice) -> Array:
        with self._lock, blame(self.clip.path):
            reader, self._reader = self._reader or self._open(), None  # one that fails is not used again
            pixels, self._reader = reader(index, rows, cols), reader
        return pixels


def _decode(slots: Callable[[int], _Slot], number: int, index: int) -> Array:
    slot = slots(number)
    pixels, clip = slot.read(index, WHOLE, WHOLE), slot.clip
    if pixels.shape[:2] != clip.stored_shape[:2]:
        raise FileError(f"{clip.path}: frame {index} is {pixels.shape[:2]}, not {clip.stored_shape[:2]} pixels")
    return pixels


class FrameSource:
    """Gives windows of some files' frames, as they are stored, to any thread or process."""

    def __init__(self, clips: Sequence[Clip], count: int, cache_bytes: int, folder: Path | None = None) -> None:
        """Prepare for `count` frames. Those that exceed `cache_bytes` wait in `folder` once they are decoded."""
        self.clips, self._count, self._cache_bytes, self._folder = clips, count, cache_bytes, folder
        self._start()

    def _start(self) -> None:
        size = math.prod(self.clips[0].stored_shape) * np.dtype(self.clips[0].metadata.dtype).itemsize
        held = max(self._cache_bytes // size, 1)
        self._slots = lru_cache(_MOST_OPEN_FILES)(partial(_Slot, self.clips))
        self._mask_slots = lru_cache(_MOST_OPEN_FILES)(partial(_Slot, self.clips, masks=True))
        self._decoded = lru_cache(held)(partial(_decode, self._slots))
        self._spool = Spool(self._folder, size * self._count) if self._count > held else None
        self._process = os.getpid()

    def __reduce__(self) -> tuple[Any, ...]:
        return FrameSource, (self.clips, self._count, self._cache_bytes)  # a worker has a folder of its own

    def pixels(self, number: int, index: int, rows: slice, cols: slice, *, again: bool = False) -> Array:
        """Return a view of a window of a file's frame, alpha included; `again` if more of it will be wanted."""
        self._after_fork()
        if self.clips[number].windowed:
            return self._slots(number).read(index, rows, cols)
        if self._spool and (kept := self._spool.get((number, index), rows)) is not None:
            return kept[:, cols]
        whole = self._decoded(number, index)
        if self._spool and again:
            self._spool.put((number, index), whole)
        return whole[rows, cols]

    def masks(self, number: int, index: int, rows: slice, cols: slice, *, again: bool = False) -> Array:
        """Return what both the file's masks and its alpha leave of a window."""
        self._after_fork()
        masks, opaque_from = self._mask_slots(number).read(index, rows, cols), self.clips[number].opaque_from
        if opaque_from is None:
            return masks
        return np.asarray(masks * (self.pixels(number, index, rows, cols, again=again)[..., -1] >= opaque_from))

    def _after_fork(self) -> None:
        if self._process != os.getpid():
            self._start()  # a forked child must not share file positions or locks


class Planes(np.ndarray[Any, Any]):
    """An array whose first axis is depth. `fastsr.super_resolve` does not take it for frames."""

    in_depth = True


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
    in_depth : bool
        Whether the first axis is depth, which `fastsr.super_resolve` does not take for frames.
    """

    source: FrameSource = field(repr=False)
    entries: Sequence[tuple[int, int]] = field(repr=False)  # each frame's file, and its index there
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    of_masks: bool = field(default=False, repr=False)
    in_depth: bool = field(default=False, repr=False)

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

    def loaded(self) -> Array:
        """Return all frames in memory. Unlike ``frames[:]``, planes in depth stay marked as such.

        Returns
        -------
        numpy.ndarray
        """
        return self[:].view(Planes) if self.in_depth else self[:]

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

    def _window(self, frame: int, rows: slice, cols: slice, *, again: bool) -> Array:
        number, index = self.entries[frame]
        clip, read = self.source.clips[number], self.source.masks if self.of_masks else self.source.pixels
        pixels = upright(read(number, index, *clip.stored_window(rows, cols), again=again), clip.orientation)
        if pixels.ndim == 2:
            return pixels
        return pixels[..., 0] if self.ndim == 3 else pixels[..., : self.shape[3]]


def _span(part: Any, length: int) -> range:
    if isinstance(part, slice):
        return range(length)[part]
    position = range(length)[operator.index(part)]
    return range(position, position + 1)
