"""What an image needs for a format to mean the same by it: its flux, the order of its rows, and its gaps."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastsr.io.conversion import Converted, Converter
from fastsr.io.formats import format_of, handler
from fastsr.io.metadata import Array, Metadata, Placement

_WITH_ALPHA = ("PNG", "WebP", "TIFF")


@dataclass(frozen=True)
class _Adapted:
    """An image on disk, times a factor and perhaps upside down."""

    source: Any
    factor: float
    flipped: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.source.shape)

    @property
    def dtype(self) -> Any:
        return self.source.dtype

    def __getitem__(self, window: tuple[slice, slice]) -> Array:
        rows, height = range(self.shape[0])[window[0]], self.shape[0]
        stored = slice(height - rows.stop, height - rows.start) if self.flipped else window[0]
        return _in_memory(self.source[stored, window[1]], self.factor, flipped=self.flipped)


def _in_memory(pixels: Array, factor: float, *, flipped: bool) -> Array:
    pixels = pixels[::-1] if flipped else pixels
    return pixels if factor == 1 else pixels * np.result_type(pixels, np.float32).type(factor)


def upside_down(path: Path, metadata: Metadata) -> bool:
    """Tell whether an output must be turned to be seen upright. FITS starts at the bottom unless it says otherwise.

    A TIFF is an array as often as a picture, so it is turned only on the word of the header.
    """
    entry = format_of(path, writing=True)
    if entry.name == "TIFF":
        return metadata.row_order == "BOTTOM-UP"
    viewed = entry.writer in ("pictures", "video_encoder")
    return viewed and metadata.fits_header is not None and metadata.row_order != "TOP-DOWN"


def adapted(path: Path, source: Any, placement: Placement, dtype: DTypeLike | None) -> tuple[Any, DTypeLike | None]:
    """Return the image as its file must hold it, and the type to ask for: floats, where integers would lose by it."""
    metadata, entry = placement.metadata, format_of(path, writing=True)
    factor = handler(path, writing=True).flux_factor(placement) if entry.name == "FITS" else 1.0
    gaps = metadata.restoration and metadata.restoration.has_gaps and "float32" in entry.dtypes
    marks_gaps = entry.name == "TIFF" and (metadata.geo or _is_photograph(metadata, source.shape))
    integers = metadata.dtype is not None and np.dtype(metadata.dtype).kind != "f"
    if (
        dtype is None
        and integers
        and (
            factor != 1
            or (entry.name == "FITS" and metadata.restoration and metadata.fits_header)
            or (gaps and not marks_gaps)
        )
    ):
        dtype = np.result_type(np.float32, source.dtype)
    flipped = upside_down(path, metadata)
    if isinstance(source, np.ndarray):
        return _in_memory(source, factor, flipped=flipped), dtype
    return _Adapted(source, factor, flipped), dtype


def _is_photograph(metadata: Metadata, shape: tuple[int, ...]) -> bool:
    return shape[2:] == (3,) and not (metadata.channel_names or metadata.convention or metadata.geo)


class Transparent(Converted):
    """An image that comes with one more channel, which is opaque where it has a value."""

    def __getitem__(self, window: tuple[slice, slice]) -> Array:
        alpha = ~self.missing(window) * self.dtype.type(np.iinfo(self.dtype).max)
        return np.dstack([super().__getitem__(window), alpha])


def converted(path: Path, source: Any, shape: tuple[int, ...], converter: Converter, metadata: Metadata) -> Converted:
    """Return the image that a writer takes, with alpha if only that can mark its gaps."""
    name = format_of(path, writing=True).name
    gaps = metadata.restoration and metadata.restoration.has_gaps and converter.dtype.kind == "u"
    plain = name != "TIFF" or (_is_photograph(metadata, shape) and ".ome." not in path.name.lower())
    if not (gaps and name in _WITH_ALPHA and plain):
        return Converted(source, shape, converter)
    converter.missing_as = "transparent"
    return Transparent(source, shape, converter)
