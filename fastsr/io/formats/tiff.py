"""TIFF in its variants, through tifffile."""

import importlib
import math
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from fastsr.core.files import checked_file
from fastsr.io import exif
from fastsr.io.adapting import Transparent
from fastsr.io.axes import MOST_COLOURS, Axes, from_labels, guess, pick
from fastsr.io.clip import Clip, Reader, Request, require_within_limits
from fastsr.io.conversion import Converted
from fastsr.io.errors import FileError
from fastsr.io.formats import tiff_microscopy
from fastsr.io.formats.npy import Mapped
from fastsr.io.formats.tiff_microscopy import TILE, convention_for, is_rgb
from fastsr.io.formats.tiff_pages import Pages, stacks
from fastsr.io.metadata import MARKER, Array, Metadata, Placement

_GEO_TAGS = {33550, 33922, 34264, 34735, 42113, 50844}  # scale, tie points, matrix, keys, nodata, RPC
_SIDECARS = (".tfw", ".tifw", ".tif.aux.xml", ".tif.msk")
_PLAIN = {PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE, PHOTOMETRIC.RGB, PHOTOMETRIC.PALETTE, PHOTOMETRIC.CFA}


def describe(path: Path, request: Request) -> Clip:
    """Describe a TIFF's only or requested series."""
    with tifffile.TiffFile(path) as file:
        _check_chain(path, file)
        _check_planes(path, file)
        images = stacks(file)
        name = pick(path, images, request, lambda image: f"{image.shape} {image.dtype}")
        series = images[name]
        page = series.keyframe
        mapped = _is_mapped(path, page)
        if mapped and len(series) == 1 and name == "0" and page.photometric != PHOTOMETRIC.PALETTE:
            _check_pages(path, series)
            clip: Clip = _geotiff(path).describe(path, request)
            return clip
        metadata = _geotiff(path).metadata_of(path) if mapped else tiff_microscopy.metadata_of(file, series)
        axes = Axes.resolve(path, series.shape, request.axes or _letters(file, series, metadata, request), series.axes)
        _check_pages(path, series)
        companions = frozenset(Path(entry.parent.filehandle.path).resolve() for entry in series) - {path.resolve()}
        if series.dataoffset is None or companions:
            readers = axes.readers(Pages, path, name)
        else:
            stored = series.dtype.newbyteorder(file.byteorder)
            readers = axes.readers(Mapped, path, stored, series.dataoffset, series.shape)
        shape, dtype, table = axes.frame_shape, series.dtype, _lookup_table(file, page)
        if table is not None:
            shape, dtype = shape + table.shape[1:], table.dtype
            readers = tuple(partial(_look_up, open_reader, table) for open_reader in readers)
        opaque_from = _opaque_from(page) if len(shape) == 3 and table is None else None
        if opaque_from is not None:
            shape = shape[:2] if shape[2] == 2 else (*shape[:2], shape[2] - 1)
        orientation = page.tags.valueof("Orientation", 1)
        if "ExifTag" in page.tags:
            metadata = replace(metadata, **exif.portable(exif.of_file(path), orientation, location=request.location))
        return Clip(
            path,
            axes.count,
            shape,
            replace(_of_channels(metadata, series, axes, shape), dtype=dtype, icc_profile=page.iccprofile),
            readers[0],
            planes=readers if len(readers) > 1 else (),
            windowed=page.is_tiled or len(page.dataoffsets) > 1 or series.dataoffset is not None,
            orientation=orientation,
            opaque_from=opaque_from,
            may_be_grey=table is not None,
            marked=page.software == MARKER,
            companions=companions,
        )


def _is_mapped(path: Path, page: Any) -> bool:
    return any(code in page.tags for code in _GEO_TAGS) or any(path.with_suffix(each).exists() for each in _SIDECARS)


def _geotiff(path: Path) -> Any:
    try:
        return importlib.import_module("fastsr.io.formats.geotiff")
    except ModuleNotFoundError as error:
        raise ImportError(f"{path}: GeoTIFF files need rasterio: pip install rasterio", name="rasterio") from error


