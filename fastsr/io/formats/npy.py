"""NumPy's own format, and windows of any array that lies uncompressed in a file."""

import os
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from fastsr.core.arrays import Array
from fastsr.io.axes import Axes, guess
from fastsr.io.clip import Clip, Hints
from fastsr.io.metadata import MARKER, Metadata
from fastsr.io.output import Output

_TRAILER = f"\n{MARKER}\n".encode()  # the header admits no more keys, and NumPy ignores what follows the data
_VOLUME = b"\nvolume"


@dataclass(frozen=True)
class Mapped:
    """An array in a file, mapped anew for each read so that its pages do not stay resident."""

    path: Path
    dtype: np.dtype[Any]
    offset: int
    shape: tuple[int, ...]
    order: Literal["C", "F"] = "C"

    def __getitem__(self, key: tuple[int | slice, ...]) -> Array:
        return np.asarray(np.memmap(self.path, self.dtype, "r", self.offset, self.shape, self.order)[key])


def describe(path: Path, hints: Hints) -> Clip:
    """Describe an npy file."""
    array = np.lib.format.open_memmap(path, mode="r")
    with path.open("rb") as file:
        file.seek(-len(_VOLUME + _TRAILER), os.SEEK_END)
        marked = (trailer := file.read()).endswith(_TRAILER)
    letters = "YXC"[: array.ndim] if marked else guess(array.shape, alone=hints.alone)
    if trailer.endswith(_VOLUME + _TRAILER):
        letters = "ZYX" if array.ndim == 3 else "ZCYX"
    axes = Axes.resolve(path, array.shape, hints.axes or letters)
    order: Literal["C", "F"] = "F" if np.isfortran(array) else "C"
    mapped = partial(Mapped, path, array.dtype, array.offset, array.shape, order)
    return axes.clip(path, Metadata(array.dtype), mapped, marked=marked)


def save(path: Path, image: Output) -> None:
    """Write an image a band of rows at a time, or a volume as ZYX or ZCYX."""
    shape, parts, trailer = image.shape, image.bands(), _TRAILER
    if image.depth:
        shape, trailer = (image.depth, *shape[2:], *shape[:2]), _VOLUME + _TRAILER
        parts = (np.moveaxis(np.atleast_3d(plane[:, :]), 2, 0).copy() for plane in image.series())
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": image.dtype.str, "fortran_order": False, "shape": shape})
        file.writelines(part.data for part in parts)
        file.write(trailer)
