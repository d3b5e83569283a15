"""Writing the planes of a volume."""

import itertools
from collections.abc import Iterable, Iterator, Sized
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fastsr.core.files import replacing
from fastsr.io.adapting import adapted
from fastsr.io.conversion import Converted, Converter, Written, stored_dtype
from fastsr.io.destination import check_output
from fastsr.io.errors import FileError
from fastsr.io.finding import PathLike
from fastsr.io.formats import format_of, handler
from fastsr.io.metadata import Metadata, Pair
from fastsr.io.writing import place


def require_depth(path: PathLike) -> None:
    """Refuse an output that cannot hold a volume."""
    if (name := format_of(Path(path), writing=True).name) not in ("TIFF", "Zarr", "npy"):
        raise FileError(
            f"{path}: {name} cannot hold a volume; write .ome.tif, .zarr or .npy, or choose a plane with `axes`"
        )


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
    require_depth(path)
    count = len(planes) if depth is None and isinstance(planes, Sized) else depth
    placement = place(path, metadata, scale, origin)
    target = check_output(path, overwrite=overwrite, metadata=metadata, dtype=dtype)
    arrays = (adapted(target, np.asarray(plane), placement, dtype) for plane in planes)
    if not count or not (peeked := next(arrays, None)):
        raise FileError(f"{path}: there are no planes to write, or their `depth` is not given")
    first, kind = peeked
    check_output(path, overwrite=overwrite, shape=first.shape)
    converter = Converter(
        target, placement.metadata, stored_dtype(target, placement.metadata, kind, first.dtype), first.shape
    )
    shape = first.shape[:2] if first.shape[2:] == (1,) else first.shape

    def converted() -> Iterator[Converted]:
        for number, item in itertools.zip_longest(range(count), itertools.chain([peeked], arrays)):
            if number is None or item is None or item[0].shape != first.shape:
                raise FileError(f"{path}: the planes must be {count} of shape {first.shape}")
            yield Converted(item[0], shape, converter)

    with replacing(target, overwrite=overwrite) as draft:
        parts, like = converted(), Converted(first, shape, converter)
        handler(target, writing=True).save_volume(draft, like, itertools.islice(parts, count), count, placement)
        next(parts, None)  # one too many raises
        return converter.finish(placement)
