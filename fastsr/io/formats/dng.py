"""What LibRaw leaves out of DNG files, and writing a linear one."""

import struct
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from fastsr.core.arrays import Array
from fastsr.core.files import checked_file
from fastsr.io import exif
from fastsr.io.colour import RawColour, xyz_from_rgb
from fastsr.io.errors import FileError
from fastsr.io.metadata import MARKER, Metadata, Window
from fastsr.io.output import Output

_GAIN_MAP = 9  # the kind of opcode that corrects shading
_OPCODE = struct.Struct(">4I")  # its kind, version, flags and length
_MAP_HEADER = struct.Struct(">10I4dI")
_CAMERA, _COLOUR_MATRIX, _ILLUMINANT = 50708, 50721, 50778
# The camera's name, and its colour and forward matrices, calibrations, analog balance and illuminants.
_CALIBRATION = {_CAMERA, _COLOUR_MATRIX, 50722, 50723, 50724, 50727, _ILLUMINANT, 50779, 50931, 50932, 50964, 50965}
_TEXT = tifffile.DATATYPE.ASCII
_D65 = 21  # EXIF's code for that daylight
_STRIP_ROWS = 64


@dataclass(frozen=True)
class Directions:
    """What a DNG file asks of its reader."""

    gain_maps: tuple[bytes, ...] = ()
    """Those for the mosaic."""
    colour_gain_maps: tuple[bytes, ...] = ()
    """Those whose planes are red, green and blue."""
    other_opcodes: bool = False
    active: Window | None = None
    """The part of the sensor in which the gain maps and the crop count. LibRaw moves an odd corner of it."""
    crop: Window = (slice(None), slice(None))
    calibration: tuple[tuple[Any, ...], ...] = ()


def directions(path: Path) -> Directions:
    """Return the directions of a raw file, which has none unless it is a DNG."""
    if path.suffix.lower() != ".dng":
        return Directions()
    with tifffile.TiffFile(path) as file:
        first: Any = file.pages.first
        pages = [page for page in (first, *(first.pages or ())) if not page.subfiletype] or [first]
        tags, active, crop = pages[0].tags, None, Directions.crop
        if len(edges := np.ravel(tags.valueof("ActiveArea", ()))) == 4 and edges.dtype.kind in "ui":
            active = slice(*edges[::2]), slice(*edges[1::2])
        if "DefaultCropSize" in tags:
            (left, top), (width, height) = (
                _pair(tags.valueof(f"DefaultCrop{part}", (0, 0))) for part in ("Origin", "Size")
            )
            crop = slice(top, top + height), slice(left, left + width)
        lists = [_opcodes(path, tags.valueof(name, b"")) for name in ("OpcodeList2", "OpcodeList3")]
        mosaic, colour = (tuple(body for kind, body in each if kind == _GAIN_MAP) for each in lists)
        calibration = tuple(
            (tag.code, int(tag.dtype), tag.count, tag.astuple()[3] if tag.dtype == _TEXT else tag.value)
            for tag in first.tags
            if tag.code in _CALIBRATION
        )
        return Directions(mosaic, colour, len(mosaic + colour) < sum(map(len, lists)), active, crop, calibration)


def _pair(value: Any) -> list[int]:
    """Return two whole numbers that are stored as such or as fractions."""
    numbers = np.resize(np.fromiter(np.ravel(value) if np.ndim(value) else (), float), 4)
    pair = numbers[::2] / numbers[1::2].clip(1) if np.size(value) == 4 else numbers[:2]
    return [round(number) for number in pair]


def _opcodes(path: Path, content: bytes) -> list[tuple[int, bytes]]:
    found, start = [], 4
    while start + _OPCODE.size <= len(content):
        kind, _, _, length = _OPCODE.unpack_from(content, start)
        start += _OPCODE.size + length
        body = content[start - length : start]
        if kind == _GAIN_MAP:
            *_, down, across, rows, cols, _, _, _, _, planes = _MAP_HEADER.unpack(
                body[: _MAP_HEADER.size].ljust(_MAP_HEADER.size, b"\0")
            )
            if len(body) - _MAP_HEADER.size != 4 * rows * cols * planes or not down * across * rows * cols * planes:
                raise FileError(f"{path}: damaged: a gain map is incomplete")
        found.append((kind, body))
    return found


