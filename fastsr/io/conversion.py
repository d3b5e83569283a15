"""From floats in the input's units to the type that a file stores, with an account of what was lost."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastsr.io.colour import profile
from fastsr.io.errors import FileError
from fastsr.io.formats import format_of
from fastsr.io.metadata import Array, Metadata, Placement

_DISPLAY_TYPES = ("uint8", "uint16")  # by convention their full range runs from black to white
_BAND_SAMPLES = 2**22


@dataclass(frozen=True)
class Written:
    """What was written, and what the file could not hold.

    Attributes
    ----------
    path : pathlib.Path
        The file.
    dtype : numpy.dtype
        The type stored in it.
    clipped : int
        The pixels in which some channel lay outside the type's range and was clipped.
    missing : int
        The pixels in which some channel was NaN and was stored as `missing_as` says. Float files keep NaN.
    gain : float
        The factor on the values: 1, unless 8 bits were asked of a 16-bit input or the reverse.
    developed : bool
        Whether raw counts were turned into sRGB (linear sRGB, in a float file), or HDR values into sRGB.
    dropped : tuple of str
        What the input had and the file lacks, such as ``"EXIF"`` or ``"subtitles"``.
    missing_as : {"0", "transparent", "nodata", "masked"}
    """

    path: Path
    dtype: np.dtype[Any]
    clipped: int = 0
    missing: int = 0
    gain: float = 1.0
    developed: bool = False
    dropped: tuple[str, ...] = ()
    missing_as: str = "0"


def stored_dtype(path: Path, metadata: Metadata, dtype: DTypeLike | None, image_dtype: DTypeLike) -> np.dtype[Any]:
    """Return the type to store: the one asked for, or the input's if the format holds it."""
    entry = format_of(path, writing=True)
    if dtype is not None:
        try:
            wanted = np.dtype(dtype)
        except TypeError as error:
            raise FileError(f"{path}: {dtype!r} is not a dtype; use one of {', '.join(entry.dtypes)}") from error
    else:
        wanted = np.dtype(image_dtype if metadata.dtype is None else metadata.dtype)
        wanted = np.dtype("float32") if wanted.name in ("bool", "float16") else wanted
        no_depth_to_keep = metadata.raw or metadata.signal or (metadata.dtype is None and wanted.kind == "f")
        if (no_depth_to_keep and wanted.name not in entry.dtypes) or (metadata.raw and entry.name == "MP4"):
            return np.dtype(entry.dtypes[0])
    if wanted.name not in entry.dtypes:
        held = " or ".join(entry.dtypes)
        raise FileError(f"{path}: {entry.name} cannot hold {wanted.name}; write .tif, or set `dtype` to {held}")
    return np.dtype(wanted.name)


