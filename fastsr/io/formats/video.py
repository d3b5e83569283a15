"""Describing a video: its frames, colours, fields and timing. imageio's plugin gives no colour tags or sound."""

from collections.abc import Iterable
from fractions import Fraction
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

import av
import numpy as np
from av.video.reformatter import VideoReformatter

from fastsr.io.clip import Clip, Hints
from fastsr.io.colour import UNSPECIFIED, Signal
from fastsr.io.errors import FileError
from fastsr.io.fields import order_by_motion
from fastsr.io.formats import ser
from fastsr.io.formats.video_decoder import Decoder, matrix_of, open_video, pixels_of, sound_tracks, timeline_of
from fastsr.io.metadata import MARKER, Metadata
from fastsr.io.recording import Excerpt, Recording

DEFAULT_RATE = Fraction(25)  # frames a second
_DV_CLOCK = 60_000  # ticks a second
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


def describe(path: Path, hints: Hints) -> Clip:
    """Describe a video by its first wanted frame. Packets are counted, since headers give no count or a wrong one."""
    with path.open("rb") as file:
        if file.read(len(ser.MAGIC)) == ser.MAGIC:
            return ser.describe(path)
    container, stream = open_video(path)
    with container:
        timeline = timeline_of(path, container, stream)
    container, stream = open_video(path)
    with container:
        times = timeline.times or [frame.pts for frame in container.decode(stream)]
        if not times:
            raise FileError(f"{path}: holds no frame that can be decoded")
        wanted = range(len(times))[hints.select] if hints.alone else ()
        decoder, start = Decoder(path, timeline), wanted[0] if wanted else 0
        first = decoder.frame(start)
        target, signal = _colours(path, stream, first)
        pixels = pixels_of(first, target, VideoReformatter())
        # The first is right for a variable rate, but raw DV gives its clock for it.
        rates = filter(None, map(_fraction, (stream.average_rate, stream.guessed_rate)))
        rate, aspect = next((each for each in rates if each != _DV_CLOCK), None), _fraction(stream.sample_aspect_ratio)
        recording = _recording(path, container, first, times, rate or DEFAULT_RATE, location=hints.location)
        return Clip(
            path,
            len(times),
            pixels.shape,
            Metadata(pixels.dtype, frame_rate=rate, pixel_aspect=aspect, signal=signal, recording=recording),
            partial(Decoder, path, timeline, target, (first.width, first.height)),
            orientation=_orientation(first),
            bayer=target[6:10].upper() if target.startswith("bayer") else None,
            may_be_grey=True,
            marked=MARKER in (container.metadata.get("comment"), container.metadata.get("COMMENT")),
            fields=_first_field(stream, first, map(decoder.frame, range(start, len(times))[:_TELLING_FRAMES])),
        )


def _colours(path: Path, stream: Any, frame: Any) -> tuple[str, Signal | None]:
    """Return the layout in which to give the frames, and what their values mean if they are for display."""
    layout, bits = frame.format.name, max(component.bits for component in frame.format.components)
    signal = Signal(frame.color_primaries, frame.color_trc, matrix_of(frame), bits)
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
    return order_by_motion(pixels_of(each, "gray", VideoReformatter()) for each in alike) or stated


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
