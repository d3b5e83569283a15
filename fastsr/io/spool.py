"""A temporary file for decoded frames that do not fit in memory, so that none is decoded in each pass."""

import math
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Hashable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from fastsr.core.arrays import Array


class Spool:
    """Frames by a key. The file has no name, so it vanishes with this object or the process."""

    def __init__(self, folder: Path | None, spare_bytes: int) -> None:
        """Keep frames in a folder, by default the system's, for as long as it has `spare_bytes` free."""
        self._folder, self._spare_bytes, self._lock = folder or tempfile.gettempdir(), spare_bytes, threading.Lock()
        self._places: dict[Hashable, tuple[int, tuple[int, ...], np.dtype[Any]]] = {}

    @cached_property
    def _file(self) -> Any:
        file = tempfile.TemporaryFile(buffering=0, dir=self._folder)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def put(self, key: Hashable, pixels: Array) -> None:
        """Keep a frame, if there is room."""
        with self._lock, suppress(OSError):  # the frame can still be decoded
            if key not in self._places and shutil.disk_usage(self._folder).free > self._spare_bytes:
                offset = self._file.seek(0, os.SEEK_END)
                if self._file.write(np.ascontiguousarray(pixels).data) == pixels.nbytes:
                    self._places[key] = offset, pixels.shape[1:], pixels.dtype

    def get(self, key: Hashable, rows: slice) -> Array | None:
        """Return some rows of a frame, with explicit bounds, if it was kept."""
        if key not in self._places:
            return None
        offset, row_shape, dtype = self._places[key]
        pixels = np.empty((rows.stop - rows.start, *row_shape), dtype)
        with self._lock:  # a memory map would stay resident, or take three times as long if made for each window
            self._file.seek(offset + rows.start * math.prod(row_shape) * dtype.itemsize)
            return pixels if self._file.readinto(pixels.data) == pixels.nbytes else None
