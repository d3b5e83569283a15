"""Output larger than memory: a scratch file that tiles are written to, and that outlives an interruption."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastsr.core.arrays import Array
from fastsr.core.files import replacing
from fastsr.io.destination import check_output
from fastsr.io.errors import FileError
from fastsr.io.finding import PathLike
from fastsr.io.metadata import MARKER, Metadata, Pair, Window
from fastsr.io.output import Written
from fastsr.io.writing import checked_placement, save

_BLOCK = 256  # pixels a side
_STORED = np.dtype("<f4")
_HEADER_BYTES = 4096  # keeps blocks on their own pages, so that machines sharing a disk never write the same page


@dataclass
class Store:
    """A picklable float32 image on disk, read and written as ``store[r0:r1, c0:c1]``.

    Threads and processes may write at once to disjoint windows whose edges are multiples of 256, or the image's
    own edges. Pixels that were never written are 0.

    Attributes
    ----------
    path : pathlib.Path
        The scratch file. It holds a header and then blocks of 256x256 pixels, row by row.
    shape : tuple of int
        (row, col) or (row, col, channel).
    metadata : Metadata or None
        What the final file is written with. Set it within the block if the reference frame is only known then.
    resumed : bool
        Whether the scratch file was left by an earlier run.
    written : Written or None
        The account of the final file, once `create` has made it.
    """

    path: Path
    shape: tuple[int, ...]
    metadata: Metadata | None = None
    resumed: bool = False
    written: Written | None = None

    @property
    def dtype(self) -> np.dtype[np.float32]:
        """Always float32, whatever the final file stores."""
        return np.dtype(np.float32)

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)

    @property
    def chunks(self) -> tuple[int, int]:
        """The shape of a block."""
        return _BLOCK, _BLOCK

    @property
    def journal(self) -> Path:
        """A path for the caller's record of finished tiles, which is deleted whenever the scratch file is."""
        return self.path.with_name(self.path.name + ".journal")

    def __getitem__(self, window: Window) -> Array:
        rows, cols = self._spans(window)
        out = np.empty((len(rows), len(cols), *self.shape[2:]), np.float32)
        with self.path.open("rb") as file:
            for offset, part, within in self._pieces(rows, cols):
                out[part] = self._read_rows(file, offset, len(out[part]))[:, within]
        return out

    def __setitem__(self, window: Window, values: ArrayLike) -> None:
        rows, cols = self._spans(window)
        pixels = np.broadcast_to(values, (len(rows), len(cols), *self.shape[2:]))
        # Plain writes, unlike a memory map, leave no pages in this process and report a full disk as an error.
        with self.path.open("r+b") as file:
            for offset, part, within in self._pieces(rows, cols):
                piece = pixels[part]
                if piece.shape[1] < _BLOCK:
                    piece = self._read_rows(file, offset, len(piece))
                    piece[:, within] = pixels[part]
                file.seek(offset)
                file.write(np.ascontiguousarray(piece, _STORED).data)

    def _spans(self, window: Window) -> tuple[range, range]:
        parts = window if isinstance(window, tuple) else ()
        if len(parts) != 2 or not all(isinstance(part, slice) and part.step in (None, 1) for part in parts):
            raise IndexError(f"a store takes two plain slices, as in store[0:256, 256:512], not {window!r}")
        return range(self.shape[0])[window[0]], range(self.shape[1])[window[1]]

    def _offset(self, block_row: int, block_col: int, row: int = 0) -> int:
        block = block_row * math.ceil(self.shape[1] / _BLOCK) + block_col
        return _HEADER_BYTES + (block * _BLOCK + row) * _BLOCK * math.prod(self.shape[2:]) * _STORED.itemsize

    def _pieces(self, rows: range, cols: range) -> Iterator[tuple[int, Window, slice]]:
        """Yield, for each block touched: the file offset, the part of the window, and the columns of the block."""
        for block_row, part_rows, within_rows in _split(rows):
            for block_col, part_cols, within_cols in _split(cols):
                yield self._offset(block_row, block_col, within_rows.start), (part_rows, part_cols), within_cols

    def _read_rows(self, file: BinaryIO, offset: int, count: int) -> Array:
        shape = (count, _BLOCK, *self.shape[2:])
        file.seek(offset)
        return np.frombuffer(bytearray(file.read(math.prod(shape) * _STORED.itemsize)), _STORED).reshape(shape)

    def _prepare(self) -> None:
        """Keep a scratch file of this shape, or else start an empty one."""
        header = f"{MARKER} partial image, version 1, shape {self.shape}\n".encode()
        size = self._offset(math.ceil(self.shape[0] / _BLOCK), 0)
        if self.path.exists():
            with self.path.open("rb") as file:
                found = file.read(len(header))
            if found and not found.startswith(f"{MARKER} partial".encode()):
                raise FileError(f"{self.path}: is in the way, and is not the remains of an earlier run")
            self.resumed = found == header and self.path.stat().st_size == size
        if not self.resumed:
            self.journal.unlink(missing_ok=True)  # first, so that it never vouches for tiles that are gone
            with replacing(self.path, overwrite=True) as draft, draft.open("wb") as file:
                file.write(header)
                file.truncate(size)


def _split(span: range) -> Iterator[tuple[int, slice, slice]]:
    """Yield each block that a span touches, with their overlap as a slice of the span and of the block."""
    for block in range(span.start // _BLOCK, math.ceil(span.stop / _BLOCK)) if span else ():
        edge = block * _BLOCK
        start, stop = max(span.start, edge), min(span.stop, edge + _BLOCK)
        yield block, slice(start - span.start, stop - span.start), slice(start - edge, stop - edge)


@contextmanager
def create(
    path: PathLike,
    shape: tuple[int, ...],
    *,
    metadata: Metadata | None = None,
    scale: float | Pair = 1,
    origin: Pair = (0, 0),
    dtype: DTypeLike | None = None,
    overwrite: bool = False,
) -> Iterator[Store]:
    """Open an image on disk to be filled tile by tile, and turn it into the output when the block ends cleanly.

    The pixels gather in ``<path>.partial``. If the block raises or the process dies, that file stays, and the
    next call with the same path and shape reopens it. TIFF, npy and Zarr outputs are made from it in bounded
    memory; the other formats of `write` need the converted image to fit in memory.

    Parameters
    ----------
    path : path
        The output; its extension chooses the format.
    shape : tuple of int
        (row, col) or (row, col, channel).
    metadata, scale, origin, dtype, overwrite
        As for `write`.

    Yields
    ------
    Store
        The image to fill, in the input's units. Its `written` is set after the block.
    """
    shape = tuple(int(length) for length in shape)
    placement = checked_placement(path, metadata, scale, origin)
    target = check_output(path, overwrite=overwrite, metadata=metadata, dtype=dtype, shape=shape)
    store = Store(target.with_name(target.name + ".partial"), shape, metadata)
    store._prepare()
    yield store
    placement = replace(placement, metadata=store.metadata or Metadata())
    store.written = save(target, [store], placement, dtype, overwrite=overwrite)
    store.journal.unlink(missing_ok=True)
    store.path.unlink()