def apply_gain_map(light: Array, body: bytes, colours: Array | None = None) -> None:
    """Multiply (row, col, plane) values in place. With a mosaic's `colours`, they are the planes of the map."""
    top, left, bottom, right, first, count, down, across, rows, cols, *geometry, planes = _MAP_HEADER.unpack_from(body)
    nodes = np.frombuffer(body, ">f4", offset=_MAP_HEADER.size).reshape(rows, cols, planes).astype(np.float32)
    area, shares = np.s_[top:bottom:down, left:right:across], []
    for part, length, points, spacing, origin in zip(
        area, light.shape, nodes.shape, geometry, geometry[2:], strict=False
    ):
        places = (((np.arange(length)[part] + 0.5) / length - origin) / (spacing or 1)).clip(0, points - 1)
        shares.append(np.maximum(1 - np.abs(places[:, None] - np.arange(points)), 0).astype(np.float32))
    for plane in range(first, min(first + count, light.shape[2] if colours is None else 3)):
        gains = shares[0] @ nodes[..., min(plane - first, planes - 1)] @ shares[1].T
        if colours is None:
            light[(*area, plane)] *= gains
        else:
            light[(*area, 0)] *= np.where(colours[area] == plane, gains, 1)


def _fractions(values: Any) -> list[int]:
    """Return each value's numerator and denominator, to five decimals."""
    return [number for value in np.ravel(values) for number in (round(value * 100_000), 100_000)]


def require_raw(path: Path, metadata: Metadata, shape: tuple[int, ...] = (1, 1, 3)) -> RawColour:
    """Return the colour settings that a DNG needs, or refuse an image that has none."""
    if not metadata.raw or shape[2:] != (3,):
        raise FileError(f"{path}: a DNG is made only from camera raw frames in colour; write .tif")
    return metadata.raw


def save(path: Path, image: Output) -> None:
    """Write the camera's own RGB from black to white, with all that a raw developer needs to know of it."""
    placement = image.placement
    raw = require_raw(image.path, placement.metadata, image.shape)
    neutral = 1 / np.array(raw.white_balance)
    tags = {tag[0]: tag for tag in [(_CAMERA, "s", 0, exif.camera(placement.metadata) or MARKER), *raw.dng_tags]}
    if _COLOUR_MATRIX not in tags:
        from_xyz = neutral[:, None] * np.linalg.pinv(xyz_from_rgb() @ raw.matrix)
        tags |= {tag[0]: tag for tag in calibration(from_xyz)}
    levels = [
        (50706, "B", 4, (1, 4, 0, 0)),  # DNGVersion
        (50707, "B", 4, (1, 1, 0, 0)),  # DNGBackwardVersion
        (50717, "H", 3, (65535,) * 3),  # WhiteLevel
        (50728, "2I", 3, _fractions(neutral)),  # AsShotNeutral
        (50730, "2i", 1, _fractions(np.log2(raw.exposure * raw.headroom))),  # BaselineExposure
    ]
    with checked_file(path) as file:
        tifffile.imwrite(
            file,
            (band.astype("<u2").tobytes() for band in image.bands(_STRIP_ROWS)),
            shape=image.shape,
            dtype=image.dtype,
            byteorder="<",
            rowsperstrip=_STRIP_ROWS,
            photometric="rgb",
            planarconfig="contig",
            software=MARKER,
            extratags=[*tags.values(), *levels],
            metadata=None,
        )
    # If it is told so at once, tifffile marks two of the colours as extra samples.
    with tifffile.TiffFile(path, mode="r+") as finished:
        finished.pages.first.tags["PhotometricInterpretation"].overwrite(tifffile.PHOTOMETRIC.LINEAR_RAW)
    exif.add_to_tiff(path, placement, image.shape)


def calibration(camera_from_xyz: Array) -> tuple[tuple[Any, ...], ...]:
    """Return the tags for a colour matrix that holds in daylight."""
    return (_COLOUR_MATRIX, "2i", 9, tuple(_fractions(camera_from_xyz))), (_ILLUMINANT, "H", 1, _D65)
