"""The stacks that lie beside some frames in their files: masks, and the other planes of a volume."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fastsr.io.clip import Clip
from fastsr.io.errors import FileError
from fastsr.io.lazy import FrameSource, LazyFrames


def refuse_depth(clips: Sequence[Clip]) -> None:
    """Refuse files that hold volumes, where only frames are wanted."""
    if deep := next((clip for clip in clips if clip.planes), None):
        if sum(clip.count for clip in clips) == 1:
            raise one_moment(deep.path, len(deep.planes))
        raise FileError(
            f"{deep.path}: holds volumes of {len(deep.planes)} planes; read them with volumes=True, "
            "or choose a plane with `axes`, such as 'T0YX'"
        )


def one_moment(path: Path, depth: int) -> FileError:
    """Return the error for a volume that was imaged only once."""
    return FileError(
        f"{path}: holds {depth} planes in depth (Z) of one moment, which are not frames of one scene; "
        "give several time points or, if Z is really time, `axes` with T in its place, such as 'TYX' or 'TCYX'"
    )


def _used(frames: LazyFrames) -> list[Clip]:
    return [frames.source.clips[number] for number in dict.fromkeys(number for number, _ in frames.source.entries)]


def _source(frames: LazyFrames, changed: Callable[[Clip], Clip], cache_bytes: int) -> FrameSource:
    numbers = {number for number, _ in frames.source.entries}
    clips = [changed(clip) if number in numbers else clip for number, clip in enumerate(frames.source.clips)]
    return FrameSource(clips, frames.source.entries, cache_bytes)


def stated_masks(frames: LazyFrames) -> LazyFrames | None:
    """Return the flags or the weights that the files give some frames, if any does."""
    if not (kinds := [np.dtype(clip.masks.metadata.dtype) for clip in _used(frames) if clip.masks]):
        return None
    source = _source(frames, lambda clip: clip.masks or clip.all_usable(), 0)
    return LazyFrames(source, frames.shape[:3], np.result_type(*kinds))


def planes_of(frames: LazyFrames) -> list[LazyFrames]:
    """Return the frames of each plane, or nothing if they have no depth."""

    def plane(index: int) -> LazyFrames:
        return replace(frames, source=_source(frames, lambda clip: replace(clip, open=clip.planes[index]), 0))

    return list(map(plane, range(len(_used(frames)[0].planes))))


def turned_like(stack: Any, frames: Any) -> LazyFrames:
    """Return a lazy stack in the orientation of other frames, so that the pixels of their sensor coincide."""
    orientation = _used(frames)[0].orientation
    source = _source(stack, lambda clip: replace(clip, orientation=orientation), 0)
    return LazyFrames(source, (len(stack), *source.clips[source.entries[0][0]].shape), stack.dtype)
