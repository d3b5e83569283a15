"""The world coordinates of FITS headers, through `astropy.wcs`: between frames, and onto the output's grid."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import Any

import numpy as np
from astropy import log
from astropy.io import fits
from astropy.wcs import WCS

from fastsr.core.arrays import Array
from fastsr.core.grid import transform
from fastsr.io.metadata import Metadata

# Look-up tables and plate solutions, which count in the pixels of the input.
_TABLES = re.compile(
    r"(C[PQ]DIS|C[PQ]ERR|D2IMDIS|D2IMERR)\d?[A-Z]?|(D[PQ]|D2IM)\d[A-Z]?(\..*)?|AXISCORR|(D2IM|NPOL)EXT"
)
_PLATE = re.compile(r"AMD(RE)?[XY]\d+|PPO\d|CNPIX\d|PLTRA[HMS]|PLTDEC(SN|[DMS])|[XY]PIXELSZ")
_LINEAR = re.compile(r"(C(TYPE|UNIT|RPIX|RVAL|DELT|ROTA)\d|(PC|CD)\d_\d)[A-Z]?|(PC|CD)00\d00\d")
_PROJECTION = re.compile(r"(P[VS]\d_\d+|L(ON|AT)POLE|WCSNAME|C[RS][DY]ER\d)[A-Z]?|LONGPOLE|PROJP\d|WAT\d_\d+|WCSDIM")
_SIP = re.compile(r"[AB]P?_(\d+_\d+|ORDER|DMAX)")
# Further axes, and mappings of pixels that astropy does not read.
_UNUSED = re.compile(
    r"WCSAXES.?|LTV\d|LTM\d_\d|OC[XY]\d\d|IDC(SCALE|[XY]REF)|SIPNAME|SIPVER|DISTNAME"
    r"|C(TYPE|UNIT|RPIX|RVAL|DELT|ROTA|NAME|RDER|SYER)[3-9].?|(PC|CD)([3-9]_\d|\d_[3-9]).?|P[VS][3-9]_\d+.?"
    r"|(PC|CD)(00[3-9]00\d|00\d00[3-9])"
)
_CLOSE = 0.002  # output pixels that a fitted polynomial may leave
_MOST_ORDER = 7  # that TPV has
_SAMPLES = 25  # points a side that a polynomial is fitted to
_SOLVED = 0.01  # pixels within which the inverse of a distortion must lead back


@contextmanager
def _quietly() -> Iterator[None]:
    """Keep astropy from remarking on each card that it mends."""
    level = log.level
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        log.setLevel("ERROR")
        try:
            yield
        finally:
            log.setLevel(level)


def _drop(header: Any, *patterns: re.Pattern[str]) -> None:
    for key in {key for key in header if any(pattern.fullmatch(key) for pattern in patterns)}:
        header.remove(key, remove_all=True)


def is_located(header: Any) -> bool:
    """Tell whether a header seems to have coordinates on the sky, without the time that parsing them takes."""
    return ("CRVAL1" in header and str(header.get("CTYPE1", ""))[4:5] == "-") or "AMDX1" in header


def tables_of(header: Any, units: Any) -> bytes | None:
    """Return a small FITS file with the distortion tables of a file, if a header refers to any."""
    tables = [unit for unit in units if unit.name in ("WCSDVARR", "D2IMARR")]
    if not tables or not any(map(_TABLES.fullmatch, header)):
        return None
    copies = [fits.ImageHDU(table.data, table.header) for table in tables]
    fits.HDUList([fits.PrimaryHDU(), *copies]).writeto(file := BytesIO(), output_verify="ignore")
    return file.getvalue()


def _cards(metadata: Metadata) -> Any:
    """Return the header with only two axes, and with today's names for the cards of its matrix."""
    header = fits.Header.fromstring(metadata.fits_header or "")
    header.strip()
    _drop(header, _UNUSED, *([] if metadata.fits_tables else [_TABLES]))
    for old in [key for key in header if re.fullmatch(r"(PC|CD)00\d00\d", key)]:
        value = header.pop(old)
        header.setdefault(f"{old[:2]}{old[4]}_{old[7]}", value)
    return header


def _parsed(header: Any, tables: bytes | None = None) -> Any:
    """Return a header's coordinates, or None if astropy refuses them."""
    with _quietly():
        try:
            sky = WCS(header, fits.HDUList.fromstring(tables) if tables else None)
            sky.wcs.set()
        except (ValueError, KeyError, TypeError, AttributeError, MemoryError):  # wcslib gives the last for a bad card
            return None
    return sky


