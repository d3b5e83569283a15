"""An image on its way into a file: what the writers of all formats take, and the account of what they made of it."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastsr.core.arrays import Array
from fastsr.io.conversion import Converter, stored_dtype
from fastsr.io.formats import Format, format_of, handler, is_named_ome
from fastsr.io.metadata import Metadata, Placement, Window

_BAND_SAMPLES = 2**22  # that are converted at once
_SQUARE = 0.005  # the share by which the sides of a pixel may differ unseen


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


@dataclass(frozen=True)
class Output:
    """An image, in memory or on disk, that is converted as a writer takes its windows. Take each part once."""

    path: Path  # the final one, whose name may ask for a variant of the format
    source: Any
    converter: Converter
    placement: Placement  # with the metadata that is true of the converted pixels
    factor: Array  # for flux and white balance
    flipped: bool  # whether the file's first row is the source's last
    alpha: bool  # whether windows have one more channel, which is opaque where the image has a value
    following: Iterable[Any]  # the sources of a volume's other planes, or of a video's other frames
    depth: int  # the number of planes if it is a volume, and otherwise 0
    channel: int | None = None  # the only one to take

    @classmethod
    def of(
        cls,
        path: Path,
        source: Any,
        placement: Placement,
        dtype: DTypeLike | None,
        following: Iterable[Any],
        depth: int,
    ) -> "Output":
        """Decide what an image needs for a format to mean the same by it: its type, flux, order of rows and gaps."""
        entry, metadata, colour = format_of(path, writing=True), placement.metadata, source.shape[2:] == (3,)
        flux = handler(path, writing=True).flux_factor(placement) if entry.name == "FITS" else 1.0
        gaps = bool(metadata.restoration and metadata.restoration.has_gaps)
        takes_alpha = not depth and _takes_alpha(path, entry, metadata, colour=colour)
        # Integers would round away what calibrated data gain, and have no value for a gap.
        calibrated = flux != 1 or (entry.name == "FITS" and metadata.restoration and metadata.fits_header)
        unmarked = gaps and not takes_alpha and not (entry.name == "TIFF" and metadata.geo)
        integers = metadata.dtype is not None and np.dtype(metadata.dtype).kind != "f"
        if dtype is None and integers and "float32" in entry.dtypes and (calibrated or unmarked):
            dtype = np.result_type(np.float32, source.dtype)
        converter = Converter(path, metadata, stored_dtype(path, metadata, dtype, source.dtype), source.shape)
        balance = metadata.white_balance if colour and not metadata.raw else None
        factor = np.multiply(flux, balance or 1, dtype=np.result_type(np.float32, source.dtype))
        if alpha := gaps and takes_alpha and converter.dtype.kind == "u":
            converter.missing_as = "transparent"
        placement = replace(placement, metadata=converter.metadata)
        return cls(path, source, converter, placement, factor, _upside_down(entry, metadata), alpha, following, depth)

    @property
    def shape(self) -> tuple[int, ...]:
        """(row, col), or (row, col, channel) if there are several without alpha."""
        shape = tuple(self.source.shape)
        return shape[:2] if shape[2:] == (1,) or self.channel is not None else shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The stored type."""
        return self.converter.dtype

    @property
    def in_memory(self) -> bool:
        """Whether a writer may take the image whole."""
        return isinstance(self.source, np.ndarray)

    def series(self) -> Iterator["Output"]:
        """Yield this image, and then the other planes or frames."""
        return (replace(self, source=source) for source in itertools.chain([self.source], self.following))

    def __getitem__(self, window: Window) -> Array:
        rows, cols = self._spans(window)
        out = np.empty((len(rows), len(cols), *self.shape[2:]), self.dtype)
        step = max(1, _BAND_SAMPLES // out[0].size)  # bounds the float temporaries
        for start in range(0, len(rows), step):
            out[start : start + step] = self.converter(self._values(rows[start : start + step], cols))
        if self.alpha:
            return np.dstack([out, ~self.missing(window) * self.dtype.type(np.iinfo(self.dtype).max)])
        return out

    def missing(self, window: Window) -> Array:
        """Return which pixels of a window are NaN in some channel."""
        return np.asarray(np.isnan(np.atleast_3d(self._values(*self._spans(window)))).any(axis=2))

    def tiles(self, side: int) -> Iterator[Window]:
        """Yield the windows of square tiles, row by row."""
        for row, col in itertools.product(range(0, self.shape[0], side), range(0, self.shape[1], side)):
            yield slice(row, min(row + side, self.shape[0])), slice(col, min(col + side, self.shape[1]))

    def bands(self, rows: int | None = None) -> Iterator[Array]:
        """Yield the image from top to bottom, some whole rows at a time."""
        rows = rows or max(1, _BAND_SAMPLES // math.prod(self.shape[1:]))
        return (self[row : row + rows, :] for row in range(0, self.shape[0], rows))

    def _spans(self, window: Window) -> tuple[range, range]:
        return range(self.shape[0])[window[0]], range(self.shape[1])[window[1]]

    def _values(self, rows: range, cols: range) -> Array:
        top = self.shape[0] - rows.stop if self.flipped else rows.start
        values = np.asarray(self.source[top : top + len(rows), cols.start : cols.stop])[:: -1 if self.flipped else 1]
        values = values * self.factor if np.any(self.factor != 1) else values
        return values[..., self.channel or 0] if values.ndim > len(self.shape) else values

    def account(self, given: Metadata) -> Written:
        """Return what the file holds of the image and of the `given` metadata, once all of it has been taken."""
        converter, entry = self.converter, format_of(self.path, writing=True)
        converter.require_same_units()
        signal, video = given.signal, entry.is_video
        present = {
            "EXIF": given.exif,
            "colour profile": self.placement.metadata.icc_profile,
            "pixel size": given.pixel_size,
            "FITS header": given.fits_header,
            "georeferencing": given.geo and (given.geo.crs or given.geo.transform),
            "channel names": any(given.channel_names or ()),
            "pixel aspect": given.pixel_aspect and abs(self.placement.aspect - 1) > _SQUARE and not video,
            "HDR tags": signal and signal.hdr and not (video or converter.developed),
            "bits past 10": entry.name == "MP4" and self.dtype.itemsize > 1 and (not signal or signal.bits > 10),
            "the video's place": given.recording and "location" in dict(given.recording.tags) and not video,
            "colours past 256": entry.name == "GIF" and self.shape[2:],
        }
        dropped = [name for name, there in present.items() if there and name not in entry.keeps]
        dropped += given.left_behind + (given.recording.left_behind if video and given.recording else ())
        losses = converter.clipped, converter.missing, converter.gain, converter.developed
        return Written(self.path, self.dtype, *losses, tuple(dropped), converter.missing_as)


def _takes_alpha(path: Path, entry: Format, metadata: Metadata, *, colour: bool) -> bool:
    """Tell whether a file marks gaps by alpha. The programs for a scientific TIFF would take that for a channel."""
    scientific = metadata.channel_names or metadata.convention or metadata.geo or is_named_ome(path)
    return entry.name in ("PNG", "WebP") or (entry.name == "TIFF" and colour and not scientific)


def _upside_down(entry: Format, metadata: Metadata) -> bool:
    """Tell whether an output must be turned to be seen upright. FITS starts at the bottom unless it says otherwise.

    A TIFF is an array as often as a picture, so it is turned only on the word of the header.
    """
    if entry.name == "TIFF":
        return metadata.row_order == "BOTTOM-UP"
    viewed = entry.is_picture or entry.is_video
    return viewed and metadata.fits_header is not None and metadata.row_order != "TOP-DOWN"
