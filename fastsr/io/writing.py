"""Writing an image or a video."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastsr.core.files import replacing
from fastsr.io.adapting import adapted, converted, upside_down
from fastsr.io.conversion import Converter, Written, stored_dtype
from fastsr.io.destination import NEEDS_RAW, check_output
from fastsr.io.errors import FileError
from fastsr.io.finding import PathLike
from fastsr.io.formats import format_of, handler
from fastsr.io.metadata import Array, Metadata, Pair, Placement


def is_video(path: PathLike) -> bool:
    """Tell whether an output path is one for `write_video`, and not for `write`."""
    return format_of(Path(path), writing=True).writer == "video_encoder"


def write(
    path: PathLike,
    image: ArrayLike,
    *,
    metadata: Metadata | None = None,
    scale: float | Pair = 1,
    origin: Pair = (0, 0),
    dtype: DTypeLike | None = None,
    overwrite: bool = False,
) -> Written:
    """Write an image. The file appears whole or not at all.

    Parameters
    ----------
    path : path
        The output; its extension chooses the format.
    image : array_like
        (row, col) or (row, col, channel), in the input's units.
    metadata : Metadata, optional
        The reference frame's. It gives the default type, and is carried over where the format has a place for it.
        `placement_for` gives it, with `scale` and `origin`. Under a FITS header, the values are scaled to keep flux.
    scale : float or tuple of float, optional
        Output pixels for each frame pixel, or a (row, col) pair of them.
    origin : tuple of float, optional
        The (row, col) of the frame pixel at the image's top left corner, if it shows a cropped region.
    dtype : dtype, optional
        The type to store; by default the input's, or without metadata the image's.
    overwrite : bool, optional
        Whether an existing file, other than an input, may be replaced.

    Returns
    -------
    Written
        The stored type and the number of clipped pixels.

    Raises
    ------
    FileError, OSError, ImportError
        As `check_output` does, and if the values lie far outside the range of `dtype`.
    """
    pixels = np.asarray(image)
    placement = place(path, metadata, scale, origin)
    target = check_output(path, overwrite=overwrite, metadata=metadata, dtype=dtype, shape=pixels.shape)
    return save(target, pixels, placement, dtype, overwrite=overwrite)


def place(path: PathLike, metadata: Metadata | None, scale: float | Pair, origin: Pair) -> Placement:
    """Check the arguments that `write` and `create` share."""
    if is_video(path):
        raise FileError(f"{path}: is a video, and cannot hold a single image; write .tif or .png")
    return _placement(path, metadata, scale, origin)


def _placement(path: PathLike, metadata: Metadata | None, scale: float | Pair, origin: Pair) -> Placement:
    factors = np.asarray(scale, float)
    if factors.shape not in ((), (2,)) or not np.all(np.isfinite(factors) & (factors > 0)):
        raise FileError(f"{path}: scale must be a positive number or a (row, col) pair, not {scale!r}")
    down, across = np.broadcast_to(factors, 2).tolist()
    return Placement(metadata or Metadata(), (down, across), (float(origin[0]), float(origin[1])))


def save(path: Path, source: Any, placement: Placement, dtype: DTypeLike | None, *, overwrite: bool) -> Written:
    """Convert and write an array, or anything that is sliced like one, to a path that has been checked."""
    source, dtype = adapted(path, source, placement, dtype)
    converter = _converter(path, source, placement.metadata, dtype)
    placement, shape = converter.described(placement), _squeezed(source.shape)
    with replacing(path, overwrite=overwrite) as draft:
        handler(path, writing=True).save(
            draft, converted(path, source, shape, converter, placement.metadata), placement
        )
        if placement.metadata.exif and format_of(path).name in ("TIFF", "DNG"):
            from fastsr.io.exif import add_to_tiff

            add_to_tiff(draft, placement, shape)
        return converter.finish(placement)


def write_video(
    path: PathLike,
    images: Iterable[ArrayLike],
    *,
    metadata: Metadata | None = None,
    scale: float | Pair = 1,
    dtype: DTypeLike | None = None,
    overwrite: bool = False,
) -> Written:
    """Write a video as its images arrive. The file appears whole or not at all.

    Parameters
    ----------
    path : path
        An .mp4 or .mov for 8-bit H.264 or 10-bit HEVC, or an .mkv for lossless 8 or 16 bits.
    images : iterable of array_like
        Grey or RGB images of one shape, in the input's units.
    metadata : Metadata, optional
        The input's. It gives the default type, the colour tags, the pixels' aspect, the sound, and the times of the
        frames that were read, which the images take in turn. Without times or a frame rate there are 25 a second.
    scale : float or tuple of float, optional
        As for `write`. If rows and columns differ in it, the pixels' aspect makes up for that.
    dtype : dtype, optional
        The type to store; by default the input's.
    overwrite : bool, optional
        Whether an existing file, other than an input, may be replaced.

    Returns
    -------
    Written
        The stored type and the number of clipped pixels in all images.

    Raises
    ------
    FileError, OSError, ImportError
        As `write` does, and if there are no images or their shapes differ.
    """
    metadata = metadata or Metadata()
    placement = _placement(path, metadata, scale, (0, 0))
    if not is_video(path):
        raise FileError(f"{path}: is not a video; write .mp4 or .mkv")
    target = check_output(path, overwrite=overwrite, metadata=metadata, dtype=dtype)
    arrays: Iterator[Array] = map(np.asarray, images)
    first = next(arrays, None)
    if first is None:
        raise FileError(f"{path}: there are no images to write")
    shape = first.shape
    check_output(path, overwrite=overwrite, shape=shape)
    converter = _converter(target, first, metadata, dtype)

    def convert(number: int, pixels: Array) -> Array:
        if pixels.shape != shape:
            raise FileError(f"{path}: image {number} is {pixels.shape}, but the first is {shape}")
        return converter(pixels.reshape(_squeezed(shape))[:: -1 if upside_down(target, metadata) else 1])

    with replacing(target, overwrite=overwrite) as draft:
        stored = itertools.starmap(convert, enumerate(itertools.chain([first], arrays)))
        handler(target, writing=True).save(draft, stored, placement)
        return converter.finish(placement)


def _converter(path: Path, image: Any, metadata: Metadata, dtype: DTypeLike | None) -> Converter:
    if image.dtype.kind not in "buif":
        raise FileError(f"{path}: the image's values are {image.dtype}, not real numbers")
    if format_of(path).name == "DNG" and not (metadata.raw and image.shape[2:] == (3,)):
        raise FileError(f"{path}: {NEEDS_RAW}")
    return Converter(path, metadata, stored_dtype(path, metadata, dtype, image.dtype), image.shape)


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return shape[:2] if shape[2:] == (1,) else shape