def of(metadata: Metadata) -> Any:
    """Return a frame's celestial coordinates, or None."""
    sky = _parsed(_cards(metadata), metadata.fits_tables)
    return sky if sky is not None and sky.naxis == 2 and sky.has_celestial else None


def carry(points: Array, here: Any, there: Any) -> Array:
    """Take (n, 2) points in (row, col) from one frame to another, through all distortion; NaN where that fails."""
    if here is None or there is None:
        return np.full(points.shape, np.nan)
    with _quietly():
        world = here.all_pix2world(points[:, ::-1], 0)
        if _system(here) != _system(there):
            try:
                world = _converted(here, there, points)
            except ValueError:  # astropy does not know one of the systems
                return np.full(points.shape, np.nan)
        known, reached = np.isfinite(world).all(axis=1), np.full(points.shape, np.nan)
        reached[known] = there.all_world2pix(world[known], 0, quiet=True, maxiter=50)
        # Far outside its frame, a distortion has no inverse.
        returned = there.wcs_world2pix(there.all_pix2world(reached, 0), 0)
        reached[~(np.abs(returned - there.wcs_world2pix(world, 0)).max(axis=1) < _SOLVED)] = np.nan
    return np.asarray(reached[:, ::-1])


def _system(sky: Any) -> tuple[Any, ...]:
    return [kind[:4] for kind in sky.wcs.ctype], sky.wcs.radesys, str(sky.wcs.equinox)


def _converted(here: Any, there: Any, points: Array) -> Array:
    """Return the world coordinates of some points in the system of another frame."""
    from astropy.wcs.utils import wcs_to_celestial_frame

    place = here.pixel_to_world(*points[:, ::-1].T).transform_to(wcs_to_celestial_frame(there)).spherical
    return np.column_stack([place.lon.deg, place.lat.deg][:: 1 if there.wcs.lng == 0 else -1])


def regridded(metadata: Metadata, to_frame: Array, shape: tuple[int, ...]) -> Any:
    """Return a frame's header, with the coordinates of an image whose pixels a matrix takes to that frame."""
    header = _cards(metadata)
    sky = _parsed(header, metadata.fits_tables)
    turned = np.abs(to_frame[[0, 1, 2, 2], [1, 0, 0, 1]]).max() > 1e-12
    in_input_pixels = any(_TABLES.fullmatch(key) or key == "AMDX1" for key in header)
    # astropy reads SIP only in a header of two axes.
    refit = turned or in_input_pixels or (len(shape) == 3 and sky is not None and sky.sip is not None)
    _drop(header, _TABLES, _PLATE)
    if sky is not None and not refit:
        _rescale(header, 1 / np.diag(to_frame)[:2], to_frame[:2, 2])
    else:
        _drop(header, _LINEAR, _PROJECTION, _SIP)
        if sky is not None and sky.naxis == 2 and any(sky.wcs.ctype):
            with _quietly():
                header.update(_fitted(sky, to_frame, shape))
    if _parsed(fits.PrimaryHDU(np.zeros((1,) * len(shape)), header).header) is None:
        _drop(header, _LINEAR, _PROJECTION, _SIP)
    return header


def only_coordinates(header: Any) -> Any:
    """Return the cards of a header that give its world coordinates."""
    patterns = _LINEAR, _PROJECTION, _SIP, re.compile(r"RADE(C)?SYS|EQUINOX|EPOCH")
    return fits.Header([card for card in header.copy().cards if any(each.fullmatch(card.keyword) for each in patterns)])


def _rescale(header: Any, factor: Array, start: Array) -> None:
    """Rewrite each set of coordinates, in its own form, for pixels that are (x, y) `factor` times smaller."""
    for key in [key for key in header if re.fullmatch(r"C(TYPE|RVAL)[12][A-Z]?", key)]:
        axis, version = key[5], key[6:]
        header.setdefault(f"CRPIX{axis}{version}", 0.0)
        if f"CD{axis}_1{version}" not in header and f"CD{axis}_2{version}" not in header:
            header.setdefault(f"CDELT{axis}{version}", 1.0)
    for key, value in list(header.items()):
        if not isinstance(value, int | float):
            continue
        if found := re.fullmatch(r"CRPIX([12])[A-Z]?", key):
            axis = int(found[1]) - 1
            header[key] = factor[axis] * (value - 1 - start[axis]) + 1  # FITS counts pixels from 1
        elif found := re.fullmatch(r"(?:CDELT|CD[12]_)([12])[A-Z]?", key):
            header[key] = value / factor[int(found[1]) - 1]
        elif found := re.fullmatch(r"PC([12])_([12])[A-Z]?", key):
            header[key] = value * factor[int(found[1]) - 1] / factor[int(found[2]) - 1]
        elif found := re.fullmatch(r"([AB])P?_(\d)_(\d)", key):
            powers = factor[0] ** int(found[2]) * factor[1] ** int(found[3])
            header[key] = value * factor["AB".index(found[1])] / powers
        elif found := re.fullmatch(r"([AB])_DMAX", key):
            header[key] = value * factor["AB".index(found[1])]


