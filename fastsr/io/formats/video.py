"""Reading video through PyAV, since imageio's plugin gives no colour tags or sound, and seeks by the frame rate."""

import bisect
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter

from fastsr.io.clip import Clip, Request
from fastsr.io.colour import Signal
from fastsr.io.errors import FileError
from fastsr.io.fields import order_by_motion
from fastsr.io.formats import ser
from fastsr.io.metadata import MARKER, Array, Metadata
from fastsr.io.recording import Excerpt, Recording

# By default the converter repeats chroma samples and rounds coarsely, which shifts colours against the detail.
ACCURATE = Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
BT709, UNSPECIFIED = 1, 2  # codes of ITU-T H.273
DEFAULT_RATE = Fraction(25)
_DV_CLOCK = 60_000  # ticks a second
_LARGEST_SD = 576, 1279  # rows and columns; players take a larger picture without tags for BT.709
# The EXIF orientation of a display matrix, by the signs of the part that turns and mirrors.
_ORIENTATIONS = {
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}
_FIELD_ORDERS = {2: "top", 3: "bottom", 4: "top", 5: "bottom"}  # FFmpeg's TT, BB, TB and BT, as it writes them
_UNKNOWN_MATRICES = {8: "YCgCo", 10: "BT.2020 of constant luminance", 14: "ICtCp"}  # to the converter
_TELLING_FRAMES = 50  # whose motion settles the order of fields, if a file contradicts itself
_HDR_DATA = ("MASTERING_DISPLAY_METADATA", "DYNAMIC_HDR_PLUS", "DOVI_METADATA")
# FFmpeg goes by content, not by name, and some of its formats are playlists that open other files.
_CONTAINERS = "asf,avi,dv,flv,h264,hevc,m4v,matroska,mov,mpeg,mpegts,mpegvideo,mxf,ogg,yuv4mpegpipe"
_ALLOWED = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "file"}
# PyAV 18, the last for Python 3.11, needs this keyword to open a file whose tags are not UTF-8. PyAV 19 refuses it.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}


@dataclass(frozen=True)
class _Timeline:
    """The timestamps of all frames and of the key frames, in order. Empty if they cannot be trusted for seeking."""

    times: tuple[int, ...] = ()
    keys: tuple[int, ...] = ()


def open_container(path: Path) -> Any:
    """Open a file for reading, if it is in one of the documented containers."""
    return av.open(f"file:{path}", container_options=_ALLOWED, **_ANY_TAGS)


def sound_tracks(container: Any) -> list[Any]:
    """Return the sound tracks of an open file that FFmpeg can decode."""
    return [track for track in container.streams.audio if track.codec_context is not None]


def _open(path: Path) -> tuple[Any, Any]:
    container = open_container(path)
    stream = next(iter(container.streams.video), None)
    if stream is None or stream.codec_context is None:
        container.close()
        raise FileError(f"{path}: holds no video, or one that is damaged or in a codec that FFmpeg lacks")
    stream.codec_context.thread_count = 1  # a forked child would wait for ever on the decoder's threads
    return container, stream


def describe(path: Path, request: Request) -> Clip:
    """Describe a video by its first wanted frame. Packets are counted, since headers give no count or a wrong one."""
    with path.open("rb") as file:
        if file.read(len(ser.MAGIC)) == ser.MAGIC:
            return ser.describe(path)
    container, stream = _open(path)
    with container:
        timeline = _survey(path, container, stream)
    container, stream = _open(path)
    with container:
        times = timeline.times or [frame.pts for frame in container.decode(stream)]
        if not times:
            raise FileError(f"{path}: holds no frame that can be decoded")
        wanted = range(len(times))[request.select] if request.alone else ()
        decoder, start = _Decoder(path, timeline), wanted[0] if wanted else 0
        first = decoder.frame(start)
        target, signal = _colours(path, stream, first)
        pixels = _pixels(first, target, VideoReformatter())
        # The first is right for a variable rate, but raw DV gives its clock for it.
        rates = filter(None, map(_fraction, (stream.average_rate, stream.guessed_rate)))
        rate, aspect = next((each for each in rates if each != _DV_CLOCK), None), _fraction(stream.sample_aspect_ratio)
        recording = _recording(path, container, first, times, rate or DEFAULT_RATE, location=request.location)
        return Clip(
            path,
            len(times),
            pixels.shape,
            Metadata(pixels.dtype, frame_rate=rate, pixel_aspect=aspect, signal=signal, recording=recording),
            partial(_Decoder, path, timeline, target, (first.width, first.height)),
            orientation=_orientation(first),
            bayer=target[6:10].upper() if target.startswith("bayer") else None,
            may_be_grey=True,
            marked=MARKER in (container.metadata.get("comment"), container.metadata.get("COMMENT")),
            fields=_first_field(stream, first, map(decoder.frame, range(start, len(times))[:_TELLING_FRAMES])),
        )


def _colours(path: Path, stream: Any, frame: Any) -> tuple[str, Signal | None]:
    """Return the layout in which to give the frames, and what their values mean if they are for display."""
    layout, bits = frame.format.name, max(component.bits for component in frame.format.components)
    signal = Signal(frame.color_primaries, frame.color_trc, _matrix(frame), bits)
    if signal.matrix in _UNKNOWN_MATRICES:
        raise FileError(f"{path}: its colours are {_UNKNOWN_MATRICES[signal.matrix]}; convert it to RGB or plain YUV")
    # Lossless RGB and grey without tags may be measurements, which need not span their type.
    tagged = (signal.primaries, signal.transfer) != (UNSPECIFIED, UNSPECIFIED)
    shown = tagged or layout.startswith(("yuv", "nv", "p0")) or (stream.codec_context.codec.lossy and bits > 8)
    if not layout.startswith(("gray", "bayer")):
        layout = "rgb48le" if bits > 8 else "rgb24"
    elif shown and layout.startswith("gray1"):
        layout = "gray16le"
    return layout, signal if shown else None


