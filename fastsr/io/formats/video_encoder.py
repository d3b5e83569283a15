"""Writing video through PyAV: H.264 or 10-bit HEVC for players, and lossless FFV1 in Matroska."""

import itertools
import math
import re
import struct
from contextlib import ExitStack, closing
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from av.video.reformatter import ColorRange, VideoReformatter

from fastsr.io.colour import BT709, Signal
from fastsr.io.formats.sound import Sound
from fastsr.io.formats.video import DEFAULT_RATE
from fastsr.io.formats.video_decoder import ACCURATE
from fastsr.io.metadata import MARKER
from fastsr.io.output import Output

# By (axes, bytes a sample): the layout of an array, and the nearest that FFV1 stores.
_LAYOUTS = {
    (2, 1): ("gray", "gray"),
    (2, 2): ("gray16le",) * 2,
    (3, 1): ("rgb24", "bgr0"),
    (3, 2): ("rgb48le", "gbrp16le"),
}
# By bytes a sample. Few players take H.264 of 10 bits. A short look-ahead keeps the memory to a few frames.
# With B-frames, x265 gives a video of two frames random timestamps.
_LOSSY = {
    1: ("libx264", {"crf": "15", "preset": "fast", "rc-lookahead": "5"}),
    2: ("libx265", {"crf": "15", "preset": "fast", "x265-params": "bframes=0:rc-lookahead=5:log-level=none"}),
}
_PLACEHOLDER = "placeholder"  # as a name, it takes as many bytes as a display size
_SWS_MATRIX = {1: 1, 4: 4, 5: 5, 6: 5, 7: 7, 9: 9}  # what the converter calls each code of ITU-T H.273 that it knows


def save(path: Path, first: Output) -> None:
    """Encode images of one shape and type as they arrive, at the input's times and with its sound."""
    lossless, placement, metadata = path.suffix.lower() == ".mkv", first.placement, first.placement.metadata
    recording, reformatter = metadata.recording, VideoReformatter()
    rate = Fraction(metadata.frame_rate or DEFAULT_RATE).limit_denominator(1001)  # that of NTSC's rates
    tick, known = (recording.tick, recording.times) if recording and recording.times else (1 / rate, (0,))
    stretched = lossless and placement.aspect != 1
    options = {"write_crc32": "0"} if stretched else {}
    with av.open(f"file:{path}", "w", container_options=options) as container, ExitStack() as stack:
        container.metadata.update(dict(recording.tags if recording else ()), comment=MARKER)
        stream, sound, origin = _add_stream(container, first, rate, lossless=lossless), None, known[0]
        codec = stream.codec_context
        codec.time_base = stream.time_base = tick
        if stretched:
            stream.metadata["title"] = _PLACEHOLDER
        if recording and recording.sound:
            sound = stack.enter_context(closing(Sound(container, recording, lossless=lossless)))
            origin = round(sound.origin / tick)
        step = max(round(1 / (rate * tick)), 1)  # for images past those of the recording
        times = (time - origin for time in itertools.chain(known, itertools.count(known[-1] + step, step)))
        durations: dict[int, int] = {}

        def put(packets: list[Any]) -> None:
            for packet in packets:
                packet.duration = durations.pop(packet.pts)  # or the last frame would have none
                container.mux(packet)

        for image, (start, end) in zip(first.series(), itertools.pairwise(times), strict=False):
            pixels = image[:, :]
            frame = av.VideoFrame.from_ndarray(pixels, format=_LAYOUTS[pixels.ndim, pixels.itemsize][0])
            frame.color_range = ColorRange.JPEG
            if not lossless:
                colour = {"dst_colorspace": _SWS_MATRIX[codec.colorspace], "dst_color_range": ColorRange.MPEG}
                frame = reformatter.reformat(frame, format=codec.pix_fmt, interpolation=ACCURATE, **colour)
            elif pixels.ndim == 3:
                frame = reformatter.reformat(frame, format=codec.pix_fmt)  # only reorders the samples
            frame.pts, frame.time_base, durations[start] = start, tick, end - start
            put(stream.encode(frame))
            if sound:
                sound.advance(start * tick)
        put(stream.encode())
        if sound:
            sound.finish(math.inf if end + origin >= known[-1] else end * tick)
    if stretched:
        _set_display_aspect(path, placement.aspect * Fraction(first.shape[1], first.shape[0]))


def _set_display_aspect(path: Path, aspect: Fraction) -> None:
    """Put Matroska's DisplayWidth and DisplayHeight, which PyAV cannot set, in the room of the track's name."""
    size = struct.pack(">3sI3sI", b"\x54\xb0\x84", aspect.numerator, b"\x54\xba\x84", aspect.denominator)
    # The name; the Video element with its length; and within that a DisplayUnit, which goes from unknown to a ratio.
    layout = rb"(?s)\x53\x6e\x8b%b(.*?\xe0)([\x80-\xf0])(\xb0[\x81-\x83].*?\x54\xb2\x81)\x04" % _PLACEHOLDER.encode()
    with path.open("r+b") as file:
        found = re.search(layout, file.read(2**16))
        assert found, "FFmpeg lays a Matroska track out in an unknown way"
        file.seek(found.start())
        file.write(found[1] + bytes([found[2][0] + len(size)]) + found[3] + b"\3" + size)


def _add_stream(container: Any, image: Output, rate: Fraction, *, lossless: bool) -> Any:
    placement, size = image.placement, image.dtype.itemsize
    name, options = ("ffv1", {}) if lossless else _LOSSY[size]
    options = options | {"chroma_sample_location": "center"}  # where the converter puts it; H.264 presumes the left
    stream = container.add_stream(name, rate=rate, options=options)
    codec, signal = stream.codec_context, placement.metadata.signal or Signal()
    codec.height, codec.width = image.shape[:2]
    codec.color_primaries, codec.color_trc = signal.primaries, signal.transfer
    if placement.metadata.pixel_aspect or placement.aspect != 1:
        codec.sample_aspect_ratio = placement.aspect
    if lossless:
        codec.pix_fmt = _LAYOUTS[len(image.shape), size][1]
        return stream
    # Halved chroma, which all players take, exists only for even sizes.
    codec.pix_fmt = ("yuv444p" if codec.height % 2 or codec.width % 2 else "yuv420p") + "10le" * (name == "libx265")
    codec.colorspace, codec.color_range = signal.matrix if signal.matrix in _SWS_MATRIX else BT709, ColorRange.MPEG
    if name == "libx265":
        codec.codec_tag = "hvc1"  # Apple's players take no other
    return stream
