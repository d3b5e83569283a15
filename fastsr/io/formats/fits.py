"""FITS, through astropy. Rows keep their stored order, so that world coordinates stay valid."""

import re
import weakref
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from astropy.io import fits

from fastsr.core.arrays import Array
from fastsr.io.axes import Axes, pick
from fastsr.io.clip import BAYER_PATTERNS, Clip, Hints, Opener
from fastsr.io.errors import FileError
from fastsr.io.formats import fits_planes, fits_site, fits_wcs
from fastsr.io.metadata import MARKER, Metadata, Placement
from fastsr.io.output import Output

# Cards that describe the input's storage or mosaic.
_STALE = re.compile(
    r"BLANK|CHECKSUM|DATASUM|DATAM(IN|AX)|BAYERPAT|COLORTYP|[XY]BAYROFF|(DATA|TRIM|BIAS|CCD|DET)SEC"
    r"|EXT(NAME|VER|LEVEL)|INHERIT|NEXTEND|NGOODPIX|(GOOD|SNR)(MIN|MAX|MEAN)"
)
# Cards that go with the size of a pixel, and the powers of its width and height that they go with.
_OF_A_PIXEL = {
    **dict.fromkeys(("XPIXSZ", "PIXSIZE1", "SECPIX1", "PIXSCAL1", "PXSCAL1"), (1, 0)),
    **dict.fromkeys(("YPIXSZ", "PIXSIZE2", "SECPIX2", "PIXSCAL2", "PXSCAL2"), (0, 1)),
    **dict.fromkeys(("PIXSCALE", "SECPIX", "IM_SCALE"), (1, 0)),
    **dict.fromkeys(("PIXAR_SR", "PIXAR_A2"), (1, 1)),
}
_OF_A_VALUE = ("SATURATE", "SATLEVEL", "SKYLEVEL", "MDRIZSKY", "PEDESTAL")
_PER_AREA = re.compile(
    r"(?<![a-z])(sr|ster(ad(ian)?)?|arc ?(sec|min)[a-z]*|deg(ree)?s?|beam|[mu]?K|kelvin|k?R|rayleighs?|MSB|I/F|gauss"
    r"|k?m/s)(?![a-z])|^k?m s-1$",
    re.IGNORECASE,
)
_COUNTS = re.compile(r"(|adus?|dn|counts?|cts?|electrons?|e-?|photons?|ph|data value)( ?/ ?pix(el)?)?", re.IGNORECASE)
_NOT_TIME = re.compile(r"FREQ|WAVE|AWAV|WAVN|VEL|VRAD|VOPT|FELO|ZOPT|ENER|LAMBDA|STOKES")


def describe(path: Path, hints: Hints) -> Clip:
    """Describe the file's science image or cube, or the requested extension, with its flags and errors."""
    with path.open("rb") as file, fits.open(file, memmap=False) as units:
        unit = _chosen(path, units, hints)
        header, shape = _inherited(unit.header, units[0].header), unit.shape
        marked = header.get("CREATOR") == MARKER
        letters = hints.axes or _letters(header, shape, colour=marked or not hints.alone)
        axes = Axes.resolve(path, shape, letters, str(header.get("CTYPE3", "")))
        dtype = unit.section[tuple(slice(length - 1, length) for length in shape)].dtype  # after BZERO and BSCALE
        section = partial(_Section, path, units.index(unit))
        masks = _masks(path, units, unit, header, axes, dtype) if axes.depth == 1 else None
        tables = fits_wcs.tables_of(header, units)
    withheld = not hints.location and fits_site.remove(header)
    size = (header.get("YPIXSZ"), header.get("XPIXSZ"))
    metadata = Metadata(
        dtype,
        size if all(map(_is_positive, size)) else None,
        fits_header=header.tostring(),
        left_behind=("location",) if withheld else (),
        fits_tables=tables,
        located=fits_wcs.is_located(header),
        row_order=_word(header, "ROWORDER") or None,
        exposure_time=_exposure_time(header),
    )
    bayer = _bayer(path, header, axes.frame_shape[0]) if len(axes.frame_shape) == 2 else None
    weighted = bool(masks and masks.errors)
    return axes.clip(path, metadata, section, bayer=bayer, marked=marked, masks=masks, weighted=weighted)


