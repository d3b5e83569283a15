"""Writing TIFF through tifffile: plain, for OME or for ImageJ. A map goes on to GDAL."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from fastsr.core.arrays import Array
from fastsr.core.files import checked_file
from fastsr.io import exif
from fastsr.io.formats import is_named_ome, tiff_microscopy
from fastsr.io.formats.tiff import geotiff_module
from fastsr.io.metadata import MARKER, MICROMETRES_PER_CENTIMETRE
from fastsr.io.output import Output

_TILE = 256
_IMAGEJ_TYPES = ("uint8", "uint16", "int16", "float32")
_CLASSIC_BYTES = 2**32 - 2**25  # of pixels that a TIFF holds without being a BigTIFF; the rest is room for tags


def save(path: Path, image: Output) -> None:
    """Write a TIFF of the kind that the input's metadata, or the file's name, asks for."""
    if image.placement.metadata.geo and not image.depth:
        geotiff_module(image.path).save(path, image)
    else:
        with checked_file(path) as file:
            tifffile.imwrite(file, **_keywords(image))
    exif.add_to_tiff(path, image.placement, image.shape)


def _keywords(image: Output) -> dict[str, Any]:
    """Return those for strips, which every program reads, or for a tiled BigTIFF if the image is not in memory."""
    placement, depth = image.placement, image.depth or 1
    rgb = image.shape[2:] == (3,) and len(placement.metadata.channel_names or ()) != 3
    large = depth * math.prod(image.shape) * image.dtype.itemsize >= _CLASSIC_BYTES
    convention = _convention(image, rgb=rgb, large=large)
    imagej = convention == "ImageJ"
    tiled, density = not (image.in_memory or imagej), placement.density(1 if imagej else MICROMETRES_PER_CENTIMETRE)
    channels = math.prod(image.shape[2:]) if convention and not rgb else 1  # those that get a page of their own
    if convention:
        describe = tiff_microscopy.for_imagej if imagej else tiff_microscopy.for_ome
        layout = {
            "shape": (depth, channels, *image.shape[: 2 + rgb]),
            "imagej": imagej,
            "ome": not imagej,
            "metadata": describe(placement, depth, channels) | {"axes": "ZCYX" + "S" * rgb},
        }
    else:
        layout = {
            "shape": (*image.shape[:2], 4) if image.alpha else image.shape,
            "extrasamples": ["unassalpha"] if image.alpha else None,
            "planarconfig": "contig" if image.shape[2:] else None,
            "metadata": None,
        }
    if density and max(density) < 2**32:
        layout |= {"resolution": density, "resolutionunit": None if imagej else "centimeter"}
    return layout | {
        "data": _parts(image, channels, tiled=tiled),
        "dtype": image.dtype,
        "tile": (_TILE, _TILE) if tiled else None,
        "bigtiff": tiled or large,
        "photometric": "rgb" if rgb else "minisblack",
        "iccprofile": placement.profile_for(image.shape),
        "software": MARKER,
    }


def _convention(image: Output, *, rgb: bool, large: bool) -> str | None:
    """Return the convention in which to write: that of the name, or the input's, or OME if only that can say all."""
    metadata = image.placement.metadata
    if is_named_ome(image.path):
        return "OME"
    fits_imagej = image.dtype == np.uint8 if rgb else image.dtype.name in _IMAGEJ_TYPES
    if metadata.convention == "ImageJ" and fits_imagej and not large:
        return "ImageJ"
    return "OME" if metadata.convention or image.depth or any(metadata.channel_names or ()) else None


def _parts(image: Output, channels: int, *, tiled: bool) -> Iterator[Array]:
    """Yield the pages: whole, in bands of rows, or in tiles."""
    for plane in image.series():
        if channels > 1 and plane.in_memory:  # at once, so that a pixel counts as clipped only once
            yield from map(np.ascontiguousarray, np.moveaxis(plane[:, :], 2, 0))
            continue
        for page in [replace(plane, channel=index) for index in range(channels)] if channels > 1 else [plane]:
            yield from (page[window] for window in page.tiles(_TILE)) if tiled else page.bands()
