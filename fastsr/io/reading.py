"""Reading frames: one stack from whatever files hold them."""

import bisect
import itertools
import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from fastsr.core.arrays import require_memory
from fastsr.io.clip import Clip, Request, require_within_limits
from fastsr.io.coordinates import on_one_canvas
from fastsr.io.errors import FileError
from fastsr.io.fields import split
from fastsr.io.finding import Sources, find
from fastsr.io.formats import format_of, handler
from fastsr.io.layers import planes_of, refuse_depth, stated_masks
from fastsr.io.lazy import FrameSource, LazyFrames
from fastsr.io.metadata import Array, Metadata

_BAND_ROWS = 1024


@dataclass(frozen=True, eq=False)
class Footage:
    """Frames, and what their files say about them.

    Attributes
    ----------
    frames : numpy.ndarray or LazyFrames
        (frame, row, col) or (frame, row, col, channel), upright, in the files' own type and units.
    masks : numpy.ndarray or LazyFrames or None
        (frame, row, col), False where a frame is transparent, and in the rows that a field lacks. None if no pixel is.
        Nodata, mask bands and FITS flags count too. With a FITS plane of errors or weights, they are float32 weights.
    bayer : str or None
        The colours of the top left 2x2 pixels, such as ``"RGGB"``, if the frames are mosaics.
    names : tuple of str
        A label for each frame.
    metadata : Metadata
        That of the first frame.
    frame_metadata : tuple of Metadata
        That of each frame. World coordinates differ between frames, so write with the reference frame's.
    skipped : tuple of pathlib.Path
        The files that were passed over as strays or as earlier output.
    fields : str or None
        ``"top"`` or ``"bottom"``, whichever comes first, if the frames are the fields of interlaced ones.
    planes : tuple of numpy.ndarray or LazyFrames
        The frames of each plane, if volumes were read; `frames` are then those of the first. Otherwise empty.
    """

    frames: Array | LazyFrames = field(repr=False)
    masks: Array | LazyFrames | None = field(repr=False)
    bayer: str | None
    names: tuple[str, ...]
    metadata: Metadata
    frame_metadata: tuple[Metadata, ...] = field(repr=False)
    skipped: tuple[Path, ...]
    fields: str | None = None
    planes: tuple[Array | LazyFrames, ...] = field(default=(), repr=False)


def read(
    sources: Sources,
    *,
    select: slice | None = None,
    exclude: Sources = (),
    lazy: bool = False,
    axes: str | None = None,
    dataset: str | int | None = None,
    volumes: bool = False,
    fields: str | None = None,
    keep_location: bool = False,
    cache_bytes: int = 64 * 2**20,
) -> Footage:
    """Read a stack of frames from images, stacks, raw files or video.

    Parameters
    ----------
    sources : path or iterable of paths
        Files, folders or globs. A list keeps its order; a folder or glob is sorted as people number files.
    select : slice, optional
        The frames to keep, counted from 0 across all files. An interlaced frame counts once, and gives two.
    exclude : path or iterable of paths, optional
        Files, folders or globs to leave out.
    lazy : bool, optional
        Whether to leave the pixels in their files until they are indexed.
    axes : str, optional
        The role of each stored axis of a TIFF, FITS, npy, Zarr or HDF5 array: T (frames), Z (planes), Y, X,
        C (channels), or the one index to take. ``"T2YX"`` is the time series of the third plane of a 4-D stack.
    dataset : str or int, optional
        The HDF5 or Zarr array, FITS extension or TIFF series to read from a file that has several.
    volumes : bool, optional
        Whether files with depth are read, into `planes`. Otherwise they are refused.
    fields : {"top", "bottom", "none"}, optional
        Which field of interlaced frames comes first, or that they are progressive. By default as a video says.
        Each field becomes a frame whose other rows are masked.
    keep_location : bool, optional
        Whether the metadata, and so the output, says where the frames were taken.
    cache_bytes : int, optional
        How much a lazy stack keeps of frames that can only be decoded whole. It keeps at least one.

    Returns
    -------
    Footage
        The frames, masks, Bayer pattern and metadata.

    Raises
    ------
    FileError
        If a file is damaged, ambiguous or past a limit on its size, or the frames differ in shape or type.
    ValueError
        If the frames do not fit in memory and `lazy` is not set.
    OSError
        If a source is missing or unreadable.
    ImportError
        If the format needs a library that is not installed.
    """
    select = select or slice(None)
    clips, skipped = find(sources, exclude, Request(axes, dataset, location=keep_location, select=select))
    if not volumes:
        refuse_depth(clips)
    selected = _select(clips, select, lazy=lazy)
    clips = _prepared(clips, selected, fields)
    selected = [
        (number, part)
        for number, index in selected
        for part in ((2 * index, 2 * index + 1) if clips[number].fields else (index,))
    ]
    inputs = tuple(clip.path for clip in clips) + tuple({path for clip in clips for path in clip.companions})
    used = {number: clips[number] for number, _ in selected}
    metadata = {number: _upright_metadata(clip, inputs) for number, clip in used.items()}
    first = clips[selected[0][0]]
    for clip in used.values():
        if _layout(clip) != _layout(first):
            raise FileError(
                f"{clip.path}: its frames are {_layout(clip)}, but those of {first.path.name} are {_layout(first)}; "
                "exclude the file that does not belong"
            )

    source = FrameSource(clips, selected, cache_bytes)
    frames = LazyFrames(source, (len(selected), *first.shape), _native_dtype(first))
    if frames.ndim == 4 and all(clip.may_be_grey for clip in used.values()) and _is_grey(frames):
        frames = replace(frames, shape=frames.shape[:3])
    if not lazy:
        _require_room(first, (len(first.planes) or 1, *frames.shape))
    masks = LazyFrames(source, frames.shape[:3], np.dtype(bool), of_masks=True)
    masked = any(clip.opaque_from is not None for clip in used.values()) and not all(map(np.all, _bands(masks)))
    if stated := stated_masks(frames):
        masks, masked = stated, True
    planes = tuple(plane if lazy else plane[:] for plane in planes_of(frames))
    return Footage(
        planes[0] if planes else frames if lazy else frames[:],
        None if not masked else masks if lazy else masks[:],
        first.bayer,
        tuple(_name(clips[number], index) for number, index in selected),
        metadata[selected[0][0]],
        tuple(metadata[number] for number, _ in selected),
        tuple(skipped),
        first.fields,
        planes,
    )


