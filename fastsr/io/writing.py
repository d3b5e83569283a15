"""Writing an image, a volume or a video."""

from collections.abc import Iterable, Iterator, Sized
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastsr.core.files import replacing
from fastsr.io.destination import check_output, require_volume_format
from fastsr.io.errors import FileError
from fastsr.io.finding import PathLike
from fastsr.io.formats import format_of, handler
from fastsr.io.metadata import Metadata, Pair, Placement
from fastsr.io.output import Output, Written


def is_video(path: PathLike) -> bool:
    """Tell whether an output path is one for `write_video`, and not for `write`.

    Parameters
    ----------
    path : path

    Returns
    -------
    bool

    Raises
    ------
    FileError
        If its extension is of no format that can be written.
    """
    return format_of(Path(path), writing=True).is_video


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
    placement = checked_placement(path, metadata, scale, origin)
    return save(path, [np.asarray(image)], placement, dtype, overwrite=overwrite)


def write_volume(
    path: PathLike,
    planes: Iterable[ArrayLike],
    *,
    depth: int | None = None,
    metadata: Metadata | None = None,
    scale: float | Pair = 1,
    origin: Pair = (0, 0),
    dtype: DTypeLike | None = None,
    overwrite: bool = False,
) -> Written:
    """Write a volume as its planes arrive. The file appears whole or not at all.

    Parameters
    ----------
    path : path
        A .tif for OME-TIFF or ImageJ, or an .npy, all as ZCYX; or a .zarr for OME-Zarr, as CZYX.
    planes : iterable of array_like
        Each (row, col) or (row, col, channel), in the input's units.
    depth : int, optional
        How many there are, if `planes` has no length.
    metadata, scale, origin, dtype, overwrite
        As for `write`.

    Returns
    -------
    Written

    Raises
    ------
    FileError, OSError, ImportError
        As `write` does, and if the planes differ in shape, or in number from `depth`.
    """
    require_volume_format(path)
    if not (depth := len(planes) if depth is None and isinstance(planes, Sized) else depth):
        raise FileError(f"{path}: there are no planes to write, or their `depth` is not given")
    placement = checked_placement(path, metadata, scale, origin)
    return save(path, map(np.asarray, planes), placement, dtype, overwrite=overwrite, depth=depth)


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
    dtype, overwrite
        As for `write`.

    Returns
    -------
    Written
        The stored type and the number of clipped pixels in all images.

    Raises
    ------
    FileError, OSError, ImportError
        As `write` does, and if there are no images or their shapes differ.
    """
    placement = checked_placement(path, metadata, scale, (0, 0), video=True)
    return save(path, map(np.asarray, images), placement, dtype, overwrite=overwrite)


def checked_placement(
    path: PathLike, metadata: Metadata | None, scale: float | Pair, origin: Pair, *, video: bool = False
) -> Placement:
    """Check the arguments that the writers share, and return them as one value."""
    if video and not is_video(path):
        raise FileError(f"{path}: is not a video; write .mp4 or .mkv")
    if is_video(path) and not video:
        raise FileError(f"{path}: is a video, and cannot hold a single image; write .tif or .png")
    factors = np.asarray(scale, float)
    if factors.shape not in ((), (2,)) or not np.all(np.isfinite(factors) & (factors > 0)):
        raise FileError(f"{path}: scale must be a positive number or a (row, col) pair, not {scale!r}")
    down, across = np.broadcast_to(factors, 2).tolist()
    return Placement(metadata or Metadata(), (down, across), (float(origin[0]), float(origin[1])))


def save(
    path: PathLike,
    images: Iterable[Any],
    placement: Placement,
    dtype: DTypeLike | None,
    *,
    overwrite: bool,
    depth: int = 0,
) -> Written:
    """Write arrays, or anything that is sliced like them: one image, `depth` planes, or the frames of a video."""
    target = check_output(path, overwrite=overwrite, metadata=placement.metadata, dtype=dtype)  # before any is made
    images = iter(images)
    if (first := next(images, None)) is None:
        raise FileError(f"{path}: there are no images to write")
    check_output(path, overwrite=overwrite, shape=first.shape)
    following = _alike(path, images, first.shape, depth)
    output = Output.of(target, first, placement, dtype, following, depth)
    with replacing(target, overwrite=overwrite) as draft:
        handler(target, writing=True).save(draft, output)
        next(following, None)  # a writer may stop at `depth`, and overlook a plane too many
        return output.account(placement.metadata)


def _alike(path: PathLike, images: Iterator[Any], shape: tuple[int, ...], depth: int) -> Iterator[Any]:
    """Yield the images after the first, if they have its shape and, for a volume, the right number."""
    number = 0
    for number, image in enumerate(images, 1):
        if number == depth:
            break
        if image.shape != shape:
            raise FileError(f"{path}: image {number} is {image.shape}, but the first is {shape}")
        yield image
    if depth and number + 1 != depth:
        raise FileError(f"{path}: the planes must be {depth} in number")
