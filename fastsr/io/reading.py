"""Reading frames: one stack from whatever files hold them."""

import bisect
import itertools
import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from fastsr.core.arrays import Array, require_memory
from fastsr.io.clip import WHOLE, Clip, Hints, require_within_limits
from fastsr.io.coordinates import on_one_canvas
from fastsr.io.errors import FileError
from fastsr.io.fields import split
from fastsr.io.finding import PathLike, Sources, find
from fastsr.io.formats import format_of, handler
from fastsr.io.lazy import FrameSource, LazyFrames
from fastsr.io.metadata import Metadata
from fastsr.io.recording import Recording

_BAND_ROWS = 1024
_CACHE_BYTES = 64 * 2**20

Entries = list[tuple[int, int]]
"""For each frame, the number of its clip and its index there."""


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
    cache_bytes: int = _CACHE_BYTES,
    cache_folder: PathLike | None = None,
) -> Footage:
    """Read a stack of frames from images, stacks, raw files or video.

    Parameters
    ----------
    sources : path or iterable of paths
        Files, folders or globs. A list keeps its order; a folder or glob is sorted as people number files.
    select : slice, optional
        The frames to keep, counted from 0 across all files. An interlaced frame counts once, and gives two.
    exclude : path or iterable of paths, optional
        Files, folders or globs to leave out. One without a folder, such as ``"*.jpg"``, holds in every folder.
    lazy : bool, optional
        Whether to leave the pixels in their files until they are indexed.
    axes : str, optional
        The role of each stored axis of a TIFF, FITS, npy, Zarr or HDF5 array: T (frames), Z (planes), Y, X,
        C (channels), or the one index to take. ``"T2YX"`` is the time series of the third plane of a 4-D stack.
    dataset : str or int, optional
        The HDF5 or Zarr array, FITS extension or TIFF series to read from a file that has several.
    volumes : bool, optional
        Whether files with depth are read, into `planes`. Otherwise a series of volumes is refused, and the planes of
        a single one are the `frames`, with a mark by which `fastsr.super_resolve` refuses them.
    fields : {"top", "bottom", "none"}, optional
        Which field of interlaced frames comes first, or that they are progressive. By default as a video says.
        Each field becomes a frame whose other rows are masked.
    keep_location : bool, optional
        Whether the metadata, and so the output, says where the frames were taken.
    cache_bytes : int, optional
        How much a lazy stack keeps of frames that can only be decoded whole. It keeps at least one.
    cache_folder : path, optional
        Where the rest of those frames wait once they are decoded; by default the system's temporary folder.

    Returns
    -------
    Footage
        The frames, masks, Bayer pattern and metadata.

    Raises
    ------
    FileError
        If a file is damaged, ambiguous or past a limit on its size, or the frames differ in shape or type.
    ValueError
        If the frames do not fit in memory and `lazy` is not set, or `fields` is none of its choices.
    OSError
        If a source is missing or unreadable.
    ImportError
        If the format needs a library that is not installed.
    """
    select = select or slice(None)
    clips, skipped = find(sources, exclude, Hints(axes, dataset, location=keep_location, select=select))
    return _footage(clips, skipped, select, fields, cache_bytes, cache_folder, lazy=lazy, volumes=volumes)


def read_turned_like(sources: Sources, footage: Footage, axes: str | None = None) -> Footage:
    """Open darks or flats so that their pixels lie on those of lazy footage, however the camera was held."""
    assert isinstance(footage.frames, LazyFrames)
    first, *others = footage.frames.source.clips
    if other := next((clip for clip in others if clip.camera_orientation != first.camera_orientation), None):
        raise FileError(
            f"{other.path}: is turned differently from {first.path.name}, so no dark or flat fits both; "
            "exclude one kind, or give all the same orientation tag"
        )
    clips, skipped = find(sources, (), Hints(axes))
    clips = [replace(_turned_like(clip, first), bayer=None) for clip in clips]
    return _footage(clips, skipped, WHOLE, "none", _CACHE_BYTES, None, lazy=True, volumes=False)


