"""The attributes that make a Zarr group an OME-Zarr image. Versions 0.1 to 0.5 are read, and 0.5 is written."""

from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np

from fastsr.io.errors import FileError
from fastsr.io.metadata import MICROMETRES, Metadata, Placement


class Level(NamedTuple):
    """One resolution of an image."""

    axes: list[str]
    metadata: Metadata
    finest: bool
    """False for labels too."""


def levels(path: Path, groups: dict[str, dict[str, Any]], dimensions: dict[str, int]) -> dict[str, Level]:
    """Return the arrays that the attributes of some groups describe. `dimensions` has those that exist."""
    found = {}
    try:
        for prefix, stored in groups.items():
            image = stored.get("ome", stored)
            for pyramid in image.get("multiscales", ())[:1]:
                for number, dataset in enumerate(pyramid["datasets"]):
                    if (name := str(PurePosixPath(prefix, dataset["path"]))) in dimensions:
                        axes, metadata = _level(image, pyramid, dataset, dimensions[name])
                        is_label = "image-label" in image or "labels" in PurePosixPath(prefix).parts
                        found[name] = Level(axes, metadata, number == 0 and not is_label)
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise FileError(f"{path}: damaged: its OME-Zarr attributes do not follow the standard ({error!r})") from error
    return found


def _level(image: Any, pyramid: Any, dataset: Any, count: int) -> tuple[list[str], Metadata]:
    axes = [each if isinstance(each, dict) else {"name": each} for each in pyramid.get("axes", "tczyx"[-count:])]
    names = [{"time": "t", "channel": "c"}.get(axis.get("type", ""), axis["name"].lower()) for axis in axes]
    scale, shift = np.ones(count), np.zeros(count)
    for step in (*dataset.get("coordinateTransformations", ()), *pyramid.get("coordinateTransformations", ())):
        factor = np.array(step.get("scale", 1), float)
        scale, shift = scale * factor, shift * factor + step.get("translation", 0)
    units = np.array([MICROMETRES.get(axis.get("unit", ""), 0) for axis in axes])
    sizes = dict(zip(names, (scale * units).tolist(), strict=True))
    # A translation leads to the centre of the first pixel.
    edges = dict(zip(names, ((shift - scale / 2) * units).tolist(), strict=True))
    channels = image.get("omero", {}).get("channels", ())
    colours = tuple(int(each["color"].lstrip("#"), 16) & 0xFFFFFF for each in channels if each.get("color"))
    known = sizes.get("y") and sizes.get("x")
    return names, Metadata(
        pixel_size=(sizes["y"], sizes["x"]) if known else None,
        plane_spacing=sizes.get("z") or None,
        position=(edges["y"], edges["x"]) if known else None,
        channel_names=tuple(str(each.get("label") or "") for each in channels) or None,
        channel_colours=colours or None,
        convention="OME-Zarr",
    )


def attributes(names: list[str], placement: Placement, ranges: list[list[float]]) -> dict[str, Any]:
    """Return those of a group whose array ``0`` has some axes, and for each channel a range of values."""
    metadata, lengths = placement.metadata, dict[str, tuple[float, float]]()
    if (size := placement.pixel_size) and (position := placement.position):
        lengths = {name: (side, edge + side / 2) for name, side, edge in zip("yx", size, position, strict=True)}
    if metadata.plane_spacing:
        lengths["z"] = metadata.plane_spacing, 0.0
    axes = [
        {"name": name, "type": "channel" if name == "c" else "space"}
        | ({"unit": "micrometer"} if name in lengths else {})
        for name in names
    ]
    scale, shift = (list(each) for each in zip(*(lengths.get(name, (1.0, 0.0)) for name in names), strict=True))
    steps = [{"type": "scale", "scale": scale}, {"type": "translation", "translation": shift}]
    image = {
        "version": "0.5",
        "multiscales": [{"axes": axes, "datasets": [{"path": "0", "coordinateTransformations": steps}]}],
    }
    if len(labels := metadata.channel_names or ()) == len(ranges):
        colours = metadata.channel_colours or ()
        colours = colours if len(colours) == len(ranges) else (0xFFFFFF,) * len(ranges)
        channels = [
            {"label": label, "color": f"{colour:06X}", "window": {"min": low, "max": high, "start": low, "end": high}}
            for label, colour, (low, high) in zip(labels, colours, ranges, strict=True)
        ]
        return {"ome": image | {"omero": {"channels": channels}}}
    return {"ome": image}
