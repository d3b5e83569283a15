"""Where the pixels of finished tiles go."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from fastsr.core.arrays import Array, Shape
from fastsr.core.devices import module_of, to_module
from fastsr.core.grid import Box


@runtime_checkable
class Resumable(Protocol):
    """An image on disk that outlives an interruption, as a store of `fastsr.io.create` does."""

    journal: Path
    chunks: Shape


@runtime_checkable
class Chunked(Protocol):
    """An array that lies in a store, as one of Zarr does."""

    store: Any
    chunks: tuple[int, ...]
    shards: tuple[int, ...] | None


@dataclass(frozen=True, eq=False)
class Sink:
    """An array-like of the output's shape, and what a run needs to know of it."""

    array: Any
    chunks: Shape | None = None
    """If other machines may write to it, the blocks that no two of them may share."""
    journal: Path | None = None
    """If a run into it can be resumed, where the finished tiles are listed."""

    @classmethod
    def of(cls, array: Any) -> "Sink":
        """Return the sink of anything that takes ``array[rows, cols] = tile``."""
        if isinstance(array, Resumable):
            return cls(array, array.chunks, array.journal)
        if isinstance(array, Chunked):
            rows, columns = (array.shards or array.chunks)[:2]
            return cls(array, (rows, columns))
        return cls(array)

    def write(self, tile: Box, pixels: Array) -> None:
        """Store the pixels of a tile."""
        self.array[tile.slices()] = to_module(pixels, module_of(self.array))