def _turned_like(clip: Clip, frame: Clip) -> Clip:
    """Turn a file that is as the camera stored it. One that was made from upright frames stays."""
    raw, alike = clip.metadata.black_level is not None, format_of(clip.path) == format_of(frame.path)
    from_camera = not clip.marked and (raw or alike or clip.camera_orientation != 1)
    turned = clip.turned_to(frame.camera_orientation)
    return turned if from_camera and turned.shape[:2] == frame.shape[:2] else clip


def _footage(
    clips: list[Clip],
    skipped: list[Path],
    select: slice,
    fields: str | None,
    cache_bytes: int,
    cache_folder: PathLike | None,
    *,
    lazy: bool,
    volumes: bool,
) -> Footage:
    inputs = tuple(clip.path for clip in clips) + tuple({path for clip in clips for path in clip.companions})
    if in_depth := not volumes and any(clip.depth > 1 for clip in clips):
        clips = [_planes_as_frames(clips)]
    clips, entries = _select(clips, select, lazy=lazy)
    clips = [split(clip, fields) for clip in _matched(clips)]
    recording = _recording(clips, entries, select.step or 1)
    metadata = [replace(_upright_metadata(clip), inputs=inputs, recording=recording) for clip in clips]
    entries = [(number, part) for number, index in entries for part in _parts(clips[number], index)]

    first, folder = clips[0], None if cache_folder is None else Path(cache_folder).expanduser()
    source = FrameSource(clips, len(entries) * first.depth, cache_bytes, folder)
    frames = LazyFrames(source, entries, (len(entries), *first.shape), _native_dtype(first))
    frames = replace(frames, in_depth=in_depth and len(frames) > 1)
    if frames.ndim == 4 and all(clip.may_be_grey for clip in clips) and _is_grey(frames):
        frames = replace(frames, shape=frames.shape[:3])
    if not lazy:
        _require_room(first, (first.depth, *frames.shape))
    masks = _masks(frames)
    planes = [
        replace(frames, entries=[(number, index + plane) for number, index in entries]) for plane in range(first.depth)
    ]
    stacks = tuple(plane if lazy else plane.loaded() for plane in planes)
    return Footage(
        stacks[0],
        masks if lazy or masks is None else masks[:],
        first.bayer,
        tuple(_name(clips[number], index) for number, index in entries),
        metadata[0],
        tuple(metadata[number] for number, _ in entries),
        tuple(skipped),
        first.fields,
        stacks if first.depth > 1 else (),
    )


def _planes_as_frames(clips: list[Clip]) -> Clip:
    """Return the clip whose frames are the planes of the only volume."""
    deep = next(clip for clip in clips if clip.depth > 1)
    if sum(clip.count for clip in clips) > 1:
        raise FileError(
            f"{deep.path}: holds volumes of {deep.depth} planes; read them with volumes=True, "
            "or choose a plane with `axes`, such as 'T0YX'"
        )
    return replace(deep, count=deep.depth, depth=1)


def _select(clips: list[Clip], select: slice, *, lazy: bool) -> tuple[list[Clip], Entries]:
    """Return the clips that hold the selected frames, and those frames. Refuse them if they are plainly too large."""
    starts = list(itertools.accumulate((clip.count for clip in clips), initial=0))
    chosen = range(starts[-1])[select]
    if not chosen:
        raise FileError(f"{clips[0].path}: the selection holds none of the {starts[-1]} frames")
    first = clips[bisect.bisect(starts, chosen[0]) - 1]
    require_within_limits(first.path, (len(chosen),))
    if not lazy:  # the least that they can take, since telling whether they are grey needs a pass over them
        _require_room(first, (len(chosen), *first.shape[: 2 if first.may_be_grey else 3]))
    used, entries = list[Clip](), Entries()
    for file, frames in itertools.groupby(chosen, lambda frame: bisect.bisect(starts, frame) - 1):
        entries += [(len(used), frame - starts[file]) for frame in frames]
        used.append(clips[file])
    return used, entries


