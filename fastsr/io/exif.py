"""The EXIF of the reference frame, on its way to the output. Pillow parses and encodes it."""

import struct
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import Image
from PIL.ExifTags import GPS, IFD, Base

from fastsr.io.metadata import MARKER, MICROMETRES_PER_CENTIMETRE, MICROMETRES_PER_INCH, Metadata, Pair, Placement

# The rest of the first directory describes how the input is stored.
_OF_THE_SHOT = {Base.Make, Base.Model, Base.DateTime, Base.Artist, Base.Copyright, Base.Rating}
_CAPTIONS = {Base.ImageDescription, Base.XPTitle, Base.XPComment, Base.XPAuthor, Base.XPKeywords, Base.XPSubject}
_SUBJECT_CENTRE = 0xA214  # EXIF's SubjectLocation; Pillow gives that name to SubjectArea
# These are untrue of the output. Maker notes point into the input file, and may hold the location.
_STALE = {Base.MakerNote, IFD.Interop, Base.SubjectLocation, _SUBJECT_CENTRE, Base.ImageUniqueID, Base.CFAPattern}
_LAYOUTS = ("{", "<", "ImageJ=", "shape=")  # descriptions that are no caption, and would misstate the output's shape
_FOCAL_PLANE = Base.FocalPlaneYResolution, Base.FocalPlaneXResolution
_MISTYPED = (struct.error, TypeError, ValueError, AttributeError, OverflowError, ZeroDivisionError)
_HEAD_BYTES = 2**17  # within which Canon's and Fujifilm's raw files have their tags
_UNKNOWN_DENSITY = 72  # dots an inch, which the standard tells a camera to write


def of_file(path: Path) -> Image.Exif:
    """Return the tags of a TIFF or a raw file, which Pillow cannot open itself."""
    tags = Image.Exif()
    with path.open("rb") as file, warnings.catch_warnings(action="ignore", category=UserWarning):
        head = file.read(_HEAD_BYTES)
        if head[:4] in (b"II*\0", b"MM\0*", b"II+\0"):
            file.seek(0)
            tags.load_from_fp(file)
        elif head[:4] in (b"IIRO", b"IIRS", b"MMOR", b"IIU\0"):  # Olympus and Panasonic change TIFF's magic number
            tags.load((b"II*\0" if head[:2] == b"II" else b"MM\0*") + head[4:] + file.read())
        elif head[8:12] == b"crx ":  # Canon has a box for each directory
            tags.load(head.partition(b"CMT1")[2])
            for directory, box in ((IFD.Exif, b"CMT2"), (IFD.GPSInfo, b"CMT4")):
                (inner := Image.Exif()).load(head.partition(box)[2])
                tags.get_ifd(directory).update(inner)
        elif head.startswith(b"FUJIFILM"):  # in its preview
            tags.load(head.partition(b"Exif\0\0")[2])
        tags.get_ifd(IFD.Exif), tags.get_ifd(IFD.GPSInfo)  # while the file is open
    return tags


def pixel_size(tags: Image.Exif) -> Pair | None:
    """Return the (row, col) pitch in micrometres, if the tags state one."""
    unit = {2: MICROMETRES_PER_INCH, 3: MICROMETRES_PER_CENTIMETRE}.get(tags.get(Base.ResolutionUnit, 2))
    with suppress(KeyError, *_MISTYPED):
        down, across = float(tags[Base.YResolution]), float(tags[Base.XResolution])
        if unit and down > 0 and across > 0 and down != _UNKNOWN_DENSITY:
            return unit / down, unit / across
    return None


