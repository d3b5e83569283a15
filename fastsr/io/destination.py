"""Whether an output may be written."""

import tempfile
from pathlib import Path

from numpy.typing import DTypeLike

from fastsr.core.files import require_place
from fastsr.io.clip import Hints
from fastsr.io.conversion import stored_dtype
from fastsr.io.errors import FileError
from fastsr.io.finding import PathLike, Sources, as_paths, expand, find
from fastsr.io.formats import format_of, handler
from fastsr.io.metadata import Metadata

_ZARR_FILES = ("zarr.json", ".zarray", ".zgroup")


def check_output(
    path: PathLike,
    *,
    inputs: Sources = (),
    overwrite: bool = False,
    metadata: Metadata | None = None,
    dtype: DTypeLike | None = None,
    shape: tuple[int, ...] | None = None,
) -> Path:
    """Fail now if writing to a path would fail after the work. The writers call this too.

    Parameters
    ----------
    path : path
        The output; its extension chooses the format.
    inputs : path or iterable of paths, optional
        The files, folders and globs that are read. None of their frames may be replaced.
    overwrite : bool, optional
        Whether another existing file may be replaced.
    metadata : Metadata, optional
        The input's, to check that the format holds its depth.
    dtype : dtype, optional
        The type that will be asked for.
    shape : tuple of int, optional
        The image's shape, to check that the format holds its size and channels.

    Returns
    -------
    pathlib.Path
        The absolute path.

    Raises
    ------
    FileError
        If the path is an input, or the format is unknown or cannot hold the image.
    OSError
        If the file exists, or its folder is missing or read-only.
    ImportError
        If the format needs a library that is not installed.
    """
    path = Path(path).expanduser()
    metadata = metadata or Metadata()
    entry = format_of(path, writing=True)
    handler(path, writing=True)
    stored_dtype(path, metadata, dtype, "float32")
    if entry.name == "DNG" and metadata.dtype is not None:
        handler(path, writing=True).require_raw(path, metadata)
    if shape is not None:
        if len(shape) not in (2, 3) or min(shape) < 1:
            raise FileError(f"{path}: an image is (row, col) or (row, col, channel), not {shape}")
        if shape[2:] not in ((), (1,), (3,)) and not entry.any_channels:
            raise FileError(f"{path}: {entry.name} holds grey or RGB, not {shape[2]} channels; write .tif")
        if max(shape[:2]) > entry.largest_side:
            raise FileError(f"{path}: {entry.name} holds at most {entry.largest_side} pixels a side; write .tif")
    return check_place(path, inputs, metadata.inputs, overwrite=overwrite)


def require_volume_format(path: PathLike) -> None:
    """Refuse an output that cannot hold a volume."""
    if (name := format_of(Path(path), writing=True).name) not in ("TIFF", "Zarr", "npy"):
        raise FileError(
            f"{path}: {name} cannot hold a volume; write .ome.tif, .zarr or .npy, or choose a plane with `axes`"
        )


def check_place(path: Path, inputs: Sources, read: tuple[Path, ...], *, overwrite: bool) -> Path:
    """Do the part of `check_output` that holds for any kind of file; `read` are files known to be inputs."""
    if path.exists():
        if _is_input(path, as_paths(inputs)) or any(_overlap(path, other) for other in read):
            raise FileError(f"{path}: is an input, and inputs are never overwritten")
        is_store = path.suffix.lower() == ".zarr" and any((path / name).exists() for name in _ZARR_FILES)
        if path.is_dir() and not is_store:
            raise IsADirectoryError(f"{path}: is a folder")
    require_place(path, overwrite=overwrite)
    try:
        with tempfile.TemporaryFile(dir=path.parent):
            return path.absolute()
    except OSError as error:
        raise type(error)(f"{path}: cannot write in its folder ({error.strerror})") from error


def _overlap(path: Path, other: Path) -> bool:
    """Tell whether replacing `path` would destroy `other`, or part of a store there, under any of its names."""
    here, there = path.resolve(), other.resolve()
    return other.exists() and (path.samefile(other) or there.is_relative_to(here) or here.is_relative_to(there))


def _is_input(path: Path, sources: list[Path]) -> bool:
    if not any(_overlap(path, other) for source in sources for other in expand(source)):
        return False
    # It lies among the inputs, and is safe only if reading them passes over it.
    try:
        clips, _ = find(sources, (), Hints())
    except FileError:
        return True
    return any(_overlap(path, clip.path) for clip in clips)
