"""From floats in the input's units to the type that a file stores, counting what is lost."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastsr.core.arrays import Array
from fastsr.io.colour import profile
from fastsr.io.errors import FileError
from fastsr.io.formats import DISPLAY_TYPES, format_of
from fastsr.io.metadata import Metadata

# Signs that an image is in other units than the type that is asked for:
_MOST_OVERSHOOT = 0.5  # of the type's range
_LEAST_REACH = 2  # fractions that all lie nearer to zero are on a scale from 0 to 1


def stored_dtype(path: Path, metadata: Metadata, dtype: DTypeLike | None, image_dtype: DTypeLike) -> np.dtype[Any]:
    """Return the type to store: the one asked for, or the input's if the format holds it."""
    entry = format_of(path, writing=True)
    if np.dtype(image_dtype).kind not in "buif":
        raise FileError(f"{path}: the image's values are {image_dtype}, not real numbers")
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
        entry, floats = format_of(path, writing=True), dtype.kind == "f"
        source = None if metadata.dtype is None else np.dtype(metadata.dtype)
        raw, signal = metadata.raw if shape[2:] == (3,) else None, metadata.signal
        viewed = "colour profile" in entry.keeps or entry.is_picture
        self.path, self.dtype, self.gain, self.developed = path, dtype, 1.0, False
        self._tone: Callable[[Array], Array] | None = None  # gives values that are 1 at white
        if raw and entry.name == "DNG":
            self._tone = raw.normalised
        elif raw:
            self._tone, self.developed = raw.linear if floats else raw.develop, True
        elif source is not None and source.kind == "u" and not floats:
            white = np.iinfo(source).max
            if signal and signal.hdr and viewed and shape[2:] in ((), (1,), (3,)):
                self._tone, self.developed = lambda values: signal.develop(values / white), True
            elif {source.name, dtype.name} == set(DISPLAY_TYPES):
                self.gain = np.iinfo(dtype).max / white
        self._in_range = floats or self._tone or self.gain != 1 or (source is not None and source == dtype)

        self.metadata = metadata
        """That which is true of the converted pixels."""
        if self.developed and not entry.is_video:
            self.metadata = replace(metadata, icc_profile=profile(linear=floats))
        elif signal and signal.wide and not (signal.hdr or metadata.icc_profile or entry.is_video):
            self.metadata = replace(metadata, icc_profile=profile(signal.primaries))
        self.clipped = self.missing = 0
        self.missing_as = "0"  # a writer that can do better says so
        self._low, self._high, self._fractional = np.inf, -np.inf, False

    def __call__(self, pixels: Array) -> Array:
        """Return the pixels as the file stores them."""
        if self.dtype.kind == "f":
            return np.asarray(self._tone(pixels) if self._tone else pixels, self.dtype)
        limits = np.iinfo(self.dtype)
        values: Array = pixels.astype(np.float32 if self.dtype.itemsize <= 2 else np.float64)
        values = self._tone(values) * limits.max if self._tone else np.multiply(values, self.gain, out=values)
        unknown = np.isnan(values)
        self.missing += _count_pixels(unknown)
        values[unknown] = 0
        low, high = float(values.min()), float(values.max())
        self._low, self._high = min(self._low, low), max(self._high, high)
        rounded = np.rint(values)
        self._fractional = self._fractional or not np.array_equal(rounded, values)
        top = limits.max if limits.bits < 64 else np.nextafter(float(limits.max), 0)  # else it rounds up and wraps
        if low < limits.min or high > top:
            self.clipped += _count_pixels((rounded < limits.min) | (rounded > top))
            np.clip(rounded, limits.min, top, out=rounded)
        return np.asarray(rounded, self.dtype)

    def require_same_units(self) -> None:
        """Refuse what was converted, if it is in other units than the type's."""
        if self._in_range:
            return
        limits = np.iinfo(self.dtype)
        overshoot = max(limits.min - self._low, self._high - limits.max) / (limits.max - limits.min)
        flattened = self._fractional and max(-self._low, self._high) < _LEAST_REACH
        if overshoot > _MOST_OVERSHOOT or flattened:
            raise FileError(
                f"{self.path}: values from {self._low:.6g} to {self._high:.6g} would not survive as {self.dtype}; "
                "write float32 to a .tif, or scale them first"
            )


def _count_pixels(flags: Array) -> int:
    return int(np.count_nonzero(flags.any(axis=2) if flags.ndim == 3 else flags)) if flags.any() else 0