def portable(tags: Image.Exif, orientation: int | None, *, location: bool) -> dict[str, Any]:
    """Return, as fields of `Metadata`, the tags that stay true of an upright result and what is left behind."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # a damaged tag is left out
        details = {code: value for code, value in tags.get_ifd(IFD.Exif).items() if code not in _STALE}
        place = tags.get_ifd(IFD.GPSInfo)
        shot: dict[int, Any] = {code: tags[code] for code in (_OF_THE_SHOT | _CAPTIONS) & tags.keys()}
    if str(shot.get(Base.ImageDescription)).startswith(_LAYOUTS):
        del shot[Base.ImageDescription]
    if orientation in (5, 6, 7, 8) and all(code in details for code in _FOCAL_PLANE):
        details.update(zip(_FOCAL_PLANE, [details[code] for code in _FOCAL_PLANE[::-1]], strict=True))
    for directory, values in ((IFD.Exif, details), (IFD.GPSInfo, place if location else {})):
        if well_typed := {code: value for code, value in values.items() if _encoded({directory: {code: value}})}:
            shot[directory] = well_typed
    shot = {code: value for code, value in shot.items() if _encoded({code: value})}
    withheld = GPS.GPSLatitude in place and not location
    lost = {"location": withheld, "XMP": Base.XMLPacket in tags, "IPTC": Base.IPTCNAA in tags}
    return {"exif": _encoded(shot) if shot else None, "left_behind": tuple(filter(lost.get, lost))}


class _Text(str):
    """Text that is written as it was read. Pillow reads Latin-1 and writes ASCII, which would ruin a "©"."""

    def encode(self, encoding: str = "", errors: str = "replace") -> bytes:
        return super().encode("latin-1", errors)


def _verbatim(value: Any) -> Any:
    """Return a tag's value, or a directory, whose text keeps its bytes."""
    if isinstance(value, dict):
        return {code: _verbatim(each) for code, each in value.items()}
    return _Text(value) if isinstance(value, str) else value


def _encoded(values: dict[int, Any]) -> bytes | None:
    """Return None for values that are not of their tags' types, which cameras and editors do write."""
    tags = Image.Exif()
    tags.update(_verbatim(values))
    with suppress(*_MISTYPED), warnings.catch_warnings(action="ignore", category=UserWarning):
        return tags.tobytes()
    return None


def _loaded(metadata: Metadata) -> Image.Exif:
    tags = Image.Exif()
    tags.load(metadata.exif or b"")
    return tags


def camera(metadata: Metadata) -> str:
    """Return the camera's make and model in ASCII, as far as they are known."""
    tags = _loaded(metadata)
    make, model = (str(tags.get(code, "")).strip(" \0") for code in (Base.Make, Base.Model))
    return (model if model.startswith(make) else f"{make} {model}").encode("ascii", "ignore").decode()


def updated(placement: Placement, shape: tuple[int, ...]) -> Image.Exif:
    """Return the tags of an output: the input's, with the output's size and the marker."""
    source, tags = _loaded(placement.metadata), Image.Exif()
    for code, value in source.items():
        tags[code] = _verbatim(source.get_ifd(code) if code in (IFD.Exif, IFD.GPSInfo) else value)
    if source:
        details = tags.setdefault(IFD.Exif, {})
        details[Base.ExifImageHeight], details[Base.ExifImageWidth] = shape[:2]
        for code, scale in zip(_FOCAL_PLANE, placement.scale, strict=True):
            with suppress(KeyError, *_MISTYPED):
                details[code] = float(details[code]) * scale
        tags[Base.Orientation] = 1
    tags[Base.Software] = MARKER
    return tags


def add_to_tiff(path: Path, placement: Placement, shape: tuple[int, ...]) -> None:
    """Add the tags to a finished TIFF or DNG file, since tifffile writes no EXIF directory.

    They go at the end, followed by a copy of the first directory that lists them too.
    """
    if not placement.metadata.exif:
        return
    tags = updated(placement, shape)
    with path.open("r+b") as file:
        header = file.read(16)
        tags.endian, tags.bigtiff = order, big = "<" if header[:2] == b"II" else ">", b"+" in header[2:4]
        count, pointer = (struct.Struct(order + code) for code in ("QQ" if big else "HI"))
        entry = struct.Struct(f"{order}H{2 + 2 * pointer.size}s")
        file.seek(pointer.unpack_from(header, pointer.size)[0])
        own = dict(entry.iter_unpack(file.read(entry.size * count.unpack(file.read(count.size))[0])))
        following = file.read(pointer.size)
        start = file.seek(file.seek(0, 2) % 2, 2)
        block = tags.tobytes(start)[len(b"Exif\0\0") + 2 * pointer.size :]
        added = dict(entry.iter_unpack(block[count.size :][: entry.size * count.unpack_from(block)[0]]))
        entries = [entry.pack(*item) for item in sorted((added | own).items())]
        block += bytes(len(block) % 2)
        file.write(b"".join([block, count.pack(len(entries)), *entries, following]))
        file.seek(pointer.size)
        file.write(pointer.pack(start + len(block)))
