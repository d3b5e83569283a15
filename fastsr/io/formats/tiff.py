"""TIFF in its variants, through tifffile."""

import math
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from fastsr.core.files import checked_file
from fastsr.io.axes import MOST_COLOURS, Axes, from_labels, guess, pick
from fastsr.io.clip import Clip, Reader, Request, require_within_limits
from fastsr.io.conversion import Converted
from fastsr.io.errors import FileError
from fastsr.io.formats.npy import Mapped
from fastsr.io.formats.tiff_pages import Pages, stacks
from fastsr.io.metadata import MARKER, MICROMETRES_PER_INCH, Array, Metadata, Pair, Placement

_TILE = 256
_MICROMETRES = {
    **dict.fromkeys(("um", "µm", "μm", "\\u00B5m", "micron", "microns"), 1.0),
    **{"nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6, "inch": MICROMETRES_PER_INCH},
}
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
        axes = Axes.resolve(path, series.shape, request.axes or _letters(file, series, request), series.axes)
        _check_pages(path, series)
        companions = frozenset(Path(entry.parent.filehandle.path).resolve() for entry in series) - {path.resolve()}
        if series.dataoffset is None or companions:
            open_reader = partial(axes.reader, Pages, path, name)
        else:
            stored = series.dtype.newbyteorder(file.byteorder)
            open_reader = partial(axes.reader, Mapped, path, stored, series.dataoffset, series.shape)
        shape, dtype, table = axes.frame_shape, series.dtype, _lookup_table(file, page)
        if table is not None:
            shape, dtype, open_reader = shape + table.shape[1:], table.dtype, partial(_look_up, open_reader, table)
        opaque_from = _opaque_from(page) if len(shape) == 3 and table is None else None
        if opaque_from is not None:
            shape = shape[:2] if shape[2] == 2 else (*shape[:2], shape[2] - 1)
        return Clip(
            path,
            axes.count,
            shape,
            Metadata(dtype, _pixel_size(file, page), page.iccprofile),
            open_reader,
            windowed=page.is_tiled or len(page.dataoffsets) > 1 or series.dataoffset is not None,
            orientation=page.tags.valueof("Orientation", 1),
            opaque_from=opaque_from,
            may_be_grey=table is not None,
            marked=page.software == MARKER,
            companions=companions,
        )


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


def _letters(file: Any, series: Any, request: Request) -> str | None:
    if set(series.axes) == set("QYX"):
        return guess(series.shape, alone=True)
    if request.alone and series.axes in ("CYX", "CYXS"):
        # Writers label a plain stack's pages as channels unless told otherwise.
        plain = file.is_imagej and not _has_colours(file.imagej_metadata)
        if plain or series.shape[0] > MOST_COLOURS:
            return "TYXC"[: series.ndim]
    return from_labels(series.shape, series.axes)


def _has_colours(imagej: dict[str, Any]) -> bool:
    """Tell whether someone chose to show the channels in colour. tifffile, which signs as 1.11a, does so unasked."""
    by_default = imagej.get("ImageJ") == "1.11a" and not imagej.keys() & {"LUTs", "Ranges"}
    return imagej.get("mode") == "color" or (imagej.get("mode") == "composite" and not by_default)


def _lookup_table(file: Any, page: Any) -> Array | None:
    """Return the brightness of each stored value, unless that is the value itself."""
    if file.is_imagej:
        return None  # its tables are false colour for display; the indices are the measurements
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


def _pixel_size(file: Any, page: Any) -> Pair | None:
    pixels = ElementTree.fromstring(file.ome_metadata).find(".//{*}Pixels") if file.is_ome else None
    if pixels is not None and "PhysicalSizeX" in pixels.attrib and "PhysicalSizeY" in pixels.attrib:
        try:
            height, width = (
                float(pixels.attrib[key]) * _MICROMETRES.get(pixels.get(f"{key}Unit", "um"), 0)
                for key in ("PhysicalSizeY", "PhysicalSizeX")
            )
        except ValueError as error:
            raise FileError(f"{file.filehandle.path}: damaged: its pixel size is not a number") from error
        return (height, width) if height and width else None
    name = (file.imagej_metadata or {}).get("unit") or {2: "inch", 3: "cm"}.get(page.resolutionunit, "")
    unit, (across, down) = _MICROMETRES.get(name), page.resolution
    return (unit / down, unit / across) if unit and across and down and "XResolution" in page.tags else None


def save(path: Path, image: Converted, placement: Placement) -> None:
    """Write a TIFF: in strips, which every program reads, or as a tiled BigTIFF if the image is not in memory."""
    density = placement.density(1e4)
    density = density if density and max(density) < 2**32 else None
    tiled = not isinstance(image.source, np.ndarray)
    with checked_file(path) as file:
        tifffile.imwrite(
            file,
            (image[window] for window in image.tiles(_TILE)) if tiled else image[:, :],
            shape=image.shape,
            dtype=image.dtype,
            tile=(_TILE, _TILE) if tiled else None,
            bigtiff=True if tiled else None,
            photometric="rgb" if image.shape[2:] == (3,) else "minisblack",
            planarconfig="contig" if len(image.shape) == 3 else None,
            resolution=density,
            resolutionunit="centimeter" if density else None,
            iccprofile=placement.profile(image.shape),
            software=MARKER,
            metadata=None,
        )