def _fitted(sky: Any, to_frame: Array, shape: tuple[int, ...]) -> dict[str, Any]:
    """Return the cards of a tangent plane at the image's centre, with a polynomial for whatever that leaves."""
    half = (np.array(shape[1::-1]) - 1) / 2
    offsets = np.vstack([(0, 0), np.linspace(-1, 1, _SAMPLES)[np.indices((_SAMPLES,) * 2).reshape(2, -1).T] * half])
    world = sky.all_pix2world(transform(to_frame, (offsets + half)[:, ::-1])[:, ::-1], 0)
    if not np.isfinite(world).all():
        return {}
    cards: dict[str, Any] = {}
    for axis, kind in enumerate(sky.wcs.ctype):
        cards[f"CTYPE{axis + 1}"] = kind[:4] + "-TAN" if sky.has_celestial else kind
        cards[f"CUNIT{axis + 1}"], cards[f"CRVAL{axis + 1}"] = str(sky.wcs.cunit[axis]), world[0, axis]
    if sky.has_celestial and sky.wcs.radesys:
        cards |= {"RADESYS": sky.wcs.radesys} | ({"EQUINOX": sky.wcs.equinox} if np.isfinite(sky.wcs.equinox) else {})
    plane = WCS(fits.Header(cards)).wcs_world2pix(world, 1)
    for order in range(1, _MOST_ORDER + 1 if sky.has_celestial else 2):
        terms, left = _polynomial(offsets, plane, order)
        matrix = np.column_stack([terms[1, 0], terms[0, 1]])
        if (error := np.abs(left @ np.linalg.inv(matrix).T).max()) < _CLOSE:
            break
    cards |= {f"CRPIX{axis + 1}": half[axis] + 1 for axis in range(2)}
    cards |= {f"CD{row + 1}_{column + 1}": matrix[row, column] for row, column in np.ndindex(2, 2)}
    if order > 1:
        cards |= _sip(offsets, plane, matrix, order) if len(shape) == 2 else _tpv(offsets @ matrix.T, plane, order)
        for number in (1, 2):
            cards[f"CTYPE{number}"] = cards[f"CTYPE{number}"][:4] + ("-TAN-SIP" if len(shape) == 2 else "-TPV")
    return cards | {"HISTORY": f"World coordinates fitted to the input's within {error:.3f} pixels"}


def _polynomial(points: Array, values: Array, order: int) -> tuple[dict[tuple[int, int], Array], Array]:
    """Return the two coefficients of each power of x and y but the constant, and what they leave."""
    powers, size = [(total - y, y) for total in range(1, order + 1) for y in range(total + 1)], np.abs(points).max()
    terms = np.prod((points[:, None] / size) ** np.array(powers), axis=2)
    found = np.linalg.lstsq(terms, values)[0]
    return {power: each / size ** sum(power) for power, each in zip(powers, found, strict=True)}, values - terms @ found


def _sip(offsets: Array, plane: Array, matrix: Array, order: int) -> dict[str, Any]:
    ideal, cards = plane @ np.linalg.inv(matrix).T, dict[str, Any]()
    for suffix, before, after, least in (("", offsets, ideal, 2), ("P", ideal, offsets, 1)):
        terms = _polynomial(before, after - before, order)[0]
        for axis, letter in enumerate("AB"):
            cards[f"{letter}{suffix}_ORDER"] = order
            cards |= {f"{letter}{suffix}_{x}_{y}": each[axis] for (x, y), each in terms.items() if x + y >= least}
    return cards


def _tpv(linear: Array, plane: Array, order: int) -> dict[str, Any]:
    cards: dict[str, Any] = {}
    for (x, y), each in _polynomial(linear, plane, order)[0].items():
        first = (x + y) * (x + y + 1) // 2 + (x + y) // 2  # a radial term follows each odd degree
        cards |= {f"PV1_{first + y}": each[0], f"PV2_{first + x}": each[1]}
    return cards
