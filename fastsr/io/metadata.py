"""What travels from the input files to the output file, beside the pixels."""

from dataclasses import dataclass, field, replace
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastsr.core.arrays import Array
from fastsr.core.grid import affine, resizing, transform
from fastsr.io.colour import RawColour, Signal
from fastsr.io.recording import Recording

MARKER = "fastsr"
"""The Software tag of written files. A folder's files that carry it are not taken for frames."""

Pair = tuple[float, float]
Window = tuple[slice, slice]

MICROMETRES_PER_INCH, MICROMETRES_PER_CENTIMETRE = 25_400, 10_000
MICROMETRES = {
    name: size
    for size, names in {
        1e-6: "pm picometer",
        1e-4: "Å \u212b \\u00C5 angstrom",
        1e-3: "nm nanometer",
        1.0: "um µm μm \\u00B5m micron microns micrometer",
        1e3: "mm millimeter",
        MICROMETRES_PER_CENTIMETRE: "cm centimeter",
        1e6: "m meter",
        MICROMETRES_PER_INCH: "in inch inches",
    }.items()
    for name in names.split()
}
"""The units of length, as TIFF, ImageJ, OME and OME-Zarr spell them."""


class Band(NamedTuple):
    """What GDAL knows of a band. A stored value stands for ``scale * value + offset``."""

    colour: str
    unit: str | None
    scale: float
    offset: float
    tags: dict[str, str]


@dataclass(frozen=True)
class Georeference:
    """Where a GeoTIFF lies on a map, in GDAL's terms.

    Attributes
    ----------
    crs : str or None
        The coordinate reference system, as WKT.
    transform : tuple of float or None
        The six numbers of ``rasterio.Affine``.
    nodata : float or None
    bands : tuple of Band
    tags : dict of str to str
    control_points : tuple
        The row, column, x, y and z of each ground control point.
    rational_polynomials : dict or None
        As ``rasterio.rpc.RPC`` takes them.
    cloud_optimized : bool
    """

    crs: str | None = field(repr=False)
    transform: tuple[float, ...] | None
    nodata: float | None = None
    bands: tuple[Band, ...] = field(default=(), repr=False)
    tags: dict[str, str] = field(default_factory=dict, repr=False, hash=False)
    control_points: tuple[tuple[float, ...], ...] = field(default=(), repr=False)
    rational_polynomials: dict[str, Any] | None = field(default=None, repr=False, hash=False)
    cloud_optimized: bool = False

    @property
    def matrix(self) -> Array:
        """The matrix that takes the (x, y, 1) of a pixel's centre to the map."""
        return np.asarray(np.reshape([*(self.transform or ()), 0, 0, 1], (3, 3)) @ affine(shift=0.5))


@dataclass(frozen=True, eq=False)
class Restoration:
    """How a result relates to the frame whose metadata it is written with, and what it brings besides its pixels."""

    matrix: Array
    """Takes a point of that frame to the reference."""
    gain: float
    """How much brighter that frame is than the reference."""
    count: int
    history: tuple[str, ...]
    has_gaps: bool
    """Whether the image may hold NaN."""
    weights: Array | None
    errors: Array | None


