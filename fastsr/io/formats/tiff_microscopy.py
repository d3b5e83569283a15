"""What OME and ImageJ add to a TIFF: depth, channels with names, and sizes in micrometres."""

from typing import Any
from xml.etree import ElementTree

import numpy as np

from fastsr.core.arrays import Array
from fastsr.io.errors import FileError
from fastsr.io.metadata import MARKER, MICROMETRES, Metadata, Placement


def metadata_of(file: Any, series: Any) -> Metadata:
    """Return what a file says of one of its series. It names every channel, even if some are not read."""
    try:
        if file.is_ome and (pixels := _pixels(file, series)) is not None:
            return _of_ome(pixels, _of_tags(series.keyframe, {}))
        return _of_imagej(series, file.imagej_metadata) if file.is_imagej else _of_tags(series.keyframe, {})
    except (ValueError, TypeError) as error:
        raise FileError(f"{file.filehandle.path}: damaged: its pixel size is not a number") from error


def _pixels(file: Any, series: Any) -> Any:
    """Return the OME element that describes a series. tifffile passes over images that have no pixels in the file."""
    images = ElementTree.fromstring(file.ome_metadata).findall("{*}Image")
    if len(images) == len(file.series) and series in file.series:
        return images[file.series.index(series)].find("{*}Pixels")
    return next((image.find("{*}Pixels") for image in images if image.get("Name", "") == series.name), None)


def _of_tags(page: Any, imagej: dict[str, Any]) -> Metadata:
    name = imagej.get("unit") or {2: "inch", 3: "cm"}.get(page.resolutionunit, "")
    row_unit, column_unit = MICROMETRES.get(imagej.get("yunit", name)), MICROMETRES.get(name)
    across, down = page.resolution
    if row_unit and column_unit and across and down and "XResolution" in page.tags:
        return Metadata(pixel_size=(row_unit / down, column_unit / across))
    return Metadata()


def _of_ome(pixels: Any, tags: Metadata) -> Metadata:
    def length(element: Any, key: str, unit: str) -> float | None:
        factor = element is not None and key in element.attrib and MICROMETRES.get(element.get(f"{key}Unit", unit))
        return float(element.get(key)) * factor if factor else None

    depth, height, width = (length(pixels, f"PhysicalSize{axis}", "um") for axis in "ZYX")
    top, left = (length(pixels.find("{*}Plane"), f"Position{axis}", "") for axis in "YX")
    channels = pixels.findall("{*}Channel")
    colours = [int(channel.get("Color")) >> 8 & 0xFFFFFF for channel in channels if "Color" in channel.attrib]
    return Metadata(
        pixel_size=(height, width) if height and width else tags.pixel_size,
        plane_spacing=depth,
        position=None if top is None or left is None else (top, left),
        channel_names=tuple(channel.get("Name", "") for channel in channels),
        channel_colours=tuple(colours) if len(colours) == len(channels) else None,
        convention="OME",
    )


def _of_imagej(series: Any, imagej: dict[str, Any]) -> Metadata:
    size = _of_tags(series.keyframe, imagej).pixel_size
    count = dict(zip(series.axes, series.shape, strict=True)).get("C", 1)
    unit = MICROMETRES.get(imagej.get("zunit", imagej.get("unit", "")))
    labels = np.atleast_1d(imagej.get("Labels", [])).tolist()
    tables = np.reshape(imagej.get("LUTs", []), (-1, 3, 256))
    # The labels of one channel are those of its frames.
    named = len(labels) >= count and (count > 1 or len(set(labels)) == 1)
    return Metadata(
        pixel_size=size,
        plane_spacing=float(imagej["spacing"]) * unit if unit and "spacing" in imagej else None,
        position=size and (-float(imagej.get("yorigin", 0)) * size[0], -float(imagej.get("xorigin", 0)) * size[1]),
        channel_names=tuple(label.partition("\n")[0] for label in labels[:count]) if named else None,
        channel_colours=tuple(int.from_bytes(bytes(table[:, -1].tolist())) for table in tables) or None,
        convention="ImageJ",
    )


def is_plain_stack(imagej: dict[str, Any]) -> bool:
    """Tell whether ImageJ's slices are just the images of a stack: it calls them so unless told that they are time."""
    return not (imagej.keys() & {"spacing", "hyperstack", "frames", "channels"})


def calibration(imagej: dict[str, Any], dtype: np.dtype[Any]) -> Array | None:
    """Return the value of each stored one under ImageJ's straight line, by which it also holds signed integers."""
    offset, slope = imagej.get("c0"), imagej.get("c1")
    if imagej.get("cf") != 0 or dtype not in (np.uint8, np.uint16):  # its function 0 is the straight line
        return None
    if not (isinstance(offset, int | float) and isinstance(slope, int | float)) or (offset, slope) == (0, 1):
        return None
    table = offset + slope * np.arange(np.iinfo(dtype).max + 1.0)
    return table.astype(np.int16 if (offset, slope) == (-32768, 1) else np.float32)


def _channels(metadata: Metadata, count: int) -> tuple[list[str], list[int]]:
    """Return the names and the colours of the channels, where there is one for each. XML holds no control codes."""
    names = ["".join(filter(str.isprintable, name)) for name in metadata.channel_names or ()]
    colours = list(metadata.channel_colours or ())
    return names if len(names) == count and any(names) else [], colours if len(colours) == count else []


def for_ome(placement: Placement, depth: int, count: int) -> dict[str, Any]:
    """Return tifffile's ``metadata`` for an OME-TIFF of `depth` planes with `count` channels."""
    metadata, (names, colours) = placement.metadata, _channels(placement.metadata, count)
    lengths = dict(zip("ZYX", (metadata.plane_spacing, *(placement.pixel_size or (None, None))), strict=True))
    described: dict[str, Any] = {"Creator": MARKER}
    for axis, length in lengths.items():
        described |= {f"PhysicalSize{axis}": length, f"PhysicalSize{axis}Unit": "µm"} if length else {}
    signed = [int(np.uint32(colour << 8 | 0xFF).astype(np.int32)) for colour in colours]
    described["Channel"] = {key: values for key, values in (("Name", names), ("Color", signed)) if values}
    if (position := placement.position) and (metadata.position or any(position)):
        stage = {"PositionY": position[0], "PositionX": position[1], "PositionYUnit": "µm", "PositionXUnit": "µm"}
        described["Plane"] = {key: [value] * (depth * count) for key, value in stage.items()}
    return described


def for_imagej(placement: Placement, depth: int, count: int) -> dict[str, Any]:
    """Return tifffile's ``metadata`` for an ImageJ file of `depth` planes with `count` channels."""
    metadata, (names, colours) = placement.metadata, _channels(placement.metadata, count)
    described: dict[str, Any] = {"mode": "color"} if count > 1 else {}
    if (size := placement.pixel_size) and (position := placement.position):
        described["unit"] = "micron"
        if any(position):
            described |= {"yorigin": -position[0] / size[0], "xorigin": -position[1] / size[1]}
    if metadata.plane_spacing and depth > 1:
        described |= {"spacing": metadata.plane_spacing, "unit": "micron"}
    if names:
        described["Labels"] = names * depth
    if colours:
        ramps = [np.outer(list(colour.to_bytes(3)), np.linspace(0, 1, 256)).round() for colour in colours]
        described |= {"LUTs": [ramp.astype(np.uint8) for ramp in ramps]} | ({"mode": "composite"} if count > 1 else {})
    return described
