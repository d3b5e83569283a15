"""NumPy's own format, and windows of any array that lies uncompressed in a file."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from fastsr.io.axes import Axes, guess
from fastsr.io.clip import Clip, Request
from fastsr.io.conversion import Converted
from fastsr.io.metadata import MARKER, Array, Metadata, Placement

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


def describe(path: Path, request: Request) -> Clip:
    """Describe an npy file."""
    array = np.lib.format.open_memmap(path, mode="r")
    with path.open("rb") as file:
        file.seek(-len(_VOLUME + _TRAILER), os.SEEK_END)
        marked = (trailer := file.read()).endswith(_TRAILER)
    letters = "YXC"[: array.ndim] if marked else guess(array.shape, alone=request.alone)
    if trailer.endswith(_VOLUME + _TRAILER):
        letters = "ZYX" if array.ndim == 3 else "ZCYX"
    axes = Axes.resolve(path, array.shape, request.axes or letters)
    order = "F" if np.isfortran(array) else "C"
    readers = axes.readers(Mapped, path, array.dtype, array.offset, array.shape, order)
    return axes.clip(path, Metadata(array.dtype), readers, windowed=True, marked=marked)


def save(path: Path, image: Converted, placement: Placement) -> None:
    """Write an npy file, a band of rows at a time."""
    _write(path, image.shape, image.dtype, image.bands(), _TRAILER)


def save_volume(path: Path, first: Converted, planes: Iterable[Converted], depth: int, placement: Placement) -> None:
    """Write `depth` planes like the `first`, as ZYX or ZCYX."""
    parts = (np.moveaxis(np.atleast_3d(plane[:, :]), 2, 0).copy() for plane in planes)
    _write(path, (depth, *first.shape[2:], *first.shape[:2]), first.dtype, parts, _VOLUME + _TRAILER)


def _write(path: Path, shape: tuple[int, ...], dtype: np.dtype[Any], parts: Iterable[Array], trailer: bytes) -> None:
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": False, "shape": shape})
        file.writelines(part.data for part in parts)
        file.write(trailer)
