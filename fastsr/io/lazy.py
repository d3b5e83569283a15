"""Frames that stay in their files until a window of one is asked for."""

import operator
import os
import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastsr.io.clip import WHOLE, Clip, Reader, upright
from fastsr.io.errors import FileError, blame
from fastsr.io.metadata import Array

_MOST_OPEN_FILES = 32


@dataclass
class _Slot:
    """A file's reader, opened on first use. Dropping the slot closes the file."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    reader: Reader | None = None


@dataclass
class _Holdings:
    """One process's open files and decoded frames, least recently used first."""

    process: int = field(default_factory=os.getpid)
    lock: threading.Lock = field(default_factory=threading.Lock)
    slots: OrderedDict[int, _Slot] = field(default_factory=OrderedDict)
    decoded: OrderedDict[tuple[int, int], Array] = field(default_factory=OrderedDict)


class FrameSource:
    """Gives upright windows of the selected frames, alpha included, to any thread or process."""

    def __init__(self, clips: Sequence[Clip], entries: Sequence[tuple[int, int]], cache_bytes: int) -> None:
        """Take the files, and for each frame the number of its file and its index there."""
        self.clips, self.entries, self._cache_bytes = clips, entries, cache_bytes
        self._holdings = _Holdings()

    def __reduce__(self) -> tuple[Any, ...]:
        return FrameSource, (self.clips, self.entries, self._cache_bytes)

    def window(self, frame: int, rows: slice, cols: slice) -> tuple[Clip, Array]:
        """Return a frame's clip and a view of a window with explicit bounds."""
        number, index = self.entries[frame]
        clip = self.clips[number]
        if self._holdings.process != os.getpid():
            self._holdings = _Holdings()  # a forked child must not share file positions or locks
        holdings = self._holdings
        with holdings.lock:
            slot = holdings.slots.setdefault(number, _Slot())
            holdings.slots.move_to_end(number)
            if len(holdings.slots) > _MOST_OPEN_FILES:
                holdings.slots.popitem(last=False)
        stored = clip.stored_window(rows, cols)
        with slot.lock, blame(clip.path):
            reader, slot.reader = slot.reader or clip.open(), None  # one that fails is not used again
            pixels = reader(index, *stored) if clip.windowed else self._whole(holdings, reader, number, index)[stored]
            slot.reader = reader
        return clip, upright(pixels, clip.orientation)

    def _whole(self, holdings: _Holdings, reader: Reader, number: int, index: int) -> Array:
        with holdings.lock:
            pixels = holdings.decoded.get((number, index))
        if pixels is None:
            pixels, clip = reader(index, WHOLE, WHOLE), self.clips[number]
            if pixels.shape[:2] != clip.stored_shape[:2]:
                raise FileError(f"{clip.path}: frame {index} is {pixels.shape[:2]}, not {clip.stored_shape[:2]} pixels")
        with holdings.lock:
            holdings.decoded[number, index] = pixels
            holdings.decoded.move_to_end((number, index))
            while len(holdings.decoded) > max(1, self._cache_bytes // pixels.nbytes):
                holdings.decoded.popitem(last=False)
        return pixels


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
        parts += [WHOLE] * (3 - len(parts))
        frames, rows, cols = (_span(part, length) for part, length in zip(parts, self.shape[:3], strict=False))
        out = np.empty((len(frames), len(rows), len(cols), *self.shape[3:]), self.dtype)
        if out.size:
            bounds = [slice(min(span[0], span[-1]), max(span[0], span[-1]) + 1) for span in (rows, cols)]
            for frame, target in zip(frames, out, strict=True):
                target[:] = self._window(frame, *bounds)[:: rows.step, :: cols.step]
        return out[(*(WHOLE if isinstance(part, slice) else 0 for part in parts[:3]), *parts[3:])]

    def _window(self, frame: int, rows: slice, cols: slice) -> Array:
        clip, pixels = self.source.window(frame, rows, cols)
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