@dataclass(frozen=True)
class Metadata:
    """What an input says about its pixels. A field is None where the file is silent.

    Attributes
    ----------
    dtype : numpy.dtype
        The frames' type, and so the output's default type.
    pixel_size : tuple of float
        The (row, col) pitch in micrometres.
    icc_profile : bytes
        The colour profile.
    fits_header : str
        The FITS cards, as `astropy.io.fits.Header.fromstring` takes them.
    frame_rate, pixel_aspect : fractions.Fraction
        A video's frames per second, and its pixels' width over their height.
    raw : RawColour
        The colour settings of a camera raw file.
    white_balance : tuple of float
        Gains for red, green and blue that the writers apply if `raw` is None. No file sets them.
    inputs : tuple of pathlib.Path
        The files that were read. The writers refuse to replace them.
    exif : bytes
        The camera's tags that stay true of a result, as `PIL.Image.Exif.load` takes them.
    signal : Signal
        The colour tags and the depth of a video, or of a HEIC or AVIF picture.
    recording : Recording
        A video's timestamps and sound.
    saturation : float
        The value at which the sensor clips, for the keyword of `fastsr.super_resolve`.
    left_behind : tuple of str
        What the file holds that no output gets, such as its location.
    fits_tables : bytes
        A small FITS file with the distortion tables that the header refers to.
    row_order : str
        A FITS header's ``ROWORDER``.
    exposure_time : float
        In seconds, if the values are counts that grow with it.
    geo : Georeference
        A GeoTIFF's map and bands.
    located : bool
        Whether the frame has coordinates on the sky or on a map.
    unpadded_shape : tuple of int
        The frame's own rows and columns, if it was padded to the shape of larger ones.
    channel_names : tuple of str
        A name, perhaps empty, for each channel. Channels that have them are not red, green and blue.
    channel_colours : tuple of int
        The colour in which each is shown, as 0xRRGGBB.
    plane_spacing : float
        The depth from one plane of a volume to the next, in micrometres.
    position : tuple of float
        The (row, col) place of the first pixel's outer corner on a microscope's stage, in micrometres.
    convention : {"OME", "ImageJ", "OME-Zarr"}
        That of a microscope's file, which its output follows.
    restoration : Restoration
        Set by `placement_for`.
    black_level : float
        The count for no light in a camera raw file, in colour or monochrome.
    """

    dtype: np.dtype[Any] | None = None
    pixel_size: Pair | None = None
    icc_profile: bytes | None = field(default=None, repr=False)
    fits_header: str | None = field(default=None, repr=False)
    frame_rate: Fraction | None = None
    pixel_aspect: Fraction | None = None
    raw: RawColour | None = None
    white_balance: tuple[float, ...] | None = None
    inputs: tuple[Path, ...] = field(default=(), repr=False)
    exif: bytes | None = field(default=None, repr=False)
    signal: Signal | None = None
    recording: Recording | None = None
    saturation: float | None = None
    left_behind: tuple[str, ...] = ()
    fits_tables: bytes | None = field(default=None, repr=False)
    row_order: str | None = None
    exposure_time: float | None = None
    geo: Georeference | None = None
    located: bool = False
    unpadded_shape: tuple[int, int] | None = None
    channel_names: tuple[str, ...] | None = None
    channel_colours: tuple[int, ...] | None = None
    plane_spacing: float | None = None
    position: Pair | None = None
    convention: str | None = None
    restoration: Restoration | None = field(default=None, repr=False)
    black_level: float | None = None

    def of_channels(self, chosen: range) -> "Metadata":
        """Return the metadata of some of the file's channels. They get names even if it gives none."""

        def kept(values: tuple[Any, ...] | None) -> tuple[Any, ...]:
            return values[chosen.start : chosen.stop] if values and len(values) >= chosen.stop else ()

        return replace(
            self,
            channel_names=kept(self.channel_names) or ("",) * len(chosen) or None,
            channel_colours=kept(self.channel_colours) or None,
            geo=self.geo and replace(self.geo, bands=kept(self.geo.bands) or self.geo.bands[:1]),
        )


@dataclass(frozen=True)
class Placement:
    """The input's metadata, and where the output's grid lies on the frames' grid."""

    metadata: Metadata
    scale: Pair = (1.0, 1.0)
    origin: Pair = (0.0, 0.0)

    @property
    def aspect(self) -> Fraction:
        """The width of an output pixel over its height."""
        return ((self.metadata.pixel_aspect or 1) * Fraction(self.scale[0] / self.scale[1])).limit_denominator(10_000)

    @property
    def to_frame(self) -> Array:
        """The matrix that takes the (x, y, 1) of an output pixel to the frame that the metadata describes."""
        to_reference = affine(shift=self.origin) @ resizing(1 / np.array(self.scale))
        restoration = self.metadata.restoration
        matrix = np.linalg.inv(restoration.matrix) @ to_reference if restoration else to_reference
        return np.asarray(matrix / matrix[2, 2])

    @property
    def pixel_size(self) -> Pair | None:
        """The output's (row, col) pitch in micrometres."""
        size = self.metadata.pixel_size
        return size and (size[0] / self.scale[0], size[1] / self.scale[1])

    @property
    def position(self) -> Pair | None:
        """The place of the output's outer corner on the stage, in micrometres."""
        if not (size := self.metadata.pixel_size):
            return None
        corner = transform(self.to_frame, np.full((1, 2), -0.5))[0] + 0.5
        top, left = (corner.round(9) * size + (self.metadata.position or 0)).tolist()
        return top, left

    def density(self, micrometres: float) -> Pair | None:
        """Return how many output pixels span a length, in the (x, y) order of file headers."""
        size = self.metadata.pixel_size
        return size and (micrometres * self.scale[1] / size[1], micrometres * self.scale[0] / size[0])

    def profile_for(self, shape: tuple[int, ...]) -> bytes | None:
        """Return the colour profile if it is for this many channels. A mosaic's grey one is not for its RGB result."""
        profile = self.metadata.icc_profile
        space = {(): b"GRAY", (3,): b"RGB "}.get(shape[2:])
        return profile if profile and profile[16:20] == space else None