def _of_channels(metadata: Metadata, series: Any, axes: Axes, shape: tuple[int, ...]) -> Metadata:
    """Return the metadata with the names of the channels that are read. Those of a colour picture have none."""
    if len(shape) == 2 and "C" not in series.axes:
        return metadata.of_channels(range(len(metadata.channel_names or ()) == 1))
    if "C" in series.axes and (len(chosen := axes.channels(series.axes.index("C"))),) == (shape[2:] or (1,)):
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
    for page in series:
        if page is None:
            raise FileError(f"{path}: some planes that its OME metadata lists are missing")
        if not 0 < len(page.dataoffsets) == len(page.databytecounts):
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


def _letters(file: Any, series: Any, metadata: Metadata, request: Request) -> str | None:
    if set(series.axes) == set("QYX"):
        return guess(series.shape, alone=True)
    if request.alone and series.axes in ("CYX", "CYXS"):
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
        widened = np.all(low == 0) or np.all(low == high)  # TIFF stores an 8-bit palette in 16 bits
        return (low if not high.any() else high).astype(np.uint8) if widened or not high.any() else table
    inverted = page.photometric == PHOTOMETRIC.MINISWHITE
    if page.dtype == bool:
        return np.array([255, 0] if inverted else [0, 255], np.uint8)
    if inverted and page.dtype in (np.uint8, np.uint16) and not page.extrasamples:
        return np.arange(2**page.bitspersample, dtype=page.dtype)[::-1]
    return None


def _look_up(open_reader: Callable[[], Reader], table: Array) -> Reader:
    read = open_reader()
    return lambda index, rows, cols: table.take(read(index, rows, cols), axis=0)


def _opaque_from(page: Any) -> float | None:
    full: float = 1.0 if page.dtype.kind == "f" else 2**page.bitspersample - 1
    # Associated alpha has darkened every pixel that is not fully opaque.
    thresholds = {EXTRASAMPLE.ASSOCALPHA: full, EXTRASAMPLE.UNASSALPHA: full / 2}
    return thresholds.get(page.extrasamples[-1]) if page.extrasamples else None


def save(path: Path, image: Converted, placement: Placement) -> None:
    """Write a TIFF of the kind that the input's metadata, or the file's name, asks for."""
    if placement.metadata.geo:
        _geotiff(image.converter.path).save(path, image, placement)
    elif convention_for(image, placement.metadata, 1):
        save_volume(path, image, [image], 1, placement)
    else:
        _save_plain(path, image, placement)


def save_volume(path: Path, first: Converted, planes: Iterable[Converted], depth: int, placement: Placement) -> None:
    """Write `depth` planes like the `first`, for OME or ImageJ."""
    tiff_microscopy.save(path, first, planes, depth, placement)


def _save_plain(path: Path, image: Converted, placement: Placement) -> None:
    """Write strips, which every program reads, or a tiled BigTIFF if the image is not in memory."""
    density, alpha = placement.density(1e4), isinstance(image, Transparent)
    density = density if density and max(density) < 2**32 else None
    tiled = not isinstance(image.source, np.ndarray)
    with checked_file(path) as file:
        tifffile.imwrite(
            file,
            (image[window] for window in image.tiles(TILE)) if tiled else image[:, :],
            shape=(*image.shape[:2], 4) if alpha else image.shape,
            dtype=image.dtype,
            tile=(TILE, TILE) if tiled else None,
            bigtiff=True if tiled else None,
            photometric="rgb" if is_rgb(image, placement.metadata) else "minisblack",
            extrasamples=["unassalpha"] if alpha else None,
            planarconfig="contig" if len(image.shape) == 3 else None,
            resolution=density,
            resolutionunit="centimeter" if density else None,
            iccprofile=placement.profile(image.shape),
            software=MARKER,
            metadata=None,
        )