def _chosen(path: Path, units: Any, hints: Hints) -> Any:
    images = {
        unit.name if unit.name and units[unit.name] is unit else str(number): unit
        for number, unit in enumerate(units)
        if unit.is_image and len(unit.shape) >= 2
    }
    if hints.dataset is None:
        # Named extensions beside the science image are its errors and flags; unnamed ones may be anything.
        science = next((name for name in ("SCI", "PRIMARY", "IMAGE") if name in images), None)
        auxiliary = (*fits_planes.FLAGS, *fits_planes.POWERS)
        kept = {
            name: unit
            for name, unit in images.items()
            if (unit.name in (science, "") if science else unit.name not in auxiliary)
        }
        images = kept or images
    else:  # an extension also goes by its number, and by its name and version
        names = {
            name: unit
            for unit in images.values()
            for name in (str(units.index(unit)), unit.name, f"{unit.name},{unit.ver}")
            if name != unit.name or unit.name in images
        }
        if (unit := (names | images).get(str(hints.dataset).upper())) is not None:
            return unit
    return images[pick(path, images, hints, lambda image: f"({image.name},{image.ver}) {image.shape}")]


def _inherited(own: Any, primary: Any) -> Any:
    """Return an image's header, followed by the cards of the primary one that it does not have."""
    header = own.copy()
    for card in () if own is primary else primary.copy(strip=True).cards:
        if card.keyword in fits_site.COMMENTARY or card.keyword not in header:
            header.append(card, bottom=True)
    for card in header.cards:
        card.verify("silentfix+ignore")  # capture programs bend the standard
    return header


def _word(header: Any, key: str) -> str:
    return str(header.get(key, "")).strip().upper()


def _is_positive(value: object) -> bool:
    return isinstance(value, int | float) and value > 0


def _exposure_time(header: Any) -> float | None:
    times = (header.get(key) for key in ("EXPTIME", "EXPOSURE", "XPOSURE"))
    return next(filter(_is_positive, times), None) if _COUNTS.fullmatch(str(header.get("BUNIT", "")).strip()) else None


def _masks(
    path: Path, units: Any, science: Any, header: Any, axes: Axes, dtype: np.dtype[Any]
) -> fits_planes.Weights | None:
    def reader(unit: Any) -> Opener:
        return partial(axes.reader, partial(_Section, path, units.index(unit)))

    if science.name in (*fits_planes.FLAGS, *fits_planes.POWERS):
        return None
    flags, errors = (fits_planes.beside(units, science, names) for names in (fits_planes.FLAGS, fits_planes.POWERS))
    # astropy turns blanks into NaN, except in unsigned integers.
    blank = header.get("BLANK") if dtype.kind in "ui" else None
    blank = int(blank + header.get("BZERO", 0)) if isinstance(blank, int) else None
    if flags is None and errors is None and blank is None:
        return None
    return fits_planes.Weights(
        reader(science),
        axes.frame_shape,
        None if flags is None else reader(flags),
        0 if flags is None else fits_planes.harmful_bits(header, flags),
        None if errors is None else reader(errors),
        0 if errors is None else fits_planes.power_of(errors),
        blank,
    )


def _letters(header: Any, shape: tuple[int, ...], *, colour: bool) -> str | None:
    leading = shape[:-2]
    kinds = (str(header.get(f"CTYPE{len(shape) - axis}", "")) for axis, length in enumerate(leading) if length > 1)
    if any(map(_NOT_TIME.match, kinds)):
        return None
    if leading == (3,):
        return "CYX" if colour else None
    if sum(length > 1 for length in leading) <= 1:
        return "T" * len(leading) + "YX"
    return "TCYX" if leading[1:] == (3,) else None


