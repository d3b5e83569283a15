"""Decoding the frames of a video through PyAV, in any order. imageio's plugin would seek by the frame rate."""

import bisect
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import av
from av.video.reformatter import Interpolation, VideoReformatter

from fastsr.core.arrays import Array
from fastsr.io.colour import BT709, BT2020, UNSPECIFIED
from fastsr.io.errors import FileError

# By default the converter repeats chroma samples and rounds coarsely, which shifts colours against the detail.
ACCURATE = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
_LARGEST_SD = 576, 1279  # rows and columns; players take a larger picture without tags for BT.709
_MOST_MISSING = 1.5  # frames by which the packets of a whole file may fall short of its duration
# FFmpeg goes by content, not by name, and some of its formats are playlists that open other files.
_CONTAINERS = "asf,avi,dv,flv,h264,hevc,m4v,matroska,mov,mpeg,mpegts,mpegvideo,mxf,ogg,yuv4mpegpipe"
_ALLOWED = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "file"}
# PyAV 18, the last for Python 3.11, needs this keyword to open a file whose tags are not UTF-8. PyAV 19 refuses it.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}


@dataclass(frozen=True)
class Timeline:
    """The timestamps of all frames and of the key frames, in order. Empty if they cannot be trusted for seeking."""

    times: tuple[int, ...] = ()
    keys: tuple[int, ...] = ()


def open_container(path: Path) -> Any:
    """Open a file for reading, if it is in one of the documented containers."""
    return av.open(f"file:{path}", container_options=_ALLOWED, **_ANY_TAGS)


def sound_tracks(container: Any) -> list[Any]:
    """Return the sound tracks of an open file that FFmpeg can decode."""
    return [track for track in container.streams.audio if track.codec_context is not None]


def open_video(path: Path) -> tuple[Any, Any]:
    """Return an open file and its first video stream."""
    container = open_container(path)
    stream = next(iter(container.streams.video), None)
    if stream is None or stream.codec_context is None:
        container.close()
        raise FileError(f"{path}: holds no video, or one that is damaged or in a codec that FFmpeg lacks")
    stream.codec_context.thread_count = 1  # a forked child would wait for ever on the decoder's threads
    return container, stream


def timeline_of(path: Path, container: Any, stream: Any) -> Timeline:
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
    if kind == "avi" and max(packets, reached) < stream.frames:
        raise FileError(f"{path}: truncated: it holds {packets} of {stream.frames} frames")
    if kind in ("mov", "matroska") and len(container.streams) == 1 and container.duration and stream.guessed_rate:
        missing = container.duration / av.time_base - reached * stream.time_base
        if missing * stream.guessed_rate > _MOST_MISSING and packets != stream.frames:
            raise FileError(f"{path}: truncated after {packets} frames")
    timed = kind in ("mov", "matroska") or len(keys) == packets
    if not timed or None in times + keys or len(set(times)) < len(times):
        return Timeline()
    return Timeline(tuple(sorted(times)), tuple(sorted(keys)))


def matrix_of(frame: Any) -> int:
    """Return the code of the matrix between a frame's YUV and RGB."""
    if frame.colorspace != UNSPECIFIED:
        return int(frame.colorspace)
    if frame.color_primaries == BT2020:
        return BT2020
    return BT709 if frame.height > _LARGEST_SD[0] or frame.width > _LARGEST_SD[1] else UNSPECIFIED


def pixels_of(frame: Any, target: str, reformatter: VideoReformatter) -> Array:
    """Return a frame as an array, in the `target` layout of FFmpeg."""
    if frame.format.name != target:
        frame.colorspace = matrix_of(frame)
        frame = reformatter.reformat(frame, format=target, interpolation=ACCURATE, threads=1)
    pixels: Array = frame.to_ndarray()
    return pixels.copy()  # lets go of the decoder's buffer


class Decoder:
    """Decodes onward from the last frame it gave, and seeks or starts again only if it must."""

    def __init__(self, path: Path, timeline: Timeline, target: str = "", size: tuple[int, int] = (0, 0)) -> None:
        """Open a file. For windows it needs the `target` layout, and the (width, height) that each frame must have."""
        self._path, self._timeline, self._target, self._size = path, timeline, target, size
        self._reformatter = VideoReformatter()
        self._rewind()

    def _rewind(self) -> None:
        self._container, self._stream = open_video(self._path)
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

    def frame(self, index: int) -> Any:
        """Return a frame as PyAV gives it."""
        self._seek(index)
        times = self._timeline.times
        for frame in self._frames:
            position = bisect.bisect_left(times, frame.pts) if times else self._next
            self._next = position + 1
            if position == index:
                return frame
            if position > index:
                break
        raise FileError(f"{self._path}: frame {index} cannot be decoded")

    def __call__(self, index: int, rows: slice, cols: slice) -> Array:
        """Return a window of a frame."""
        frame = self.frame(index)
        if (frame.width, frame.height) != self._size:
            raise FileError(
                f"{self._path}: its frames change size, from {self._size[0]}x{self._size[1]} to "
                f"{frame.width}x{frame.height} at frame {index}; choose frames of one size with `select`"
            )
        return pixels_of(frame, self._target, self._reformatter)[rows, cols]
