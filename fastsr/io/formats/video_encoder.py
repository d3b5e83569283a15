"""Writing video through PyAV: H.264 for players, and lossless FFV1 in Matroska."""

from collections.abc import Iterable
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from av.video.reformatter import ColorRange, Colorspace, VideoReformatter

from fastsr.io.formats.video import ACCURATE
from fastsr.io.metadata import MARKER, Array, Metadata

_DEFAULT_RATE = Fraction(25)
# By (axes, bytes a sample): the layout of an array, and the nearest that FFV1 stores.
_LAYOUTS = {
    (2, 1): ("gray", "gray"),
    (2, 2): ("gray16le",) * 2,
    (3, 1): ("rgb24", "bgr0"),
    (3, 2): ("rgb48le", "gbrp16le"),
}


def save(path: Path, images: Iterable[Array], metadata: Metadata) -> None:
    """Encode images of one shape and type as they arrive."""
    lossless = path.suffix.lower() == ".mkv"
    colour: dict[str, Any] = (
        {} if lossless else {"dst_colorspace": Colorspace.ITU709, "dst_color_range": ColorRange.MPEG}
    )
    reformatter = VideoReformatter()
    with av.open(f"file:{path}", "w") as container:
        container.metadata["comment"] = MARKER
        stream: Any = None
        for number, pixels in enumerate(images):
            stream = stream or _add_stream(container, pixels, metadata, lossless=lossless)
            frame = av.VideoFrame.from_ndarray(pixels, format=_LAYOUTS[pixels.ndim, pixels.itemsize][0])
            frame.color_range = ColorRange.JPEG
            stored = stream.codec_context.pix_fmt
            if lossless and pixels.ndim == 3:
                frame = reformatter.reformat(frame, format=stored)  # only reorders the samples
            elif not lossless:
                frame = reformatter.reformat(frame, format=stored, interpolation=ACCURATE, **colour)
            frame.pts = number
            container.mux(stream.encode(frame))
        container.mux(stream.encode())


def _add_stream(container: Any, pixels: Array, metadata: Metadata, *, lossless: bool) -> Any:
    rate = Fraction(metadata.frame_rate or _DEFAULT_RATE).limit_denominator(1001)
    # A short look-ahead keeps the encoder's memory to a few frames.
    options = {} if lossless else {"crf": "15", "preset": "fast", "rc-lookahead": "5"}
    stream = container.add_stream("ffv1" if lossless else "libx264", rate=rate, options=options)
    codec = stream.codec_context
    codec.height, codec.width = pixels.shape[:2]
    if metadata.pixel_aspect:
        codec.sample_aspect_ratio = metadata.pixel_aspect
    if lossless:
        codec.pix_fmt = _LAYOUTS[pixels.ndim, pixels.itemsize][1]
    else:
        # Halved chroma, which all players take, exists only for even sizes.
        codec.pix_fmt = "yuv444p" if codec.height % 2 or codec.width % 2 else "yuv420p"
        codec.colorspace, codec.color_range = Colorspace.ITU709, ColorRange.MPEG
    return stream