def _prepared(clips: list[Clip], selected: list[tuple[int, int]], fields: str | None) -> list[Clip]:
    """Return the clips with the timing of the selected frames, the same raw levels, and fields for frames."""
    numbers, indices = sorted({number for number, _ in selected}), [index for _, index in selected]
    used = [clips[number] for number in numbers]
    if raw := next((clip for clip in used if format_of(clip.path).reader == "raw"), None):
        used = handler(raw.path).harmonised(used)
    step = indices[1] - indices[0] if len(indices) > 1 else 1
    span = range(indices[0], indices[-1] + step, step) if len(used) == 1 else None
    prepared = list(clips)
    for number, clip in zip(numbers, on_one_canvas(used), strict=True):
        if clip.warning:
            logging.getLogger("fastsr").warning("%s: %s", clip.path, clip.warning)
        recording = clip.metadata.recording and clip.metadata.recording.selected(span)
        prepared[number] = split(replace(clip, metadata=replace(clip.metadata, recording=recording)), fields)
    return prepared


def _name(clip: Clip, index: int) -> str:
    frames, field = (2, f" field {index % 2 + 1}") if clip.fields else (1, "")
    return clip.path.name + (f"[{index // frames}]" if clip.count > frames else "") + field


def _select(clips: list[Clip], select: slice, *, lazy: bool) -> list[tuple[int, int]]:
    """Return each selected frame's file and its index there, unless it is plain already that they are too large."""
    starts = list(itertools.accumulate((clip.count for clip in clips), initial=0))
    chosen = range(starts[-1])[select]
    if not chosen:
        raise FileError(f"{clips[0].path}: the selection holds none of the {starts[-1]} frames")
    first = clips[bisect.bisect(starts, chosen[0]) - 1]
    require_within_limits(first.path, (len(chosen),))
    if not lazy:
        _require_room(first, (len(chosen), *first.shape[: 2 if first.may_be_grey else 3]))
    return [(number := bisect.bisect(starts, frame) - 1, frame - starts[number]) for frame in chosen]


def _require_room(clip: Clip, shape: tuple[int, ...]) -> None:
    size = math.prod(shape) * _native_dtype(clip).itemsize
    require_memory(size, f"{clip.path}: reading frames of shape {shape}", "Select fewer, or read with lazy=True.")


def _native_dtype(clip: Clip) -> np.dtype[np.generic]:
    dtype = np.dtype(clip.metadata.dtype)
    if dtype.kind not in "buif":
        raise FileError(f"{clip.path}: its values are {dtype}, not real numbers")
    return dtype.newbyteorder("=")


def _layout(clip: Clip) -> str:
    depth = f" in {len(clip.planes)} planes" if clip.planes else ""
    return f"{clip.shape} {_native_dtype(clip)}" + (f" {clip.bayer}" if clip.bayer else "") + depth


def _upright_metadata(clip: Clip, inputs: tuple[Path, ...]) -> Metadata:
    size, aspect = clip.metadata.pixel_size, clip.metadata.pixel_aspect
    if clip.transposed:
        size, aspect = size and (size[1], size[0]), aspect and 1 / aspect
    return replace(clip.metadata, dtype=_native_dtype(clip), pixel_size=size, pixel_aspect=aspect, inputs=inputs)


def _bands(stack: LazyFrames) -> Iterator[Array]:
    for frame in range(len(stack)):
        if stack.windowed:
            yield from (stack[frame, row : row + _BAND_ROWS] for row in range(0, stack.shape[1], _BAND_ROWS))
        else:
            yield stack[frame]


def _is_grey(frames: LazyFrames) -> bool:
    return all(np.array_equal(band[..., 0], band[..., channel]) for band in _bands(frames) for channel in (1, 2))
