"""Frames that say where they lie, on the sky or on a map: giving them one shape, and taking points between them."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from fastsr.core.arrays import Array
from fastsr.core.grid import transform
from fastsr.io.clip import Clip, Opener, Reader
from fastsr.io.errors import FileError
from fastsr.io.metadata import Metadata


class Coordinates:
    """The world coordinates of some frames, for the `pointing` keyword of `fastsr.super_resolve`."""

    def __init__(self, metadata: Sequence[Metadata], shape: tuple[int, ...]) -> None:
        """Take each frame's metadata, and the shape that all have."""
        self._metadata, self._shape = metadata, shape
        self.shapes = np.array([each.unpadded_shape or shape for each in metadata])
        self._sky = lru_cache(2)(partial(_sky, metadata))  # a frame's and the reference's: thousands fill the memory

    def __reduce__(self) -> tuple[Any, ...]:
        return Coordinates, (self._metadata, self._shape)

    def carry(self, points: Array, frame: int, reference: int) -> Array:
        """Take (n, 2) points in (row, col) from one frame to another; NaN where that is not known."""
        here, there = self._metadata[frame].geo, self._metadata[reference].geo
        if here and there and here.transform and there.transform:
            return transform(np.linalg.inv(there.matrix) @ here.matrix, points)
        if not (self._metadata[frame].fits_header and self._metadata[reference].fits_header):
            return np.full(points.shape, np.nan)
        from fastsr.io.formats import fits_wcs

        return fits_wcs.carry(points, self._sky(frame), self._sky(reference))


def _sky(metadata: Sequence[Metadata], frame: int) -> Any:
    from fastsr.io.formats import fits_wcs

    return fits_wcs.of(metadata[frame])


def on_one_canvas(clips: Sequence[Clip]) -> list[Clip]:
    """Check that frames on a map share its system, and pad those with coordinates to one shape."""
    mapped = [clip for clip in clips if clip.metadata.geo and clip.metadata.geo.transform]
    for clip in mapped[1:]:
        first, other = mapped[0].metadata.geo, clip.metadata.geo
        if first and other and first.crs and other.crs and first.crs != other.crs:
            from fastsr.io.formats.geotiff import require_one_system

            require_one_system(mapped[0].path, first.crs, clip.path, other.crs)
    shapes = {clip.shape[:2] for clip in clips}
    if len(shapes) == 1 or not all(clip.metadata.located for clip in clips):
        return list(clips)
    if any(clip.bayer and clip.bayer != clips[0].bayer for clip in clips):
        raise FileError(f"{clips[0].path}: the frames differ in size and in their Bayer pattern")
    height, width = map(max, zip(*shapes, strict=True))
    return [_padded(clip, (height, width)) for clip in clips]


def _padded(clip: Clip, shape: tuple[int, int]) -> Clip:
    own = clip.shape[0], clip.shape[1]
    return replace(
        clip,
        stored_shape=(*shape, *clip.stored_shape[2:]),
        metadata=replace(clip.metadata, unpadded_shape=own),
        open=partial(_open_padded, clip.open, own, shape),
        masks=partial(_open_padded, clip.open_masks, own, shape),
    )


def _open_padded(open_reader: Opener, own: tuple[int, int], shape: tuple[int, int]) -> Reader:
    inner = open_reader()

    def read(index: int, rows: slice, cols: slice) -> Array:
        down, across = range(shape[0])[rows], range(shape[1])[cols]
        # A window that lies all in the padding takes one pixel, to learn the type and the channels.
        inside = [
            slice(min(span.start, side - 1), min(span.stop, side))
            for span, side in zip((down, across), own, strict=True)
        ]
        part = inner(index, *inside)
        pixels = np.zeros((len(down), len(across), *part.shape[2:]), part.dtype)
        if down.start < own[0] and across.start < own[1]:
            pixels[: part.shape[0], : part.shape[1]] = part
        return pixels

    return read
