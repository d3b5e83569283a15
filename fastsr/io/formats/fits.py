"""FITS, through astropy. Rows keep their stored order, so that world coordinates stay valid."""

import re
import weakref
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from fastsr.io.axes import Axes, pick
from fastsr.io.clip import Clip, Request
from fastsr.io.conversion import Converted
from fastsr.io.errors import FileError
from fastsr.io.metadata import MARKER, Array, Metadata, Pair, Placement

# Cards that describe the input's storage, mosaic, further axes, or a pixel mapping that is not carried over.
_STALE = re.compile(
    r"BLANK|CHECKSUM|DATASUM|DATAM(IN|AX)|BAYERPAT|COLORTYP|[XY]BAYROFF|WCSAXES.?|LTV\d|LTM\d_\d|(DATA|TRIM|BIAS)SEC"
    r"|C(TYPE|UNIT|RPIX|RVAL|DELT|ROTA)[3-9].?|(PC|CD)([3-9]_\d|\d_[3-9]).?"
)
_PITCH_AXIS = {"XPIXSZ": 1, "YPIXSZ": 2, "PIXSIZE1": 1, "PIXSIZE2": 2, "SECPIX1": 1, "SECPIX2": 2}
_PITCH_AXIS |= dict.fromkeys(("PIXSCALE", "SECPIX", "IM_SCALE"), 1)


def describe(path: Path, request: Request) -> Clip:
    """Describe the file's science image or cube, or the requested extension."""
    with path.open("rb") as file, fits.open(file, memmap=False) as units:
        images = {
            unit.name if unit.name and units[unit.name] is unit else str(number): unit
            for number, unit in enumerate(units)
            if unit.is_image and len(unit.shape) >= 2
        }
        # Named extensions beside the science image are its errors and flags; unnamed ones may be anything.
        science = [name for name in ("SCI", "PRIMARY") if name in images]
        if request.dataset is None and science and not any(name.isdecimal() for name in images):
            images = {science[0]: images[science[0]]}
        unit = images[pick(path, images, request, lambda image: image.shape)]
        header, shape, number = unit.header.copy(), unit.shape, units.index(unit)
        marked = header.get("CREATOR") == MARKER
        axes = Axes.resolve(path, shape, request.axes or _letters(shape, colour=marked or not request.alone))
        dtype = unit.section[tuple(slice(length - 1, length) for length in shape)].dtype  # after BZERO and BSCALE
    for card in header.cards:
        card.verify("silentfix+ignore")  # capture programs bend the standard
    size = (header.get("YPIXSZ"), header.get("XPIXSZ"))
    known = all(isinstance(side, int | float) and side > 0 for side in size)
    return Clip(
        path,
        axes.count,
        axes.frame_shape,
        Metadata(dtype, size if known else None, fits_header=header.tostring()),
        partial(axes.reader, _Section, path, number),
        windowed=True,
        bayer=_bayer(path, header, axes.frame_shape[0]) if len(axes.frame_shape) == 2 else None,
        marked=marked,
    )


def _letters(shape: tuple[int, ...], *, colour: bool) -> str | None:
    leading = shape[:-2]
    if leading == (3,):
        return "CYX" if colour else None
    if sum(length > 1 for length in leading) <= 1:
        return "T" * len(leading) + "YX"
    return "TCYX" if leading[1:] == (3,) else None


def _bayer(path: Path, header: Any, height: int) -> str | None:
    pattern = str(header.get("BAYERPAT", "")).strip().upper()
    if pattern in ("", "NONE"):
        return None
    if pattern not in ("RGGB", "GRBG", "GBRG", "BGGR"):
        raise FileError(f"{path}: BAYERPAT {pattern!r} is not a Bayer pattern")
    try:
        down, across = int(header.get("YBAYROFF", 0)), int(header.get("XBAYROFF", 0))
    except (TypeError, ValueError) as error:
        raise FileError(f"{path}: XBAYROFF and YBAYROFF must be whole numbers") from error
    # The pattern starts at the picture's top, which is the last row of a bottom-up file.
    down += height - 1 if header.get("ROWORDER") == "BOTTOM-UP" else 0
    return "".join(np.roll(np.reshape(list(pattern), (2, 2)), (down, across), (0, 1)).flat)


class _Section:
    def __init__(self, path: Path, number: int) -> None:
        self._units = fits.open(path, memmap=False)
        weakref.finalize(self, self._units.close)
        self._section = self._units[number].section

    def __getitem__(self, key: tuple[int | slice, ...]) -> Array:
        # Whole rows are one read, where astropy would seek for each part of a row.
        return np.asarray(self._section[key[:-1]][..., key[-1]])


def _regrid(header: Any, scale: Pair, origin: Pair) -> None:
    """Rewrite the world coordinates, SIP distortion included, for the output's grid."""
    factor, start = {1: scale[1], 2: scale[0]}, {1: origin[1], 2: origin[0]}
    for key in [key for key in header if re.fullmatch(r"CTYPE[12][A-Z]?", key)]:
        axis, version = key[5], key[6:]
        header.setdefault(f"CRPIX{axis}{version}", 0.0)
        if f"CD{axis}_1{version}" not in header and f"CD{axis}_2{version}" not in header:
            header.setdefault(f"CDELT{axis}{version}", 1.0)
    for key, value in list(header.items()):
        if not isinstance(value, int | float):
            continue
        if found := re.fullmatch(r"CRPIX([12])[A-Z]?", key):
            axis = int(found[1])
            header[key] = factor[axis] * (value - 0.5 - start[axis]) + 0.5  # FITS counts pixels from 1
        elif found := re.fullmatch(r"(?:CDELT|CD[12]_)([12])[A-Z]?", key):
            header[key] = value / factor[int(found[1])]
        elif found := re.fullmatch(r"PC([12])_([12])[A-Z]?", key):
            header[key] = value * factor[int(found[1])] / factor[int(found[2])]
        elif found := re.fullmatch(r"([AB])P?_(\d)_(\d)", key):
            powers = factor[1] ** int(found[2]) * factor[2] ** int(found[3])
            header[key] = value * factor[1 if found[1] == "A" else 2] / powers
        elif key in _PITCH_AXIS:
            header[key] = value / factor[_PITCH_AXIS[key]]


def save(path: Path, image: Converted, placement: Placement) -> None:
    """Write a FITS image, with channels as planes."""
    header = fits.Header.fromstring(placement.metadata.fits_header or "")
    header.strip()
    for key in {key for key in header if _STALE.fullmatch(key)}:
        header.remove(key, remove_all=True)
    _regrid(header, placement.scale, placement.origin)
    if density := placement.density(1):
        header["XPIXSZ"], header["YPIXSZ"] = 1 / density[0], 1 / density[1]
    if placement.metadata.fits_header is None:
        header["ROWORDER"] = "TOP-DOWN"
    if "CREATOR" in header:
        header.add_history(f"Input created by {header['CREATOR']}")
    header["CREATOR"] = (MARKER, "")
    pixels = image[:, :]
    unit = fits.PrimaryHDU(pixels if pixels.ndim == 2 else np.moveaxis(pixels, 2, 0).copy(), header)
    encoded = BytesIO()  # astropy overlooks some short writes to a file, and fails in reporting others
    unit.writeto(encoded, output_verify="silentfix+ignore")
    path.write_bytes(encoded.getbuffer())
