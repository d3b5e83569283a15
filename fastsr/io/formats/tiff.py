"""Reading TIFF in its variants, through tifffile."""

import importlib
import math
import re
import weakref
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from fastsr.core.arrays import Array
from fastsr.io import exif
from fastsr.io.axes import MOST_COLOURS, Axes, from_labels, guess, pick
from fastsr.io.clip import Clip, Hints, open_through, require_within_limits
from fastsr.io.errors import FileError
from fastsr.io.formats import tiff_microscopy
from fastsr.io.formats.npy import Mapped
from fastsr.io.metadata import MARKER, Metadata

_GEO_TAGS = {33550, 33922, 34264, 34735, 42113, 50844}  # scale, tie points, matrix, keys, nodata, RPC
_SIDECARS = (".tfw", ".tifw", ".tif.aux.xml", ".tif.msk")
_PLAIN = {PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE, PHOTOMETRIC.CFA}


def describe(path: Path, hints: Hints) -> Clip:
    """Describe a TIFF's only or requested series."""
    with tifffile.TiffFile(path) as file:
        _check_chain(path, file)
        _check_planes(path, file)
        images = _stacks(file)
        name = pick(path, images, hints, lambda image: f"{image.shape} {image.dtype}")
        series = images[name]
        page = series.keyframe
        on_a_map = _is_on_a_map(path, page)
        if on_a_map and len(series) == 1 and name == "0" and page.photometric != PHOTOMETRIC.PALETTE:
            _check_pages(path, series)
            clip: Clip = geotiff_module(path).describe(path, hints)
            return clip
        metadata = geotiff_module(path).metadata_of(path) if on_a_map else tiff_microscopy.metadata_of(file, series)
        axes = Axes.resolve(path, series.shape, hints.axes or _letters(file, series, metadata, hints), series.axes)
        _check_pages(path, series)
        companions = frozenset(Path(entry.parent.filehandle.path).resolve() for entry in series) - {path.resolve()}
        open_array: Any = partial(_Compressed, path, name)
        if series.dataoffset is not None and not companions:
            open_array = partial(
                Mapped, path, series.dtype.newbyteorder(file.byteorder), series.dataoffset, series.shape
            )
        clip = axes.clip(
            path,
            replace(metadata, dtype=series.dtype, icc_profile=page.iccprofile),
            open_array,
            windowed=page.is_tiled or len(page.dataoffsets) > 1 or series.dataoffset is not None,
            orientation=page.tags.valueof("Orientation", 1),
            marked=page.software == MARKER,
            companions=companions,
        )
        clip = _with_alpha(clip, page) if (table := _lookup_table(file, page)) is None else _looked_up(clip, table)
        metadata = _of_channels(clip.metadata, series, axes, clip.stored_shape)
        if "ExifTag" in page.tags or "GPSTag" in page.tags:
            carried = exif.portable(exif.of_file(path), clip.orientation, location=hints.location)
            metadata = replace(metadata, **carried)
        return replace(clip, metadata=metadata)


def _stacks(file: tifffile.TiffFile) -> dict[str, Any]:
    """Return the file's series by number, without thumbnails and mask bands."""
    series = [each for each in file.series if not (each.keyframe.is_reduced or each.keyframe.is_mask)] or file.series
    layouts = {(each.shape, each.dtype, each.keyframe.hash) for each in series}
    # Appending frames one by one makes each its own series; in OME, though, series are separate scenes.
    if len(series) > 1 and len(layouts) == 1 and len(series[0]) == 1 and not file.is_ome:
        first, pages = series[0], [each[0] for each in series]
        series = [tifffile.TiffPageSeries(pages, (len(pages), *first.shape), first.dtype, "I" + first.axes)]
    return {str(number): each for number, each in enumerate(series)}


