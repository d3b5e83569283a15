"""Reading video, SER included, through PyAV."""

import bisect
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from pathlib import Path
from typing import Any

import av
from av.video.reformatter import Interpolation, VideoReformatter

from fastsr.io.clip import Clip, Request
from fastsr.io.errors import FileError
from fastsr.io.metadata import MARKER, Array, Metadata

# By default the converter repeats chroma samples and rounds coarsely, which shifts colours against the detail.
ACCURATE = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
_ORIENTATION_OF_ANGLE = {90: 8, 180: 3, 270: 6}  # anticlockwise
# FFmpeg goes by content, not by name, and some of its formats are playlists that open other files.
_ALLOWED = {"format_whitelist": "asf,avi,m4v,matroska,mov,mpeg,mpegts,mpegvideo,ser", "protocol_whitelist": "file"}
# PyAV 18, the last for Python 3.11, needs this keyword to open a file whose tags are not UTF-8. PyAV 19 refuses it.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}


@dataclass(frozen=True)
class _Timeline:
    """The timestamps of all frames and of the key frames, in order. Empty if they cannot be trusted for seeking."""

    times: tuple[int, ...] = ()
    keys: tuple[int, ...] = ()


def _open(path: Path) -> tuple[Any, Any]:
    container = av.open(f"file:{path}", container_options=_ALLOWED, **_ANY_TAGS)
    if not container.streams.video:
        container.close()
        raise FileError(f"{path}: holds no video")
    stream = container.streams.video[0]
    if stream.codec_context is None:
        container.close()
        raise FileError(f"{path}: its video is damaged, or in a codec that FFmpeg lacks")
    stream.codec_context.thread_count = 1  # a forked child would wait for ever on the decoder's threads
    return container, stream


def describe(path: Path, request: Request) -> Clip:
    """Describe a video. Its packets are counted, since headers often give no count or a wrong one."""
    container, stream = _open(path)
    with container:
        timeline = _survey(path, container, stream)
    container, stream = _open(path)
    with container:
        frames = container.decode(stream)
        first = next(frames, None)
        if first is None:
            raise FileError(f"{path}: holds no frame that can be decoded")
        count = len(timeline.times) or 1 + sum(1 for _ in frames)
        name = first.format.name
        deep = max(component.bits for component in first.format.components) > 8
        target = name if name.startswith(("gray", "bayer")) else "rgb48le" if deep else "rgb24"
        pixels = _pixels(first, target, VideoReformatter())
        orientation = _ORIENTATION_OF_ANGLE.get(round(first.rotation) % 360, 1)
        rate, aspect = _fraction(stream.average_rate or stream.guessed_rate), _fraction(stream.sample_aspect_ratio)
        return Clip(
            path,
            count,
            pixels.shape,
            Metadata(pixels.dtype, frame_rate=rate, pixel_aspect=aspect),
            partial(_Decoder, path, target, timeline),
            orientation=orientation,
            bayer=name[6:10].upper() if name.startswith("bayer") else None,
            may_be_grey=True,
            marked=MARKER in (container.metadata.get("comment"), container.metadata.get("COMMENT")),
        )


def _fraction(ratio: Any) -> Fraction | None:
    return Fraction(ratio.numerator, ratio.denominator) if ratio else None


def _survey(path: Path, container: Any, stream: Any) -> _Timeline:
    """Pass over the packets without decoding, to list the frames and to notice a file that was cut short."""
    times, keys, packets, reached = [], [], 0, 0
    for packet in container.demux(stream):
        if not packet.size:
            continue
        if packet.is_corrupt:
            raise FileError(f"{path}: truncated or damaged at frame {packets}")
        packets += 1
        reached = max(reached, (packet.pts or packet.dts or 0) + (packet.duration or 1))
        if packet.is_keyframe:
            keys.append(packet.pts)
        if not packet.is_discard:  # trimmed by an edit list
            times.append(packet.pts)
    kind = container.format.name.partition(",")[0]
    # AVI counts dropped frames, which have a time but no packet.
    if kind in ("avi", "ser") and max(packets, reached) < stream.frames:
        raise FileError(f"{path}: truncated: it holds {packets} of {stream.frames} frames")
    if kind in ("mov", "matroska") and len(container.streams) == 1 and container.duration and stream.guessed_rate:
        missing = container.duration / av.time_base - reached * stream.time_base
        if missing * stream.guessed_rate > 1.5 and packets != stream.frames:
            raise FileError(f"{path}: truncated after {packets} frames")
    timed = kind in ("mov", "matroska") or len(keys) == packets
    if not timed or None in times + keys or len(set(times)) < len(times):
        return _Timeline()
    return _Timeline(tuple(sorted(times)), tuple(sorted(keys)))


def _pixels(frame: Any, target: str, reformatter: VideoReformatter) -> Array:
    if frame.format.name != target:
        frame = reformatter.reformat(frame, format=target, interpolation=ACCURATE, threads=1)
    pixels: Array = frame.to_ndarray()
    return pixels.copy()  # lets go of the decoder's buffer


class _Decoder:
    """Decodes onward from the last frame it gave, and seeks or starts again only if it must."""

    def __init__(self, path: Path, target: str, timeline: _Timeline) -> None:
        self._path, self._target, self._timeline = path, target, timeline
        self._reformatter = VideoReformatter()
        self._rewind()

    def _rewind(self) -> None:
        self._container, self._stream = _open(self._path)
        self._close = weakref.finalize(self, self._container.close)
        self._frames: Iterator[Any] = self._container.decode(self._stream)
        self._next = 0

    def _seek(self, index: int) -> None:
        times, keys = self._timeline.times, self._timeline.keys
        passed = bisect.bisect_right(keys, times[index]) if times else 0
        if passed and (index < self._next or keys[passed - 1] > times[self._next]):
            self._container.seek(keys[passed - 1], stream=self._stream)
            self._frames = self._container.decode(self._stream)
        elif index < self._next:
            self._close()
            self._rewind()

    def __call__(self, index: int, rows: slice, cols: slice) -> Array:
        self._seek(index)
        times = self._timeline.times
        for frame in self._frames:
            position = bisect.bisect_left(times, frame.pts) if times else self._next
            self._next = position + 1
            if position == index:
                return _pixels(frame, self._target, self._reformatter)[rows, cols]
            if position > index:
                break
        raise FileError(f"{self._path}: frame {index} cannot be decoded")
