"""Windows of a compressed TIFF. Through Zarr, tifffile decodes only the tiles or strips that one touches."""

from typing import Any

import zarr
from zarr.storage import WrapperStore


class _WithRanges(WrapperStore[Any]):
    """A store that gives part of a chunk. Zarr 3.5 asks for that, and tifffile's store refuses."""

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        chunk = await super().get(key, prototype)
        return chunk if byte_range is None or chunk is None else chunk[byte_range.start : byte_range.end]


def as_array(series: Any) -> Any:
    """Return the finest level of one of tifffile's series as a Zarr array."""
    return zarr.open_array(_WithRanges(series.aszarr(level=0)), mode="r")