class _Compressed:
    """A series that cannot be mapped into memory, indexed by an integer or a slice for each axis."""

    def __init__(self, path: Path, name: str) -> None:
        file = tifffile.TiffFile(path)
        weakref.finalize(self, file.close)
        self._series = _stacks(file)[name]

    @cached_property
    def _windows(self) -> Any:
        from fastsr.io.formats.tiff_windows import as_array

        return as_array(self._series)

    def __getitem__(self, key: tuple[Any, ...]) -> Any:
        series, shape = self._series, self._series.shape
        spans = [(range(length), part) for length, part in zip(shape, key, strict=True) if isinstance(part, slice)]
        if series.is_multifile or any(axis[part] != axis for axis, part in spans):
            return self._windows[key]
        # Whole pages need no Zarr, which is slow to import and spends a tenth of a millisecond on each strip.
        outer = next(axes for axes in range(len(shape)) if math.prod(shape[:axes]) >= len(series))
        numbers = np.arange(len(series)).reshape(shape[:outer])[key[:outer]]
        pages = series.asarray(key=numbers.ravel().tolist(), maxworkers=1).reshape(numbers.shape + shape[outer:])
        return pages[(..., *key[outer:])]


def _is_on_a_map(path: Path, page: Any) -> bool:
    return any(code in page.tags for code in _GEO_TAGS) or any(path.with_suffix(each).exists() for each in _SIDECARS)


def geotiff_module(path: Path) -> Any:
    """Import the module for a TIFF that lies on a map."""
    try:
        return importlib.import_module("fastsr.io.formats.geotiff")
    except ModuleNotFoundError as error:
        raise ImportError(f"{path}: GeoTIFF files need rasterio: pip install rasterio", name="rasterio") from error


def _of_channels(metadata: Metadata, series: Any, axes: Axes, shape: tuple[int, ...]) -> Metadata:
    """Return the metadata with the names of the channels that are read. Those of a colour picture have none."""
    if len(shape) == 2 and "C" not in series.axes:
        return metadata.of_channels(range(1 if len(metadata.channel_names or ()) == 1 else 0))
    if "C" in series.axes and len(chosen := axes.channels(series.axes.index("C"))) == math.prod(shape[2:]):
        return metadata.of_channels(chosen)
    grey = series.keyframe.photometric == PHOTOMETRIC.MINISBLACK and "S" in series.axes
    return replace(metadata, channel_names=("",) * shape[2] if grey and shape[2:] else None, channel_colours=None)


def _check_chain(path: Path, file: Any) -> None:
    """Refuse a broken chain of pages, where tifffile would only log and return the pages before the break."""
    if len(file.pages) > 0:
        file.filehandle.seek(file.pages.next_page_offset)
        if file.is_scanimage or file.filehandle.read(file.tiff.offsetsize) == bytes(file.tiff.offsetsize):
            return
    raise FileError(f"{path}: truncated after {len(file.pages)} pages")


def _check_planes(path: Path, file: Any) -> None:
    """Hold the planes that OME metadata declares to the limit on frames, since tifffile lists each, present or not."""
    elements = re.findall(r"<(?:\w+:)?Pixels\s[^>]*", file.ome_metadata or "")
    sizes = (re.findall(r"Size[TZC]\s*=\s*[\"'](\d{1,30})", element) for element in elements)
    require_within_limits(path, (sum(math.prod(map(int, lengths)) for lengths in sizes),))


def _check_pages(path: Path, series: Any) -> None:
    segments = math.prod(series.keyframe.chunked) if series.dataoffset is None else 1
    for page in series:
        if page is None:
            raise FileError(f"{path}: some planes that its OME metadata lists are missing")
        if not 0 < segments <= len(page.dataoffsets) == len(page.databytecounts):
            raise FileError(f"{path}: damaged: a page does not say where all its pixels are")
        ends = (offset + length for offset, length in zip(page.dataoffsets, page.databytecounts, strict=True))
        if max(ends) > page.parent.filehandle.size:
            raise FileError(f"{path}: truncated: its pixels run past the end of the file")
    page = series.keyframe
    if page.dtype is None:
        raise FileError(f"{path}: its type of sample is unknown; it may be damaged")
    whole_palette = np.shape(page.colormap) == (3, 2**page.bitspersample)
    if page.photometric == PHOTOMETRIC.PALETTE and not (whole_palette or page.parent.is_imagej):
        raise FileError(f"{path}: damaged: its palette is incomplete")
    decoded_to_rgb = page.photometric == PHOTOMETRIC.YCBCR and "JPEG" in _name(page.compression)
    if page.photometric not in _PLAIN and not decoded_to_rgb:
        raise FileError(f"{path}: its colours are {_name(page.photometric)}; convert it to RGB or grey")


