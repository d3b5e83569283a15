"""SER, the format of planetary cameras: a header and plain frames. FFmpeg would trust the header's count."""

import math
import struct
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from fastsr.io.axes import Axes
from fastsr.io.clip import Clip, open_through
from fastsr.io.errors import FileError
from fastsr.io.formats.npy import Mapped
from fastsr.io.metadata import Metadata

MAGIC = b"LUCAM-RECORDER"
_HEADER = struct.Struct("<18x6i136x")
_COLOURS = {0: None, 8: "RGGB", 9: "GRBG", 10: "GBRG", 11: "BGGR", 100: "RGB", 101: "BGR"}


def describe(path: Path) -> Clip:
    """Describe the whole frames of a capture, even if it was never finished."""
    with path.open("rb") as file:
        header = file.read(_HEADER.size).ljust(_HEADER.size, b"\0")
    # Capture programs set this flag for big-endian data, against the wording of the specification.
    code, big_endian, width, height, bits, declared = _HEADER.unpack(header)
    if min(width, height, bits) < 1 or bits > 16 or declared < 0:
        raise FileError(f"{path}: its header is damaged or truncated")
    if code not in _COLOURS:
        raise FileError(f"{path}: its colours (code {code}) are not grey, RGB or a Bayer mosaic")
    colours = _COLOURS[code]
    shape = (height, width, 3) if colours in ("RGB", "BGR") else (height, width)
    dtype = np.dtype("u1" if bits <= 8 else ">u2" if big_endian else "<u2")
    held = (path.stat().st_size - _HEADER.size) // (math.prod(shape) * dtype.itemsize)
    if (count := min(held, declared or held)) < 1:
        raise FileError(f"{path}: truncated before the end of its first frame")
    cause = (
        f"was cut short of its {declared} frames" if declared else "was not finished, and its header counts no frames"
    )
    clip = Axes((count, *shape), tuple("TYXC"[: 1 + len(shape)])).clip(
        path,
        Metadata(dtype),
        partial(Mapped, path, dtype, _HEADER.size, (count, *shape)),
        bayer=colours if len(shape) == 2 else None,
        may_be_grey=True,
        warning=None if count == declared else f"the capture {cause}; reading the {count} that are whole",
    )
    return replace(clip, open=partial(open_through, clip.open, partial(np.flip, axis=2))) if colours == "BGR" else clip