def _matched(clips: list[Clip]) -> list[Clip]:
    """Return the clips with the same raw levels and on one canvas, or refuse them if they differ otherwise."""
    if raw := next((clip for clip in clips if format_of(clip.path).reader == "raw"), None):
        clips = handler(raw.path).harmonised(clips)
    clips = on_one_canvas(clips)
    for clip in clips:
        if clip.warning:
            logging.getLogger("fastsr").warning("%s: %s", clip.path, clip.warning)
        if _layout(clip) != _layout(first := clips[0]):
            raise FileError(
                f"{clip.path}: its frames are {_layout(clip)}, but those of {first.path.name} are {_layout(first)}; "
                "exclude the file that does not belong"
            )
    return clips


def _recording(clips: list[Clip], entries: Entries, step: int) -> Recording | None:
    """Return the timing and the sound of the selected frames, if they come from video."""
    if not (parts := [clip.metadata.recording for clip in clips if clip.metadata.recording]):
        return None
    whole = Recording.joined(parts)
    if step < 0 or len(parts) < len(clips):
        return whole.untimed()
    starts = list(itertools.accumulate((len(part.times) - 1 for part in parts), initial=0))
    selected = whole.selected([starts[number] + index for number, index in entries], step)
    interlaced = [bool(clips[number].fields) for number, _ in entries]
    return selected.of_fields(interlaced) if any(interlaced) else selected


def _parts(clip: Clip, index: int) -> tuple[int, ...]:
    """Return what a clip's reader calls a stored frame: its two fields, or its first plane."""
    return (2 * index, 2 * index + 1) if clip.fields else (index * clip.depth,)


def _name(clip: Clip, index: int) -> str:
    """Return a label such as ``0.png``, ``stack.tif[3]`` or ``tape.avi[3] field 2``."""
    parts, field = (2, f" field {index % 2 + 1}") if clip.fields else (1, "")
    return clip.path.name + (f"[{index // (parts * clip.depth)}]" if clip.count > parts else "") + field


def _masks(frames: LazyFrames) -> LazyFrames | None:
    """Return the masks of some frames, if their files state any or their alpha hides a pixel."""
    clips = frames.source.clips
    dtype = np.dtype(np.float32 if any(clip.weighted for clip in clips) else bool)
    masks = LazyFrames(frames.source, frames.entries, frames.shape[:3], dtype, of_masks=True)
    if any(clip.masks for clip in clips):
        return masks
    has_alpha = any(clip.opaque_from is not None for clip in clips)
    return masks if has_alpha and not all(map(np.all, _bands(masks))) else None


def _require_room(clip: Clip, shape: tuple[int, ...]) -> None:
    size = math.prod(shape) * _native_dtype(clip).itemsize
    require_memory(size, f"{clip.path}: reading frames of shape {shape}", "Select fewer, or read with lazy=True.")


def _native_dtype(clip: Clip) -> np.dtype[np.generic]:
    dtype = np.dtype(clip.metadata.dtype)
    if dtype.kind not in "buif":
        raise FileError(f"{clip.path}: its values are {dtype}, not real numbers")
    return dtype.newbyteorder("=")


def _layout(clip: Clip) -> str:
    depth = f" in {clip.depth} planes" if clip.depth > 1 else ""
    return f"{clip.shape} {_native_dtype(clip)}" + (f" {clip.bayer}" if clip.bayer else "") + depth


def _upright_metadata(clip: Clip) -> Metadata:
    size, aspect = clip.metadata.pixel_size, clip.metadata.pixel_aspect
    if clip.transposed:
        size, aspect = size and (size[1], size[0]), aspect and 1 / aspect
    return replace(clip.metadata, dtype=_native_dtype(clip), pixel_size=size, pixel_aspect=aspect)


def _bands(stack: LazyFrames) -> Iterator[Array]:
    for frame in range(len(stack)):
        if stack.windowed:
            yield from (stack[frame, row : row + _BAND_ROWS] for row in range(0, stack.shape[1], _BAND_ROWS))
        else:
            yield stack[frame]


def _is_grey(frames: LazyFrames) -> bool:
    return all(np.array_equal(band[..., 0], band[..., channel]) for band in _bands(frames) for channel in (1, 2))