def _name(code: object) -> str:
    """Return the name of a tag's value, which tifffile leaves a number if it is unknown."""
    return str(getattr(code, "name", code))


def _letters(file: Any, series: Any, metadata: Metadata, hints: Hints) -> str | None:
    """Return the axes of a series, or None if they are in doubt. tifffile calls an unknown one Q, and samples S."""
    if set(series.axes) == set("QYX"):
        return guess(series.shape, alone=True)
    if hints.alone and series.axes in ("CYX", "CYXS"):
        # Writers label a plain stack's pages as channels unless told otherwise.
        plain = file.is_imagej and not _has_colours(file.imagej_metadata)
        named = series.keyframe.software == MARKER or (file.is_ome and any(metadata.channel_names or ()))
        if (plain or series.shape[0] > MOST_COLOURS) and not named:
            return "TYXC"[: series.ndim]
    if file.is_imagej and tiff_microscopy.is_plain_stack(file.imagej_metadata):
        return from_labels(series.shape, series.axes.replace("Z", "T"))
    return from_labels(series.shape, series.axes)


def _has_colours(imagej: dict[str, Any]) -> bool:
    """Tell whether someone chose to show the channels in colour. tifffile, which signs as 1.11a, does so unasked."""
    by_default = imagej.get("ImageJ") == "1.11a" and not imagej.keys() & {"LUTs", "Ranges"}
    return imagej.get("mode") == "color" or (imagej.get("mode") == "composite" and not by_default)


def _lookup_table(file: Any, page: Any) -> Array | None:
    """Return the brightness of each stored value, unless that is the value itself."""
    if file.is_imagej:
        return tiff_microscopy.calibration(file.imagej_metadata, page.dtype)  # its palettes are only for display
    if page.photometric == PHOTOMETRIC.PALETTE:
        table: Array = page.colormap.T.astype(np.uint16)
        high, low = np.divmod(table, 256)
        # TIFF stores a palette in 16 bits, and writers put one of 8 bits in either byte or in both.
        if not high.any():
            return np.asarray(low, np.uint8)
        return np.asarray(high, np.uint8) if not low.any() or np.array_equal(low, high) else table
    inverted = page.photometric == PHOTOMETRIC.MINISWHITE
    if page.dtype == bool:
        return np.array([255, 0] if inverted else [0, 255], np.uint8)
    if inverted and page.dtype in (np.uint8, np.uint16) and not page.extrasamples:
        return np.arange(2**page.bitspersample, dtype=page.dtype)[::-1]
    return None


def _looked_up(clip: Clip, table: Array) -> Clip:
    return replace(
        clip,
        stored_shape=clip.stored_shape + table.shape[1:],
        metadata=replace(clip.metadata, dtype=table.dtype),
        open=partial(open_through, clip.open, partial(np.take, table, axis=0)),
        may_be_grey=table.ndim == 2,  # a palette
    )


def _with_alpha(clip: Clip, page: Any) -> Clip:
    """Return the clip whose last channel is alpha, if the page says so."""
    full: float = 1.0 if page.dtype.kind == "f" else 2**page.bitspersample - 1
    # Associated alpha has darkened every pixel that is not fully opaque.
    thresholds = {EXTRASAMPLE.ASSOCALPHA: full, EXTRASAMPLE.UNASSALPHA: full / 2}
    if len(clip.stored_shape) < 3 or not page.extrasamples or page.extrasamples[-1] not in thresholds:
        return clip
    height, width, samples = clip.stored_shape
    shape = (height, width, samples - 1) if samples > 2 else (height, width)
    return replace(clip, stored_shape=shape, opaque_from=thresholds[page.extrasamples[-1]])