class Converter:
    """Converts the parts of an image, or the images of a video, and adds up the losses."""

    def __init__(self, path: Path, metadata: Metadata, dtype: np.dtype[Any], shape: tuple[int, ...]) -> None:
        """Prepare for images of `shape` that go to `path` as `dtype`."""
        self.path, self.dtype, self._gain = path, dtype, 1.0
        self._format, self._colour = format_of(path, writing=True), shape[2:] == (3,)
        self._raw = metadata.raw if self._colour else None
        self._balance = metadata.white_balance if self._colour and not self._raw else None
        self._source = None if metadata.dtype is None else np.dtype(metadata.dtype)
        viewed = "colour profile" in self._format.keeps or self._format.writer == "pictures"
        hdr = metadata.signal and metadata.signal.hdr and viewed and dtype.kind != "f" and shape[2:] in ((), (3,))
        self._hdr = metadata.signal if hdr and self._source is not None and self._source.kind == "u" else None
        self._sensor = self._raw if self._format.name == "DNG" else None
        if self._sensor:
            self._raw = None  # it stays undeveloped
        elif not (self._raw or self._hdr) and self._source and {self._source.name, dtype.name} == set(_DISPLAY_TYPES):
            self._gain = np.iinfo(dtype).max / np.iinfo(self._source).max
        self._clipped = self._missing = 0
        self.missing_as = "0"  # a writer that can do better says so
        self._low, self._high, self._fractional = np.inf, -np.inf, False

    @property
    def gain(self) -> float:
        """The factor on the values."""
        return self._gain

    def described(self, placement: Placement) -> Placement:
        """Return the placement with the metadata that is true of the converted pixels."""
        metadata, signal = placement.metadata, placement.metadata.signal
        if self._format.writer == "video_encoder":
            return placement
        if self._raw or self._hdr:
            icc_profile = profile(linear=self.dtype.kind == "f")
            metadata = replace(metadata, icc_profile=icc_profile, signal=signal and replace(signal, transfer=1))
        elif signal and signal.wide and not signal.hdr and not metadata.icc_profile:
            metadata = replace(metadata, icc_profile=profile(signal.primaries))
        return replace(placement, metadata=metadata)

    def __call__(self, pixels: Array) -> Array:
        """Return the pixels as the file stores them."""
        if self._balance:
            pixels = pixels * np.array(self._balance, np.float32)
        if self.dtype.kind == "f":
            return np.ascontiguousarray(self._raw.linear(pixels) if self._raw else pixels, self.dtype)
        limits = np.iinfo(self.dtype)
        values: Array = pixels.astype(np.float32 if self.dtype.itemsize <= 2 else np.float64)
        if self._raw:
            values = self._raw.develop(values) * limits.max
        elif self._hdr and self._source:
            values = self._hdr.develop(np.atleast_3d(values) / np.iinfo(self._source).max).reshape(values.shape)
            values *= limits.max
        elif self._sensor:
            black, white = np.array(self._sensor.black_level, np.float32), self._sensor.white_level
            values = ((values - black) / (white - black) / self._sensor.headroom).clip(0, 1) * limits.max
        else:
            values *= self._gain
        unknown = np.isnan(values)
        self._missing += _count_pixels(unknown)
        values[unknown] = 0
        low, high = float(values.min()), float(values.max())
        self._low, self._high = min(self._low, low), max(self._high, high)
        rounded = np.rint(values)
        self._fractional = self._fractional or not np.array_equal(rounded, values)
        top = limits.max if limits.bits < 64 else np.nextafter(float(limits.max), 0)  # else it rounds up and wraps
        if low < limits.min or high > top:
            self._clipped += _count_pixels((rounded < limits.min) | (rounded > top))
            np.clip(rounded, limits.min, top, out=rounded)
        return np.ascontiguousarray(rounded, self.dtype)

    def finish(self, placement: Placement) -> Written:
        """Return the account, or refuse values that are in other units than the type's."""
        own_range = (
            self._raw
            or self._hdr
            or self._sensor
            or self._gain != 1
            or (self._source is not None and self._source == self.dtype)
        )
        if self.dtype.kind != "f" and not own_range:
            limits = np.iinfo(self.dtype)
            overshoot = max(limits.min - self._low, self._high - limits.max) / (limits.max - limits.min)
            flattened = self._fractional and max(-self._low, self._high) < 2
            if overshoot > 0.5 or flattened:
                raise FileError(
                    f"{self.path}: values from {self._low:.6g} to {self._high:.6g} would not survive as {self.dtype}; "
                    "write float32 to a .tif, or scale them first"
                )
        developed, dropped = bool(self._raw or self._hdr), self._dropped(placement)
        return Written(
            self.path, self.dtype, self._clipped, self._missing, self._gain, developed, dropped, self.missing_as
        )

    def _dropped(self, placement: Placement) -> tuple[str, ...]:
        metadata, signal, video = placement.metadata, placement.metadata.signal, self._format.writer == "video_encoder"
        bits = signal.bits if signal else 8 * self.dtype.itemsize
        present = {
            "EXIF": metadata.exif,
            "colour profile": metadata.icc_profile,
            "pixel size": metadata.pixel_size,
            "FITS header": metadata.fits_header,
            "georeferencing": metadata.geo and (metadata.geo.crs or metadata.geo.transform),
            "channel names": any(metadata.channel_names or ()),
            "pixel aspect": metadata.pixel_aspect and abs(placement.aspect - 1) > 0.005 and not video,
            "HDR tags": signal and signal.hdr and not video,
            "bits past 10": self._format.name == "MP4" and self.dtype.itemsize > 1 and bits > 10,
            "colours past 256": self._format.name == "GIF" and self._colour,
        }
        lost = [name for name, there in present.items() if there and name not in self._format.keeps]
        return (*lost, *metadata.left_behind, *(metadata.recording.left_behind if video and metadata.recording else ()))


def _count_pixels(flags: Array) -> int:
    return int(np.count_nonzero(flags.any(axis=2) if flags.ndim == 3 else flags)) if flags.any() else 0


@dataclass(frozen=True)
class Converted:
    """An image, in memory or on disk, that is converted as a writer takes its parts. Take each part once."""

    source: Any
    shape: tuple[int, ...]
    converter: Converter

    @property
    def dtype(self) -> np.dtype[Any]:
        """The stored type."""
        return self.converter.dtype

    def __getitem__(self, window: tuple[slice, slice]) -> Array:
        rows, cols = (range(length)[part] for length, part in zip(self.shape, window, strict=False))
        out = np.empty((len(rows), len(cols), *self.shape[2:]), self.dtype)
        step = max(1, _BAND_SAMPLES // out[0].size)  # bounds the float temporaries
        for start in range(0, len(rows), step):
            band, target = rows[start : start + step], out[start : start + step]
            pixels = np.asarray(self.source[band.start : band.stop, cols.start : cols.stop])
            target[:] = self.converter(pixels.reshape(target.shape))
        return out

    def missing(self, window: tuple[slice, slice]) -> Array:
        """Return which pixels of a window are NaN in some channel."""
        return np.asarray(np.isnan(np.atleast_3d(self.source[window])).any(axis=2))

    def tiles(self, side: int) -> Iterator[tuple[slice, slice]]:
        """Yield the windows of square tiles, row by row."""
        for row in range(0, self.shape[0], side):
            for col in range(0, self.shape[1], side):
                yield slice(row, row + side), slice(col, col + side)

    def bands(self) -> Iterator[Array]:
        """Yield the image from top to bottom, some whole rows at a time."""
        step = max(1, _BAND_SAMPLES // int(np.prod(self.shape[1:])))
        return (self[row : row + step, :] for row in range(0, self.shape[0], step))
