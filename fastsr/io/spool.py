"""A temporary file for decoded frames that do not fit in memory, so that none is decoded in each pass."""

import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import BinaryIO

import numpy as np

from fastsr.io.metadata import Array


class Spool:
    """Frames by a key. The file has no name, so it vanishes with this object or the process."""

    def __init__(self, folder: Path | None, spare_bytes: int) -> None:
        """Keep frames in a folder, by default the system's, for as long as it has `spare_bytes` free."""
        self._folder, self._spare_bytes, self._lock = folder or tempfile.gettempdir(), spare_bytes, threading.Lock()
        self.maps: dict[Hashable, Callable[[], Array]] = {}
        """What maps each frame anew, so that its pages do not stay resident."""

    @cached_property
    def _file(self) -> BinaryIO:
        file = tempfile.TemporaryFile("a+b", buffering=0, dir=self._folder)  # noqa: SIM115
        weakref.finalize(self, file.close)
        return file

    def put(self, key: Hashable, pixels: Array) -> None:
        """Keep a frame, if there is room."""
        with self._lock, suppress(OSError):  # the frame can still be decoded
            if key not in self.maps and shutil.disk_usage(self._folder).free > self._spare_bytes:
                offset = self._file.seek(0, os.SEEK_END)
                if self._file.write(np.ascontiguousarray(pixels).data) == pixels.nbytes:
                    self.maps[key] = partial(np.memmap, self._file, pixels.dtype, "r", offset, pixels.shape)
