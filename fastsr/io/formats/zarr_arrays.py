"""Zarr arrays and groups in a local folder, plain or as OME-Zarr."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from fastsr.io.axes import Axes, from_names, pick
from fastsr.io.clip import Clip, Hints
from fastsr.io.formats import is_named_ome, ome_zarr
from fastsr.io.metadata import MARKER, Metadata
from fastsr.io.output import Output

_CHUNK = 1024


def describe(path: Path, hints: Hints) -> Clip:
    """Describe an array, or a group's only or requested image. Of an OME-Zarr, that is the finest level."""
    root = zarr.open(path, mode="r")
    members = {"": root} | ({} if isinstance(root, zarr.Array) else dict(sorted(root.members(max_depth=None))))
    images = {name: item for name, item in members.items() if isinstance(item, zarr.Array) and item.ndim >= 2}
    groups = {name: dict(item.attrs) for name, item in members.items() if isinstance(item, zarr.Group)}
    levels = ome_zarr.levels(path, groups, {name: image.ndim for name, image in images.items()})
    if hints.dataset is None and (finest := {name: images[name] for name, level in levels.items() if level.finest}):
        images = finest
    name = pick(path, images, hints, lambda image: image.shape)
    array, attributes = images[name], dict[str, Any](images[name].attrs)
    if name in levels:
        names, metadata = levels[name].axes, levels[name].metadata
    else:
        stated = getattr(array.metadata, "dimension_names", None) or attributes.get("_ARRAY_DIMENSIONS") or ()
        size = attributes.get("pixel_size_micrometres")
        names, metadata = list(map(str, stated)), Metadata(pixel_size=(size[0], size[1]) if size else None)
    letters = hints.axes or from_names(array.shape, names, alone=hints.alone)
    axes = Axes.resolve(path, array.shape, letters, ", ".join(names).upper())
    if name in levels and "c" in names:
        metadata = metadata.of_channels(axes.channels(names.index("c")))
    marked = attributes.get("software") == MARKER
    metadata = replace(metadata, dtype=array.dtype)
    return axes.clip(path, metadata, partial(zarr.open_array, path, path=name, mode="r"), marked=marked)


def save(path: Path, image: Output) -> None:
    """Write a Zarr array, a chunk at a time. It is an OME-Zarr by its name, its input's, or for depth or names."""
    metadata = image.placement.metadata
    if (
        image.depth
        or metadata.convention == "OME-Zarr"
        or is_named_ome(image.path)
        or any(metadata.channel_names or ())
    ):
        _save_ome(path, image)
        return
    size = image.placement.pixel_size
    array = zarr.create_array(
        path,
        shape=image.shape,
        dtype=image.dtype,
        chunks=(_CHUNK, _CHUNK, *image.shape[2:]),
        dimension_names=("y", "x", "c")[: len(image.shape)],
        attributes={"software": MARKER, **({"pixel_size_micrometres": list(size)} if size else {})},
    )
    for window in image.tiles(_CHUNK):
        array[window] = image[window]


def _save_ome(path: Path, image: Output) -> None:
    """Write an OME-Zarr, whose axes are those of c, z, y and x that the image has."""
    count, depth = math.prod(image.shape[2:]), image.depth
    sizes = {name: size for name, size in (("c", count), ("z", depth)) if size > 1}
    array = zarr.create_group(path).create_array(
        "0",
        shape=(*sizes.values(), *image.shape[:2]),
        dtype=image.dtype,
        chunks=(*[1] * len(sizes), _CHUNK, _CHUNK),
        dimension_names=(*sizes, "y", "x"),
        attributes={"software": MARKER},
    )
    low, high = np.full(count, np.inf), np.full(count, -np.inf)
    for index, plane in enumerate(image.series()):
        for window in plane.tiles(_CHUNK):
            pixels = np.moveaxis(np.atleast_3d(plane[window]), 2, 0)
            # Zarr writes several chunks side by side, and would go on with the others after one had failed.
            for channel, part in enumerate(pixels):
                key: tuple[Any, ...] = (channel,) * (count > 1) + (index,) * (depth > 1) + window
                array[key] = part
            values = pixels.reshape(count, -1)
            low, high = np.fmin(low, np.fmin.reduce(values, axis=1)), np.fmax(high, np.fmax.reduce(values, axis=1))
    ranges = np.nan_to_num(np.column_stack([low, high]), posinf=0, neginf=0).tolist()
    zarr.open_group(path).attrs.update(ome_zarr.attributes([*sizes, "y", "x"], image.placement, ranges))
