"""A temporary file for decoded frames that do not fit in memory, so that none is decoded in each pass."""

import math
import shutil
import tempfile
import threading
import weakref
from contextlib import suppress
from typing import Any

import numpy as np

from fastsr.io.metadata import Array

_SPARE = 2  # the free space that must be there, in sizes of the file


class Spool:
    """Frames by a key. It keeps none if the disk is short of room, and vanishes with this object or the process."""

    def __init__(self, size: int) -> None:
        """Prepare for frames of `size` bytes in all."""
        self._lock, self._size = threading.Lock(), size
        self._file: Any = None
        self._places: dict[int, tuple[int, tuple[int, ...], np.dtype[np.generic]]] = {}
        self._end, self._usable = 0, True

    def put(self, key: int, pixels: Array) -> None:
        """Keep a frame, if there is room."""
        with self._lock, suppress(OSError):  # the frames can still be decoded
            if key in self._places:
                return
            usable, self._usable = self._usable, False
            if usable and not self._file and shutil.disk_usage(tempfile.gettempdir()).free > _SPARE * self._size:
                self._file = tempfile.TemporaryFile(prefix="fastsr-", buffering=0)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            if usable and self._file:
                self._file.seek(self._end)
                self._usable = self._file.write(np.ascontiguousarray(pixels).data) == pixels.nbytes
                if self._usable:
                    self._places[key] = self._end, pixels.shape, pixels.dtype
                    self._end += pixels.nbytes

    def get(self, key: int, rows: slice) -> Array | None:
        """Return some rows of a frame, with explicit bounds, if it was kept."""
        if key not in self._places or not self._file:
            return None
        start, shape, dtype = self._places[key]
        pixels = np.empty((rows.stop - rows.start, *shape[1:]), dtype)
        with self._lock:
            self._file.seek(start + rows.start * math.prod(shape[1:]) * dtype.itemsize)
            return pixels if self._file.readinto(pixels.data) == pixels.nbytes else None
