"""HDF5, through h5py."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from fastsr.io.axes import Axes, from_names, pick
from fastsr.io.clip import Clip, Hints
from fastsr.io.errors import FileError
from fastsr.io.metadata import Metadata


def describe(path: Path, hints: Hints) -> Clip:
    """Describe the file's only image dataset, or the requested one. It may lie in a file that this one links to."""
    with h5py.File(path, "r") as file:
        members = dict(_members(file, "", {file.id}))
        images = {name: item for name, item in members.items() if getattr(item, "ndim", 0) >= 2}
        wanted = None if hints.dataset is None else str(hints.dataset).strip("/")
        if wanted and getattr(file.get(wanted), "ndim", 0) >= 2:
            images[wanted] = file[wanted]  # a second name of one that is listed
        for name, link in members.items():
            if isinstance(link, h5py.ExternalLink) and (f"{wanted}/".startswith(f"{name}/") or not images):
                raise FileError(f"{path}: {name!r} is a link to {link.path} in {link.filename}, which cannot be opened")
        name = pick(path, images, hints, lambda image: image.shape)
        image = images[name]
        names = [dimension.label for dimension in image.dims]
        letters = hints.axes or from_names(image.shape, names, alone=hints.alone)
        axes = Axes.resolve(path, image.shape, letters, ", ".join(filter(None, names)))
        companions = frozenset({Path(image.file.filename).resolve()}) - {path.resolve()}
        return axes.clip(path, _metadata(image), partial(_open, path, name), companions=companions)


def _members(group: Any, prefix: str, seen: set[Any]) -> Iterator[tuple[str, Any]]:
    """Yield each dataset once, through every kind of link, and the links that lead nowhere."""
    for name in group:
        if (item := group.get(name)) is None:
            yield prefix + name, group.get(name, getlink=True)
        elif item.id not in seen:
            seen.add(item.id)
            yield from (
                _members(item, f"{prefix}{name}/", seen) if isinstance(item, h5py.Group) else [(prefix + name, item)]
            )


def _metadata(image: Any) -> Metadata:
    """Read the size of a voxel, as Fiji's plugin and ilastik store it."""
    sizes = np.ravel(image.attrs.get("element_size_um", ()))
    if sizes.dtype.kind not in "uif" or len(sizes) not in (2, 3) or not (sizes > 0).all():
        return Metadata(image.dtype)
    *depth, height, width = sizes.astype(float).tolist()
    return Metadata(image.dtype, (height, width), plane_spacing=depth[0] if depth else None)


def _open(path: Path, name: str) -> Any:
    return h5py.File(path, "r")[name]  # the file closes with its last dataset
