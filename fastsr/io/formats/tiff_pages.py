"""The pages of a TIFF as one array, of which only the tiles or strips that are asked for get decoded."""

import itertools
import math
import weakref
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from fastsr.io.errors import FileError
from fastsr.io.metadata import Array


def stacks(file: tifffile.TiffFile) -> dict[str, Any]:
    """Return the file's series by number, without thumbnails and mask bands."""
    series = [
        entry for entry in file.series if not (entry.keyframe.is_reduced or entry.keyframe.is_mask)
    ] or file.series
    layouts = {(entry.shape, entry.dtype, entry.keyframe.hash) for entry in series}
    # Appending frames one by one makes each its own series; in OME, though, series are separate scenes.
    if len(series) > 1 and len(layouts) == 1 and len(series[0]) == 1 and not file.is_ome:
        first = series[0]
        pages = [entry[0] for entry in series]
        series = [tifffile.TiffPageSeries(pages, (len(pages), *first.shape), first.dtype, "I" + first.axes)]
    return {str(number): entry for number, entry in enumerate(series)}


class Pages:
    """One series of a TIFF, indexed by an integer or a slice for every axis."""

    def __init__(self, path: Path, name: str) -> None:
        """Open the file, which closes with this object."""
        file = tifffile.TiffFile(path)
        weakref.finalize(self, file.close)
        self._file, self._series = file, stacks(file)[name]

    def __getitem__(self, key: tuple[int | slice, ...]) -> Array:
        shape, keyframe = self._series.shape, self._series.keyframe
        spans = [
            range(*part.indices(length)) if isinstance(part, slice) else range(part, part + 1)
            for part, length in zip(key, shape, strict=True)
        ]
        # Axes of length 1 aside, a series is some axes that count pages and then the axes of a page.
        long = [(span, length) for span, length in zip(spans, shape, strict=True) if length > 1]
        inner = [long.pop()[0] if length > 1 else range(1) for length in reversed(keyframe.shaped)][::-1]
        numbers = np.arange(math.prod(length for _, length in long)).reshape([length for _, length in long])
        numbers = numbers[tuple(slice(span.start, span.stop) for span, _ in long)]
        pixels = np.zeros((numbers.size, *map(len, inner)), keyframe.dtype)
        for number, out in zip(numbers.ravel(), pixels, strict=True):
            self._decode(self._series[int(number)], inner, out)
        return pixels.reshape([len(span) for span, part in zip(spans, key, strict=True) if isinstance(part, slice)])

    def _decode(self, page: Any, spans: list[range], out: Array) -> None:
        """Fill `out` from a page, whose axes are (plane, depth, row, col, sample)."""
        keyframe = page.keyframe
        height, width, samples = keyframe.shaped[2:]
        if keyframe.is_tiled:
            segment = (1, keyframe.tiledepth, keyframe.tilelength, keyframe.tilewidth, samples)
        else:
            segment = (1, 1, min(keyframe.rowsperstrip, height), width, samples)
        handle = page.parent.filehandle
        if not all(isinstance(side, int) and side > 0 for side in segment):
            raise FileError(f"{handle.path}: damaged: its tiles or strips have the size {segment[2:4]}")
        grid = [-(-length // side) for length, side in zip(keyframe.shaped, segment, strict=True)]
        if len(page.dataoffsets) < math.prod(grid):
            raise FileError(f"{handle.path}: damaged: a page has too few tiles or strips for its size")
        touched = [range(span.start // side, -(-span.stop // side)) for span, side in zip(spans, segment, strict=True)]
        handle.open()  # the other files of an OME set are kept closed
        try:
            for cell in itertools.product(*touched):
                index = int(np.ravel_multi_index(cell, grid))
                if not page.databytecounts[index]:
                    continue  # a sparse file leaves out its empty tiles
                handle.seek(page.dataoffsets[index])
                encoded = handle.read(page.databytecounts[index])
                pixels = keyframe.decode(encoded, index, jpegtables=page.jpegtables, jpegheader=keyframe.jpegheader)[0]
                source, target = [], []
                for span, step, side in zip(spans, cell, segment, strict=True):
                    start, stop = max(span.start, step * side), min(span.stop, (step + 1) * side)
                    source.append(slice(start - step * side, stop - step * side))
                    target.append(slice(start - span.start, stop - span.start))
                out[tuple(target)] = pixels[np.newaxis][tuple(source)]
        finally:
            if page.parent is not self._file:
                handle.close()