def _fraction(ratio: Any) -> Fraction | None:
    return Fraction(ratio.numerator, ratio.denominator) if ratio else None


def _orientation(frame: Any) -> int:
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return 1
    turn = np.frombuffer(matrix, np.int32)[[0, 1, 3, 4]].astype(float)
    return _ORIENTATIONS.get(tuple(np.sign(turn) * (abs(turn) > abs(turn).max() / 2)), 1)


def _first_field(stream: Any, frame: Any, following: Iterable[Any]) -> str | None:
    """Return which field comes first, by the stream and a frame. FFmpeg's H.264 may say one in each."""
    stated = _FIELD_ORDERS.get(stream.codec_context.field_order)
    flagged = _flagged_field(frame) if frame.interlaced_frame else stated
    if stated in (None, flagged):
        return flagged
    alike = takewhile(lambda each: (each.width, each.height) == (frame.width, frame.height), following)
    return order_by_motion(_pixels(each, "gray", VideoReformatter()) for each in alike) or stated


def _flagged_field(frame: Any) -> str:
    graph = av.filter.Graph()  # PyAV shows the flag only to filters
    source = graph.add_buffer(width=frame.width, height=frame.height, format=frame.format, time_base=Fraction(1))
    graph.link_nodes(source, graph.add("select", "eq(interlace_type,TOPFIRST)"), graph.add("buffersink")).configure()
    graph.push(frame)
    try:
        graph.pull()
    except BlockingIOError:
        return "bottom"
    return "top"


def _recording(path: Path, container: Any, frame: Any, times: Any, rate: Fraction, *, location: bool) -> Recording:
    tick = _fraction(container.streams.video[0].time_base)
    if tick and None not in times and len(set(times)) == len(times):
        times = sorted(times)
    else:
        tick, times = 1 / rate, range(len(times))
    last = times[-1] - times[-2] if len(times) > 1 else max(round(1 / (rate * tick)), 1)
    tags = {name.lower(): text for name, text in container.metadata.items()}
    place = next((text for name, text in tags.items() if name.endswith(("location", "iso6709"))), None)
    kept = {name: tags.get(name) for name in ("title", "artist", "copyright", "creation_time")}
    kept["location"] = place if location else None
    sound = [track.codec_context for track in sound_tracks(container)]
    codecs = tuple((codec.name, codec.rate, codec.layout.name, codec.extradata) for codec in sound)
    lost = {
        "location": place and not location,
        "sound in a codec that FFmpeg lacks": len(sound) < len(container.streams.audio),
        "subtitles": container.streams.subtitles,
        "timecode and data tracks": container.streams.data,
        "chapters": container.chapters(),
        "further video tracks": len(container.streams.video) > 1,
        "HDR mastering data": any(frame.side_data.get(kind) is not None for kind in _HDR_DATA),
    }
    return Recording(
        tick,
        (*times, times[-1] + last),
        sound=(Excerpt(path, codecs),) if sound else (),
        tags=tuple((name, text) for name, text in kept.items() if text),
        left_behind=tuple(name for name, present in lost.items() if present),
    )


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
    if kind == "avi" and max(packets, reached) < stream.frames:
        raise FileError(f"{path}: truncated: it holds {packets} of {stream.frames} frames")
    if kind in ("mov", "matroska") and len(container.streams) == 1 and container.duration and stream.guessed_rate:
        missing = container.duration / av.time_base - reached * stream.time_base
        if missing * stream.guessed_rate > 1.5 and packets != stream.frames:
            raise FileError(f"{path}: truncated after {packets} frames")
    timed = kind in ("mov", "matroska") or len(keys) == packets
    if not timed or None in times + keys or len(set(times)) < len(times):
        return _Timeline()
    return _Timeline(tuple(sorted(times)), tuple(sorted(keys)))


def _matrix(frame: Any) -> int:
    """Return the code of the matrix between a frame's YUV and RGB."""
    if frame.colorspace != UNSPECIFIED:
        return int(frame.colorspace)
    if frame.color_primaries == 9:
        return 9  # BT.2020
    return BT709 if frame.height > _LARGEST_SD[0] or frame.width > _LARGEST_SD[1] else UNSPECIFIED


def _pixels(frame: Any, target: str, reformatter: VideoReformatter) -> Array:
    if frame.format.name != target:
        frame.colorspace = _matrix(frame)
        frame = reformatter.reformat(frame, format=target, interpolation=ACCURATE, threads=1)
    pixels: Array = frame.to_ndarray()
    return pixels.copy()  # lets go of the decoder's buffer


class _Decoder:
    """Decodes onward from the last frame it gave, and seeks or starts again only if it must."""

    def __init__(self, path: Path, timeline: _Timeline, target: str = "", size: tuple[int, int] = (0, 0)) -> None:
        self._path, self._timeline, self._target, self._size = path, timeline, target, size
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

    def frame(self, index: int) -> Any:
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
        frame = self.frame(index)
        if (frame.width, frame.height) != self._size:
            raise FileError(
                f"{self._path}: its frames change size, from {self._size[0]}x{self._size[1]} to "
                f"{frame.width}x{frame.height} at frame {index}; choose frames of one size with `select`"
            )
        return _pixels(frame, self._target, self._reformatter)[rows, cols]