def _bayer(path: Path, header: Any, height: int) -> str | None:
    pattern = _word(header, "BAYERPAT")
    if pattern in ("", "NONE"):
        return None
    if pattern not in BAYER_PATTERNS:
        raise FileError(f"{path}: BAYERPAT {pattern!r} is not a Bayer pattern")
    try:
        down, across = int(header.get("YBAYROFF", 0)), int(header.get("XBAYROFF", 0))
    except (TypeError, ValueError) as error:
        raise FileError(f"{path}: XBAYROFF and YBAYROFF must be whole numbers") from error
    # The pattern starts at the picture's top, which is the last row of a bottom-up file.
    down += height - 1 if _word(header, "ROWORDER") == "BOTTOM-UP" else 0
    return "".join(np.roll(np.reshape(list(pattern), (2, 2)), (down, across), (0, 1)).flat)


class _Section:
    def __init__(self, path: Path, number: int) -> None:
        self._units = fits.open(path, memmap=False)
        weakref.finalize(self, self._units.close)
        self._section = self._units[number].section

    def __getitem__(self, key: tuple[int | slice, ...]) -> Array:
        # Whole rows are one read, where astropy would seek for each part of a row.
        return np.asarray(self._section[key[:-1]][..., key[-1]])


def flux_factor(placement: Placement) -> float:
    """Return the factor that makes values at the frames' scale true under the frame's own unit and zero point."""
    metadata = placement.metadata
    if metadata.fits_header is None:
        return 1.0
    per_area = _PER_AREA.search(str(fits.Header.fromstring(metadata.fits_header).get("BUNIT", "")))
    area = 1 if per_area else 1 / (placement.scale[0] * placement.scale[1])
    return area * (metadata.restoration.gain if metadata.restoration else 1)


def save(path: Path, image: Output) -> None:
    """Write a FITS image with channels as planes, and then its weights and errors. It has had its `flux_factor`."""
    restoration, header = image.placement.metadata.restoration, _header(image.placement, image.shape)
    units = [fits.PrimaryHDU(_planes(image[:, :]), header)]
    if restoration and restoration.weights is not None:
        units.append(_extension("WHT", restoration.weights, header, "How many usual frames count at each pixel"))
    if restoration and restoration.errors is not None:
        errors = _planes(np.asarray(restoration.errors * image.factor * image.converter.gain, np.float32))
        units.append(_extension("ERR", errors, header, "The standard deviation of each pixel's error"))
        units[-1].header.extend(header["BUNIT*"].cards)
    if len(units) > 1:
        units[0].name = "SCI"
    encoded = BytesIO()  # astropy overlooks some short writes to a file, and fails in reporting others
    fits.HDUList(units).writeto(encoded, output_verify="silentfix+ignore")
    path.write_bytes(encoded.getbuffer())


def _planes(pixels: Array) -> Array:
    return pixels if pixels.ndim == 2 else np.moveaxis(pixels, 2, 0).copy()


def _extension(name: str, pixels: Array, science: Any, comment: str) -> Any:
    unit = fits.ImageHDU(pixels, fits_wcs.only_coordinates(science), name)
    unit.header.add_comment(comment)
    return unit


def _header(placement: Placement, shape: tuple[int, ...]) -> Any:
    metadata, (down, across), factor = placement.metadata, placement.scale, flux_factor(placement)
    header = fits_wcs.regridded(metadata, placement.to_frame, shape)
    for key in {key for key in header if _STALE.fullmatch(key)}:
        header.remove(key, remove_all=True)
    factors = {key: across**-x * down**-y for key, (x, y) in _OF_A_PIXEL.items()} | dict.fromkeys(_OF_A_VALUE, factor)
    for key, each in factors.items():
        if isinstance(header.get(key), int | float):
            header[key] *= each
    if density := placement.density(1):
        header["XPIXSZ"], header["YPIXSZ"] = 1 / density[0], 1 / density[1]
    if metadata.fits_header is None:
        header["ROWORDER"] = "TOP-DOWN"
    history = [f"Input created by {header['CREATOR']}"] if "CREATOR" in header else []
    if metadata.restoration:
        header["NCOMBINE"] = (metadata.restoration.count, "frames that were used")
        history += metadata.restoration.history
    if factor != 1:
        history.append(f"Values multiplied by {factor:.6g} to keep the photometry")
    for line in history:
        header.add_history(line.encode("unicode_escape").decode())  # a header holds only printable ASCII
    header["CREATOR"] = (MARKER, "")
    return header
